"""A bound on the bytes that concurrent work holds in memory."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager


class Budget:
    """A number of bytes that concurrent tasks share."""

    def __init__(self, total_bytes: int) -> None:
        self._total = self._free = total_bytes
        self._turn = asyncio.Lock()
        self._freed = asyncio.Event()

    @asynccontextmanager
    async def taking(self, size_bytes: int) -> AsyncIterator[None]:
        """Wait in turn for room. What is larger than the whole budget runs alone."""
        size_bytes = min(size_bytes, self._total)
        async with self._turn:
            while self._free < size_bytes:
                self._freed.clear()
                await self._freed.wait()
            self._free -= size_bytes
        try:
            yield
        finally:
            self._free += size_bytes
            self._freed.set()
