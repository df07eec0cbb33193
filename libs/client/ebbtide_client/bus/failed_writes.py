"""Noticing that NATS answers and yet stores nothing, as on a full disk."""

import time
from collections.abc import Callable
from dataclasses import dataclass

# Longer than a request may wait. It must end by itself: nobody sends to an ingest that is not ready.
_REMEMBERED_SECONDS = 25.0


@dataclass(frozen=True, slots=True)
class _Failure:
    """The last append to one stream that failed."""

    at: float
    size_bytes: int
    trouble: str | None


class FailedWrites:
    """The recent appends of one connection that failed. Version 2.10 refuses them; later ones keep silent."""

    def __init__(self, seconds: Callable[[], float] = time.monotonic) -> None:
        self._seconds = seconds
        self._by_stream: dict[str, _Failure] = {}

    @property
    def trouble(self) -> str | None:
        recent = filter(None, map(self._recent, self._by_stream))
        return next((failure.trouble for failure in recent if failure.trouble), None)

    def refused(self, stream: str, size_bytes: int, cause: str) -> None:
        self._by_stream[stream] = _Failure(self._seconds(), size_bytes, f"NATS can't write {stream}: {cause}")

    def unanswered(self, stream: str, waited_seconds: float) -> None:
        """An election silences the appends of one moment, so only one that was sent after those counts."""
        earlier = self._recent(stream)
        if earlier is None:
            self._by_stream[stream] = _Failure(self._seconds(), 0, None)
        elif earlier.trouble or self._seconds() - earlier.at >= waited_seconds:
            self.refused(stream, 0, "appends go unanswered")

    def stored(self, stream: str, size_bytes: int) -> None:
        """A full disk still takes what fits into a file's last block, so a smaller message proves nothing."""
        if stream in self._by_stream and size_bytes >= self._by_stream[stream].size_bytes:
            del self._by_stream[stream]

    def _recent(self, stream: str) -> _Failure | None:
        failure = self._by_stream.get(stream)
        return failure if failure and self._seconds() - failure.at < _REMEMBERED_SECONDS else None
