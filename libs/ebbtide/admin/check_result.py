"""What `ebbtide check` finds."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True, slots=True)
class Result:
    """One thing that was checked, and its verdict."""

    verdict: Literal["ok", "failed", "excess", "untried"]
    what: str
    remedy: str = ""
