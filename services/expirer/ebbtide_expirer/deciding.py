"""Committing holds and removals, one after another, and writing each commit to the audit trail."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass

from google.protobuf.message import Message as Fact

from ebbtide.archive.audit import AUDIT_PREFIX, entry_key, is_sound, read_entry, time_of
from ebbtide.bus.lifecycle import GOVERNANCE
from ebbtide.bus.stream import Fenced
from ebbtide.domain.errors import EbbtideError
from ebbtide.domain.removals import Removal
from ebbtide.domain.times import HOUR
from ebbtide.history.tail import Outdated
from ebbtide.lifecycle.v1 import facts_pb2 as pb
from ebbtide.markers.marker import check_store, claim_store
from ebbtide.markers.rewind import check_message
from ebbtide.runtime.context import Context
from ebbtide.stores.base import Reader, Writer
from ebbtide.stores.proven import put_proven
from ebbtide.views.database import Views
from ebbtide.views.governance import unstored_decisions
from ebbtide.views.log import CatchUp, ProgressInfo, read_progress

log = logging.getLogger(__name__)

_ATTEMPTS = 8


class Unconfirmed(EbbtideError):
    code = "unconfirmed"


@dataclass(frozen=True, slots=True)
class Decided:
    facts: list[Fact]
    sequence: int


class Decisions:
    def __init__(self, context: Context, views: Views, archive: Writer, replicas: list[Writer]) -> None:
        self._context = context
        self._bus = context.bus
        self._views = views
        self._archive = archive
        self._replicas = replicas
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

    async def decide(self, choose: Callable[[int], Awaitable[list[Fact]]]) -> Decided:
        """Commit what `choose` returns for an instant. It is asked again if anyone else decided meanwhile."""
        async with self._deciding:
            for _ in range(_ATTEMPTS):
                progress = await self.current()
                await check_message(self._bus.lifecycle.stream, progress.position, progress.position_time)
                # Never before the last decision: the trail is replayed in the order of its keys.
                now = max(self._context.clock.now(), progress.last_decided_at + 1)
                try:
                    if not (facts := await choose(now)):
                        return Decided([], 0)
                    key = entry_key(facts, now)
                    return Decided(
                        facts,
                        await self._bus.lifecycle.commit(GOVERNANCE, 0, progress.last_decision, facts, key),
                    )
                except (Fenced, Outdated):
                    continue
        raise Outdated("other decisions keep coming first; try again")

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
            if unstored:
                await self._open_archive()
            for _, key, entry in unstored:
                await put_proven(self._archive, key, entry.encode())
            await asyncio.gather(*(self._mirror(replica, unstored) for replica in self._replicas))
            for sequence, _, _ in unstored:
                await self._bus.lifecycle.publish(pb.DecisionStored(commit=sequence), 0)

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
                        await put_proven(replica, key, await read_entry([self._archive], key))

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
            for _, key, entry in new:
                await put_proven(replica, key, entry.encode())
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


async def _fill(store: Writer, source: Reader) -> None:
    held = {entry.key: entry.size async for entry in store.list(AUDIT_PREFIX)}
    async for entry in source.list(AUDIT_PREFIX):
        if time_of(entry.key) and held.get(entry.key) != entry.size:
            await put_proven(store, entry.key, await read_entry([source, store], entry.key))
