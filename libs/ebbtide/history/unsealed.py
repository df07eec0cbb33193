"""Counting the events that only the tail holds."""

import asyncio
from collections import deque
from dataclasses import dataclass

from ebbtide.bus.stream import Stream, StreamState, read_present
from ebbtide.domain.tail import count_lines


@dataclass(frozen=True, slots=True)
class Unsealed:
    state: StreamState
    messages: int
    records: int
    oldest_at: int | None
    size_bytes: int


class UnsealedCounter:
    """Reads each message once, and only if it is still unsealed when someone asks."""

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
            async for message in read_present(self._stream, max(first, state.first), state.last):
                self._counted.append(
                    (message.sequence, message.time, count_lines(message.data), len(message.data))
                )
                self._records += self._counted[-1][2]
            return Unsealed(
                state,
                len(self._counted),
                self._records,
                self._counted[0][1] if self._counted else None,
                sum(each[3] for each in self._counted),
            )
