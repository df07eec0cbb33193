"""What the reader of any format gives back."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from ebbtide.domain.errors import EbbtideError
from ebbtide.domain.events import Event


class BadRow(EbbtideError):
    code = "bad_row"

    def __init__(self, source: str, line: int, cause: str) -> None:
        super().__init__(f"{source}, line {line}: {cause}")
        self.line = line


@dataclass(frozen=True)
class Reading:
    """`rows` gives a bad row in place of its event, so that the caller may stop or go on."""

    format: str
    rows: Iterator[tuple[int, Event] | BadRow]
    columns: dict[str, str] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    repeats_are_meant: bool = False
    """Whether equal events under one id are one event, and not rows that must all be kept."""
