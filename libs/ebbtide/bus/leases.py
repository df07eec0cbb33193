"""A service's leases: one table in NATS, which each of its instances renews by compare-and-swap."""

import asyncio
import logging
import math
from collections.abc import Callable
from contextlib import suppress

import msgspec

from ebbtide.bus.stream import BusError, Fenced, Stream
from ebbtide.domain.leases import Holder, renewed

log = logging.getLogger(__name__)

RENEW_SECONDS = 2.0
LAPSE_SECONDS = 7.0
REST_SECONDS = 60.0
"""How long a halted instance leaves its work to the others, before it asks for its share again."""
_ATTEMPTS = 5


class Leases:
    """The shards that this process works on.

    Until it joins a table, a process holds every shard and knows of no other instance.

    So does one that can't write the table: double work is safe, and standing by for nobody stops the log.
    """

    def __init__(self, instance: str = "") -> None:
        self.instance = instance
        self.held: tuple[int, ...] | None = None
        self._table: tuple[Stream, str] | None = None
        self._shard_count = 0
        self._renewed_at = -math.inf
        self._trouble = ""
        self._halt: dict[str, str] = {}
        self._halted_since = self._halted_at = -math.inf
        self._heard: dict[str, tuple[Holder, float]] = {}
        """Each other instance's entry, and since when by our own timer: no two clocks are ever compared."""

    def holds(self, shard: int = 0) -> bool:
        return self.held is None or shard in self.held

    @property
    def standby(self) -> bool:
        return self._shard_count > 0 and self.held == ()

    def note_pass(self, halted: dict[str, str]) -> dict[str, str]:
        """Take note of what stopped a pass, if anything, and return the halt that is to be shown.

        An instance that has handed its leases over has no work to fail at. Its halt stands until it has had
        time to take them back.
        """
        now = asyncio.get_running_loop().time()
        if halted:
            self._halted_since = self._halted_since if self._halt else now
            self._halt, self._halted_at = halted, now
        elif not self.standby or now - self._halted_at > REST_SECONDS + 2 * LAPSE_SECONDS:
            self._halt = {}
        return self._halt

    @property
    def _resting(self) -> bool:
        lasted = bool(self._halt) and self._halted_at - self._halted_since >= LAPSE_SECONDS
        return lasted and asyncio.get_running_loop().time() - self._halted_at < REST_SECONDS

    async def join(self, stream: Stream, subject: str, shard_count: int) -> None:
        self._table, self._shard_count = (stream, subject), shard_count
        await self._renew()

    async def keep(self, on_change: Callable[[], None]) -> None:
        """Run until cancelled."""
        while True:
            await asyncio.sleep(RENEW_SECONDS)
            before = self.held, set(self._heard)
            await self._renew()
            if before != (self.held, set(self._heard)):
                on_change()

    async def leave(self) -> None:
        """So that another instance need not wait for the leases to lapse."""
        with suppress(BusError):
            await self._change(
                lambda table: {name: each for name, each in table.items() if name != self.instance}
            )

    async def others(self) -> list[str]:
        """Return the other instances that hold a lease as of now, and are not halted."""
        if self.held is None:
            return []
        table, _ = await self._read()
        return sorted(name for name, holder in table.items() if name != self.instance and not holder.halted)

    async def _renew(self) -> None:
        time = asyncio.get_running_loop().time
        try:
            await self._change(
                lambda table: renewed(
                    table, self.instance, self._lapsed(table), self._shard_count, self._resting
                )
            )
        except BusError as error:
            if time() - self._renewed_at > LAPSE_SECONDS:
                if error.code != self._trouble:
                    log.warning("no lease can be written, so this copy works as if it were alone: %s", error)
                self.held, self._trouble = None, error.code
        else:
            self._renewed_at, self._trouble = time(), ""

    def _lapsed(self, table: dict[str, Holder]) -> set[str]:
        now = asyncio.get_running_loop().time()
        self._heard = {
            name: self._heard[name]
            if name in self._heard and self._heard[name][0] == holder
            else (holder, now)
            for name, holder in table.items()
            if name != self.instance
        }
        return {name for name, (_, since) in self._heard.items() if now - since > LAPSE_SECONDS}

    async def _change(self, change: Callable[[dict[str, Holder]], dict[str, Holder]]) -> None:
        if self._table is None:
            return
        stream, subject = self._table
        for _ in range(_ATTEMPTS):
            old, sequence = await self._read()
            table = change(old)
            with suppress(Fenced):
                await stream.append(subject, msgspec.json.encode(table), follows=sequence)
                self._adopt(table)
                break

    def _adopt(self, table: dict[str, Holder]) -> None:
        for name in self._heard.keys() - table.keys():
            log.warning("the leases of %s have lapsed", name)
            del self._heard[name]
        held = table.get(self.instance, Holder()).shards
        if held != self.held:
            log.info("holding the leases %s", list(held))
        self.held = held

    async def _read(self) -> tuple[dict[str, Holder], int]:
        message = await self._table[0].last_on(self._table[1]) if self._table else None
        if message is None:
            return {}, 0
        try:
            return msgspec.json.decode(message.data, type=dict[str, Holder]), message.sequence
        except (msgspec.DecodeError, UnicodeDecodeError):
            return {}, message.sequence
