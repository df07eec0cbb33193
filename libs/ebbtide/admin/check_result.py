"""What `ebbtide check` finds."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True, slots=True)
class Result:
    verdict: Literal["ok", "failed", "excess", "untried"]
    what: str
    remedy: str = ""
