"""Counting the events that only the tail holds."""

import asyncio
from collections import deque
from dataclasses import dataclass

from ebbtide.bus.stream import SIZE_HEADER, Message, Stream, StreamState
from ebbtide.domain.records import LINES_PER_MESSAGE
from ebbtide.domain.tail import LINES_HEADER, count_lines


@dataclass(frozen=True, slots=True)
class Unsealed:
    """What one shard's tail holds beyond its last seal."""

    state: StreamState
    messages: int
    records: int
    oldest_at: int | None
    size_bytes: int


class UnsealedCounter:
    """Counts a shard's unsealed events.

    Reads each message once, and only if it is still unsealed when someone asks.
    """

    def __init__(self, stream: Stream) -> None:
        self._stream = stream
        self._lock = asyncio.Lock()
        self._counted: deque[tuple[int, int, int, int]] = deque()
        self._records = 0
        self._known = (-1, 0)

    async def count(self, sealed_through: int) -> Unsealed:
        async with self._lock:
            state = await self._stream.state()
            epoch, above = self._known
            if epoch != self._stream.epoch or sealed_through < above:
                self._counted.clear()
                self._records = 0
            self._known = (self._stream.epoch, sealed_through)
            while self._counted and self._counted[0][0] <= sealed_through:
                self._records -= self._counted.popleft()[2]
            first = self._counted[-1][0] + 1 if self._counted else sealed_through + 1
            await self._count_range(max(first, state.first), state.last)
            return Unsealed(
                state,
                len(self._counted),
                self._records,
                self._counted[0][1] if self._counted else None,
                sum(each[3] for each in self._counted),
            )

    async def _count_range(self, first: int, last: int) -> None:
        """Go by the headers, and from the first message that does not state its lines, by the data."""
        headers_only = True
        while first <= last and (batch := await self._stream.fetch(first, last, headers_only)):
            for message in batch:
                measure = _stated(message) if headers_only and not message.data else _measured(message)
                if measure is None:
                    headers_only = False
                    break
                self._counted.append((message.sequence, message.time, *measure))
                self._records += measure[0]
                first = message.sequence + 1


def _measured(message: Message) -> tuple[int, int]:
    return count_lines(message.data), len(message.data)


def _stated(message: Message) -> tuple[int, int] | None:
    try:
        lines, size = int(message.headers[LINES_HEADER]), int(message.headers[SIZE_HEADER])
    except (KeyError, ValueError):
        return None
    return (lines, size) if 0 < lines <= min(size, LINES_PER_MESSAGE) else None
