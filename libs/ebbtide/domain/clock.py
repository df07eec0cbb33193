"""The time. Services are handed a clock, so that tests can move it."""

from typing import Protocol


class Clock(Protocol):
    """A source of the present time."""

    def now(self) -> int:
        """Return microseconds since 1970."""
