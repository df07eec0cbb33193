"""How much of the present backlog this archiver has done, and how fast."""

from ebbtide.domain.clock import Clock
from ebbtide.domain.times import SECOND


class Drain:
    """This archiver's progress through the backlog."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._began_at: int | None = None
        self._last_at = self._bytes = 0

    def note_backlog(self, exists: bool) -> None:
        if not exists:
            self._began_at, self._bytes = None, 0
        elif self._began_at is None:
            self._began_at = self._clock.now()

    def add(self, size_bytes: int) -> None:
        self._bytes, self._last_at = self._bytes + size_bytes, self._clock.now()

    def report(self) -> dict[str, int] | None:
        if self._began_at is None or not self._bytes:
            return None
        return {
            "bytes": self._bytes,
            "bytes_per_second": self._bytes * SECOND // max(self._last_at - self._began_at, 1),
        }
