"""Committing holds and removals, one after another, and writing each commit to the audit trail."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Iterable
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from enum import Enum, auto

from google.protobuf.message import Message as Fact

from ebbtide.archive.audit import AUDIT_PREFIX, entry_key, is_sound, read_entry, time_of
from ebbtide.archive.interface import Archive
from ebbtide.archive.trail import ArchivedHolds
from ebbtide.bus.lifecycle import GOVERNANCE
from ebbtide.bus.stream import Fenced
from ebbtide.deletion.overwrites import put_audit_entry
from ebbtide.domain.errors import EbbtideError, Halted
from ebbtide.domain.holds import Cover
from ebbtide.domain.policy import Holds
from ebbtide.domain.positions import judge_clock
from ebbtide.domain.removals import Removal
from ebbtide.domain.times import HOUR
from ebbtide.history.agreement import Agreement, check_writable
from ebbtide.history.holds import Lineages, read_covers
from ebbtide.history.tail import Outdated
from ebbtide.lifecycle.v1 import facts_pb2 as pb
from ebbtide.markers.clock import store_time
from ebbtide.markers.marker import check_store, claim_store
from ebbtide.markers.rewind import check_message
from ebbtide.runtime.context import Context
from ebbtide.stores.base import Reader, Writer
from ebbtide.telemetry import tracing
from ebbtide.views.database import Views
from ebbtide.views.governance import read_holds, unstored_decisions
from ebbtide.views.holds import holds_on, read_traits
from ebbtide.views.log import CatchUp, ProgressInfo, read_progress

log = logging.getLogger(__name__)

_ATTEMPTS = 8
_ARCHIVE_ANSWER_SECONDS = 2


class Unconfirmed(EbbtideError):
    """The decision may have been made, but that could not be confirmed."""

    code = "unconfirmed"


@dataclass(frozen=True, slots=True)
class Decided:
    """The facts of one commit, and its sequence."""

    facts: list[Fact]
    sequence: int


class Stakes(Enum):
    """What a decision can cost, and so what is checked before it."""

    HOLD = auto()
    """It only protects, so a log that is halted takes it too."""
    RELEASE = auto()
    COMPLETION = auto()
    ERASURE = auto()
    """It needs the holds that the archive knows of."""
    EXPIRY = auto()
    """It needs those, and a clock that is right."""


class Decisions:
    """Puts the decisions in one order, and keeps the audit trail of them."""

    def __init__(
        self, context: Context, views: Views, agreement: Agreement, archive: Writer, replicas: list[Writer]
    ) -> None:
        self._context = context
        self._bus = context.bus
        self._views = views
        self._archive = archive
        self._replicas = replicas
        self._agreement = agreement
        self.archived_holds = ArchivedHolds(archive, replicas, context.clock)
        self._deciding = asyncio.Lock()
        self._storing = asyncio.Lock()
        self._mirrored: dict[str, tuple[str, int]] = {}
        """For each replica that has the whole trail, its store's id and when that was checked."""
        self.lacking: dict[str, str] = {replica.name: "not looked at yet" for replica in replicas}
        """Why each of the other replicas has not."""

    async def current(self) -> ProgressInfo:
        if not await CatchUp(self._views, self._bus).wait():
            raise Outdated("the views are behind the facts; is the projector running?")
        return await self._views.run(read_progress, self._bus.identity)

    def with_archived(self, holds: Holds) -> Holds:
        """Add to the views' holds those that the archive had when the present decision began."""
        return Holds(dict.fromkeys([*self.archived_holds.standing().all, *holds.all]))

    async def covers(self, ids: Iterable[str], *, with_warnings: bool = False) -> dict[str, Cover]:
        """Judge from the stores which holds cover each. The views can add a hold, and never take one away."""
        holds, wanted = self.with_archived(await self._views.run(read_holds)), set(ids)
        histories = self._agreement.histories or Archive(self._archive)
        lineages = Lineages(histories.afresh(), self._agreement.hot_traits)
        covers = await read_covers(holds, lineages, wanted, with_warnings=with_warnings)
        if holds.need_traits:
            # A store may have lost the very record that had the label.
            seen = await self._views.run(lambda c: holds_on(c, holds, read_traits(c, wanted)))
            covers |= {key: Cover(found) for key, found in seen.items() if found and not covers[key].holds}
        return covers

    async def decide(self, stakes: Stakes, choose: Callable[[int], Awaitable[list[Fact]]]) -> Decided:
        """Commit what `choose` returns for an instant. It is asked again if anyone else decided meanwhile."""
        async with self._deciding:
            for _ in range(_ATTEMPTS):
                progress = await self.current()
                await self._check(stakes, progress)
                # Never before the last decision: the trail is replayed in the order of its keys.
                now = max(await self._now(stakes), progress.last_decided_at + 1)
                try:
                    if not (facts := await choose(now)):
                        return Decided([], 0)
                    key = entry_key(facts, now)
                    with _span(facts):
                        return Decided(
                            facts,
                            await self._bus.lifecycle.commit(
                                GOVERNANCE, 0, progress.last_decision, facts, key
                            ),
                        )
                except (Fenced, Outdated):
                    continue
        raise Outdated("other decisions keep coming first; try again")

    async def _check(self, stakes: Stakes, progress: ProgressInfo) -> None:
        check_writable(self._bus)
        if stakes is Stakes.HOLD:
            await check_message(self._bus.lifecycle.stream, progress.position, progress.position_time)
            return
        await self._agreement.before_destroying(progress)
        if stakes in (Stakes.ERASURE, Stakes.EXPIRY):
            await self._open_archive()
            await self._agreement.check_archive()
            await self.store()  # Or a release that is on its way there would not count.
            await self.archived_holds.refresh()

    async def _now(self, stakes: Stakes) -> int:
        """A clock that is ahead halts an expiry. Any other decision is then dated by the witnesses."""
        now, strict = self._context.clock.now(), stakes is Stakes.EXPIRY
        witnesses = {"NATS": (await self._bus.lifecycle.stream.state()).now}
        with suppress(*(() if strict else (EbbtideError, TimeoutError))):
            async with asyncio.timeout(None if strict else _ARCHIVE_ANSWER_SECONDS):
                await check_store(self._archive, "archive", self._bus.identity)
                witnesses[self._archive.name] = await store_time(self._archive, now)
        if (halt := judge_clock(now, witnesses)) and strict:
            raise halt
        return min(witnesses.values()) if halt else now

    async def confirm(self) -> list[str]:
        """Return, with any warnings, once every decision so far is in the views and in the archive."""
        try:
            await self.current()
            await self.store()
        except EbbtideError as error:
            raise Unconfirmed(
                f"it is decided, but not durable yet; the expirer keeps trying. {error}"
            ) from error
        return [f"The replica {name} does not have it yet: {why}" for name, why in self.lacking.items()]

    async def store(self) -> None:
        async with self._storing:
            unstored = await self._views.run(unstored_decisions)
            position = 0
            if unstored:
                await self._open_archive()
                with suppress(Halted):  # What is decided belongs in the trail, a hold above all.
                    position = await self._agreement.note_archive(self._archive)
            for _, key, entry in unstored:
                await put_audit_entry(self._archive, key, entry.encode())
            await asyncio.gather(*(self._mirror(replica, unstored) for replica in self._replicas))
            for sequence, _, _ in unstored:
                await self._bus.lifecycle.publish(
                    pb.DecisionStored(commit=sequence, archive_position=position), 0
                )

    async def mend(self, removals: list[Removal]) -> None:
        """A replica gives up no record unless its own copy of the decision is sound."""
        for replica in self._replicas:
            waiting = (
                r.audit_key for r in removals if r.audit_key and f"replica {replica.name}" in r.remaining
            )
            with suppress(EbbtideError):  # The removal stays pending, and names this replica.
                for key in sorted(set(waiting)):
                    stored = await replica.get(key)
                    if stored is None or not is_sound(key, stored.data):
                        await check_store(replica, "replica", self._bus.identity)
                        await put_audit_entry(replica, key, await read_entry([self._archive], key))

    async def _open_archive(self) -> None:
        context, url = self._context, self._context.settings.archive_url
        if url is None or (await self._views.run(read_progress, self._bus.identity)).archived:
            await check_store(self._archive, "archive", self._bus.identity)
        else:
            await context.make_root(url)
            await claim_store(self._archive, "archive", self._bus.identity, context.random)

    async def _mirror(self, replica: Writer, new: list[tuple[int, str, str]]) -> None:
        """Give a replica the new entries; and all of them if it is new, was down, or an hour has passed."""
        now = self._context.clock.now()
        try:
            store_id = (await check_store(replica, "replica", self._bus.identity)).store_id
            with suppress(Halted):
                if new:
                    await self._agreement.note(replica)
            for _, key, entry in new:
                await put_audit_entry(replica, key, entry.encode())
            known_id, checked_at = self._mirrored.get(replica.name, ("", 0))
            if known_id != store_id or abs(now - checked_at) > HOUR:
                await _fill(replica, self._archive)
                await _fill(self._archive, replica)
                self._mirrored[replica.name] = (store_id, now)
        except EbbtideError as error:
            if self._mirrored.pop(replica.name, None):
                log.warning("replica %s lacks part of the audit trail: %s", replica.name, error)
            self.lacking[replica.name] = str(error)
        else:
            self.lacking.pop(replica.name, None)


def _span(facts: list[Fact]) -> AbstractContextManager[None]:
    ids = [each for fact in facts[:1000] if (each := getattr(fact, "execution_id", ""))]
    return tracing.span("decide", decision=facts[0].DESCRIPTOR.name, execution_id=ids)


async def _fill(store: Writer, source: Reader) -> None:
    held = {entry.key: entry.size async for entry in store.list(AUDIT_PREFIX)}
    async for entry in source.list(AUDIT_PREFIX):
        if time_of(entry.key) and held.get(entry.key) != entry.size:
            await put_audit_entry(store, entry.key, await read_entry([source, store], entry.key))
