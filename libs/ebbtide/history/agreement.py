"""Checking that the streams, the views and the stores all tell of the same past."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from functools import partial

from ebbtide.archive.interface import Archive
from ebbtide.archive.trail import ArchivedHolds
from ebbtide.bus.bus import Bus
from ebbtide.domain.clock import Clock
from ebbtide.domain.errors import Halted, HaltReason
from ebbtide.domain.positions import judge_archive
from ebbtide.domain.times import SECOND
from ebbtide.history.announced import AnnouncedParts
from ebbtide.history.hot_traits import HotTraits
from ebbtide.markers.marker import Role, Unmarked, WrongStore, check_store
from ebbtide.markers.notes import NoteDamaged
from ebbtide.markers.position import check_noted, check_position, note_position, read_position
from ebbtide.markers.rewind import check_message, check_not_rewound
from ebbtide.stores.base import Reader, StoreDenied, StoreError, StoreFull, Writer
from ebbtide.views.log import ProgressInfo

log = logging.getLogger(__name__)

_ANSWER_SECONDS = 2
_ASK_AGAIN_AFTER = 30 * SECOND


class Agreement:
    """Halts a service whose log was put back, replaced by a restore, or pointed at another archive.

    A store that is out of reach stops only the work that needs it, or its outage would fill the tail.
    """

    def __init__(
        self,
        bus: Bus,
        clock: Clock,
        hot: Reader,
        archive: Reader | None,
        replicas: Sequence[Reader],
        announced: AnnouncedParts | None = None,
    ) -> None:
        self.bus = bus
        self.hot = hot
        self.archive = archive
        self.histories = Archive(archive) if archive else None
        self.hot_traits = HotTraits(bus, hot, replicas, announced)
        self._clock = clock
        self._shared: list[tuple[Role, Reader]] = [("replica", replica) for replica in replicas]
        self._shared += [("archive", archive)] if archive else []
        self._holds: dict[str, ArchivedHolds] = {}
        self._agreed_in: dict[str, int] = {}
        """For each check that has passed, the connection to NATS on which it did."""
        self._silent_at: dict[str, int] = {}
        self._warned: set[str] = set()

    def holds_in(self, store: Reader) -> ArchivedHolds:
        """Return the holds in a store's audit trail. An entry that is damaged there is read from another."""
        if store.name not in self._holds:
            others = [each for _, each in self._shared if each.name != store.name]
            self._holds[store.name] = ArchivedHolds(store, others, self._clock)
        return self._holds[store.name]

    async def before_destroying(self, progress: ProgressInfo, shard: int | None = None) -> None:
        """`progress` is that of the views which nominated what is to go. Without `shard`, all are checked."""
        check_writable(self.bus)
        await check_store(self.hot, "hot", self.bus.identity)
        for each in range(len(self.bus.tails)) if shard is None else [shard]:
            await check_not_rewound(self.bus, self.hot, each)
        await check_message(self.bus.lifecycle.stream, progress.position, progress.position_time)
        await self.check_stores(afresh=True)

    async def check_stores(self, *, afresh: bool = False) -> None:
        """Unless `afresh`, a store that has agreed is asked again only when NATS may have been replaced."""
        for role, store in self._shared:
            await self._if_reachable(store.name, partial(self._check_store, store, role), afresh)

    async def at_start(self) -> None:
        """For each pass of a service that works on the archive. Once all has agreed, it costs nothing."""
        check_writable(self.bus)
        await self.check_stores()
        if self.archive:
            await self._if_reachable("archive", self.check_archive, afresh=False)

    async def check_archive(self) -> None:
        """Raises unless the archive can be read now, and is the one that the log last wrote to."""
        if self.archive:
            self._agreed_in.pop("archive", None)
            await check_store(self.archive, "archive", self.bus.identity)
            expected = await _last_noted(self.bus)
            with suppress(NoteDamaged):
                noted = await read_position(self.archive)
                await check_noted(self.bus, self.archive.name, noted)
                if halt := judge_archive(self.archive.name, noted, self.bus.identity, expected):
                    raise halt

    async def refuse_older_archive(self) -> None:
        """For work that an outage of the archive must not stop."""
        if self.archive:
            await self._if_reachable("behind", partial(check_not_behind, self.bus, self.archive), afresh=True)

    async def note(self, store: Writer) -> int:
        """Call this before changing a store. Return the fact that was noted there, or 0 if none could be."""
        check_writable(self.bus)
        try:
            return await note_position(self.bus, store)
        except StoreFull:
            return 0  # Deleting is what makes room.
        except StoreDenied as error:
            if store.name not in self._warned:
                self._warned.add(store.name)
                log.warning("a node that is put back from a backup may go unnoticed: %s", error)
            return 0

    async def note_archive(self, archive: Writer) -> int:
        """As `note`, which alone would make an older archive pass for the right one."""
        await self.check_archive()
        return await self.note(archive)

    async def _check_store(self, store: Reader, role: Role) -> None:
        await check_store(store, role, self.bus.identity)
        await check_position(self.bus, store)

    async def _if_reachable(self, name: str, check: Callable[[], Awaitable[None]], afresh: bool) -> None:
        epoch, now = self.bus.lifecycle.stream.epoch, self._clock.now()
        if not afresh and self._agreed_in.get(name) == epoch:
            return
        if name in self._silent_at and abs(now - self._silent_at[name]) < _ASK_AGAIN_AFTER:
            return
        self._agreed_in.pop(name, None)
        try:
            async with asyncio.timeout(_ANSWER_SECONDS):
                await check()
            self._agreed_in[name] = epoch
        except (StoreError, Unmarked, WrongStore, TimeoutError):
            self._silent_at[name] = now


def check_writable(bus: Bus) -> None:
    if bus.identity.read_only:
        raise Halted(
            HaltReason.READ_ONLY,
            "this log was restored with --read-only, so it changes and deletes nothing. "
            "To put it to work, stop both installations and run `ebbtide restore` for this one.",
        )


async def check_not_behind(bus: Bus, archive: Reader) -> None:
    expected = await _last_noted(bus)
    with suppress(NoteDamaged):
        if halt := judge_archive(archive.name, await read_position(archive), bus.identity, expected):
            raise halt


async def _last_noted(bus: Bus) -> int:
    """Ask before reading the archive's note: it is written before these facts, and only rises."""
    last = [await bus.lifecycle.last(name, "*") for name in ("ExecutionArchived", "DecisionStored")]
    return max((getattr(each.fact, "archive_position", 0) for each in last if each), default=0)
