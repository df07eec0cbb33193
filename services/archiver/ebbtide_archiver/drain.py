"""How much of the present backlog this archiver has done, and how fast."""

from typing import Any

from ebbtide.domain.clock import Clock
from ebbtide.domain.times import SECOND

# A heartbeat must stay small.
_MOST_WORKFLOWS = 200


class Drain:
    """This archiver's progress through the backlog."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._began_at: int | None = None
        self._last_at = self._bytes = 0
        self._by_workflow: dict[str, int] = {}
        """Bytes done, with the workflow that moved last at the end."""

    def note_backlog(self, exists: bool) -> None:
        if not exists:
            self._began_at, self._bytes, self._by_workflow = None, 0, {}
        elif self._began_at is None:
            self._began_at = self._clock.now()

    def add(self, size_bytes: int, workflow: str | None) -> None:
        self._bytes, self._last_at = self._bytes + size_bytes, self._clock.now()
        if workflow is not None:
            self._by_workflow[workflow] = self._by_workflow.pop(workflow, 0) + size_bytes

    def report(self) -> dict[str, Any] | None:
        if self._began_at is None or not self._bytes:
            return None
        return {
            "bytes": self._bytes,
            "bytes_per_second": self._bytes * SECOND // max(self._last_at - self._began_at, 1),
            "bytes_by_workflow": dict(list(self._by_workflow.items())[-_MOST_WORKFLOWS:]),
        }
