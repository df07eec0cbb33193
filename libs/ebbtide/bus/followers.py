"""Finding the traces that follow a part's events, hours and restarts after it was made."""

import asyncio
from collections.abc import Iterable
from contextlib import suppress

from cachetools import LRUCache

from ebbtide.bus.bus import Bus
from ebbtide.bus.lifecycle import PARTS
from ebbtide.bus.stream import BusError
from ebbtide.domain.parts import parse_part_name
from ebbtide.telemetry import tracing
from ebbtide.telemetry.followers import Follower, in_fact

_PARTS_REMEMBERED = 64


class Followers:
    """Reads them from the fact that made each part, which the part's name leads to."""

    def __init__(self, bus: Bus) -> None:
        self._bus = bus
        self._known: LRUCache[str, list[Follower]] = LRUCache(_PARTS_REMEMBERED)
        self._reading = asyncio.Lock()

    async def of(self, parts: Iterable[str]) -> list[Follower]:
        """With traces off, it asks nothing. A trace is not worth failing the work for."""
        found: list[Follower] = []
        if tracing.is_on():
            with suppress(BusError):
                for part in parts:
                    async with self._reading:  # Many executions of one part are archived at once.
                        if part not in self._known:
                            self._known[part] = await self._read(part)
                        found += self._known[part]
        return found

    async def _read(self, part: str) -> list[Follower]:
        name, names = parse_part_name(part), self._bus.names
        if name is None or name.origin not in ("seal", "compact"):
            return []
        sealed = name.origin == "seal"
        subject = names.fact("PartSealed", name.shard) if sealed else names.commits(PARTS, name.shard)
        message = await self._bus.lifecycle.stream.next_on(subject, name.follows)
        return in_fact(message.headers, part) if message else []
