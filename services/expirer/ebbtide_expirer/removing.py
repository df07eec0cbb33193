"""Carrying removals through, from the tombstone to ErasureCompleted. Any step may be done again."""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Iterable
from functools import partial

from google.protobuf.message import Message as Fact
from sqlalchemy import Connection

from ebbtide.deletion.releases import check_one_history
from ebbtide.domain.errors import EbbtideError
from ebbtide.domain.records import LINES_PER_MESSAGE
from ebbtide.domain.removals import ERASED, EXPIRED, Removal, outlived
from ebbtide.history.tail_ids import TailNames
from ebbtide.lifecycle.convert import stamp
from ebbtide.lifecycle.v1 import facts_pb2 as pb
from ebbtide.markers.marker import check_store
from ebbtide.parts.quarantined import QuarantineIndex, origin_of
from ebbtide.runtime.context import Context
from ebbtide.runtime.service import Pass
from ebbtide.stores.base import Deleter, Reader
from ebbtide.views import governance as queries
from ebbtide.views.database import Views
from ebbtide.views.executions import find_executions
from ebbtide.views.log import ShardInfo, read_replicas, read_shard
from ebbtide.views.parts import all_parts
from ebbtide_expirer.burying import Trail, delete_covered, drop_tombstone, put_tombstone
from ebbtide_expirer.confirming import Remaining, look_in_parts
from ebbtide_expirer.deciding import Decisions
from ebbtide_expirer.flushing import TailFlusher

log = logging.getLogger(__name__)

_BATCH = 200
_CONCURRENCY = 16
_LONGEST_WAIT_SECONDS = 15.0


class Remover:
    def __init__(
        self,
        context: Context,
        views: Views,
        decisions: Decisions,
        archive: Deleter,
        hot: Reader,
        replicas: list[Reader],
    ) -> None:
        self._context = context
        self._bus = context.bus
        self._views = views
        self._decisions = decisions
        self._archive = archive
        self._hot = hot
        self._replicas = replicas
        self._flushers = [TailFlusher(context, shard) for shard in range(len(context.bus.tails))]
        self._tail_names = TailNames(context.bus)
        self._tail_marks: dict[str, dict[int, int]] = {}
        """For each pending erasure, each shard's last message that may hold a line of it, good or bad."""
        self._wait_seconds = 0.5
        self.quarantine = QuarantineIndex(hot)

    async def bury(self, execution_id: str) -> None:
        await check_store(self._archive, "archive", self._bus.identity)
        removal = (await self._views.run(queries.find_removals, [execution_id]))[execution_id]
        await put_tombstone(self._archive, Trail(self._archive), removal, None)

    async def advance_all(self) -> Pass:
        """Erasures first, and each in its turn, so that one that is stuck holds up no other."""
        pending = failed = changed = 0
        now = self._context.clock.now()
        for query in (
            partial(queries.pending_removals, cause=ERASED),
            partial(queries.pending_removals, cause=EXPIRED),
            partial(queries.removals_to_recheck, now=now),
        ):
            after = ""
            while not self._context.stopping.is_set() and (
                batch := await self._views.run(query, after=after, limit=_BATCH)
            ):
                remaining = await self._look(batch)
                changed += await self._report(batch, remaining)
                pending += len(remaining)
                failed += sum("archive" in places for places in remaining.values())
                after = batch[-1].execution_id
        self._wait_seconds = 0.5 if changed else min(self._wait_seconds * 1.5, _LONGEST_WAIT_SECONDS)
        return Pass(failed, wake_in_seconds=self._wait_seconds if pending else None)

    async def _look(self, batch: list[Removal]) -> Remaining:
        """Do what the expirer can do itself, and return what is left, from the hottest place to the coldest.

        Records only move from the tail to the parts to the replicas, so none can slip behind the search.
        """
        progress = await self._decisions.current()
        for shard in {removal.shard for removal in batch}:
            await check_one_history(self._bus, self._hot, shard, progress)
        found: Remaining = defaultdict(dict)
        await self._clear_archive([r for r in batch if "archive" in r.remaining or r.completed_at], found)
        await self._decisions.mend(batch)
        await self._look_in_tail(batch, found)
        erased = {removal.execution_id for removal in batch if removal.cause == ERASED}
        for key, ids in (await self.quarantine.ids_by_key() if erased else {}).items():
            for execution_id in ids & erased:
                found[execution_id]["quarantine"] = f"{key} is yet to be cleansed"
                if origin := origin_of(key):
                    self._mark(execution_id, [origin])
        known = {part.name: part for part in await self._views.run(all_parts)}
        live = await self._views.run(queries.live_parts_holding, [removal.execution_id for removal in batch])
        for execution_id, name in live.items():
            if name in known and known[name].live:
                found[execution_id]["parts"] = f"parts/{name} is yet to be rewritten"
        waiting = [
            removal
            for removal in batch
            if removal.execution_id not in live or removal.execution_id not in found
        ]
        if waiting:
            await look_in_parts(self._hot, "hot", self._bus.identity, known, waiting, found)
            for replica in self._replicas:
                await look_in_parts(replica, "replica", self._bus.identity, known, waiting, found)
        unnamed = {name for part in known.values() for name in part.copies} - {r.name for r in self._replicas}
        for removal in batch:
            for name, why in self._decisions.lacking.items():
                found[removal.execution_id].setdefault(f"replica {name}", f"it lacks the decision: {why}")
            for name in unnamed & await self._views.run(_configured_replicas) if unnamed else ():
                found[removal.execution_id][f"replica {name}"] = (
                    "it is not in the expirer's EBBTIDE_REPLICA_URLS"
                )
        # The archive was cleared in an earlier pass, and an archiver may have written since.
        # A part that the gate refuses may be waiting for a tombstone that was lost.
        refused = {key for key, name in live.items() if name in known and known[name].refusal}
        earlier = [
            r
            for r in batch
            if (r.execution_id not in found or r.execution_id in refused)
            and "archive" not in r.remaining
            and not r.completed_at
        ]
        await self._clear_archive(earlier, found)
        return found

    async def _clear_archive(self, removals: list[Removal], found: Remaining) -> None:
        if not removals:
            return
        infos = await self._views.run(find_executions, [removal.execution_id for removal in removals])
        trail, waiting = Trail(self._archive), iter(removals)

        async def work() -> None:
            for removal in waiting:
                try:
                    manifest = await put_tombstone(
                        self._archive, trail, removal, infos.get(removal.execution_id)
                    )
                    await delete_covered(self._archive, manifest, removal)
                except EbbtideError as error:
                    found[removal.execution_id]["archive"] = str(error)

        try:
            await check_store(self._archive, "archive", self._bus.identity)
        except EbbtideError as error:
            for removal in waiting:
                found[removal.execution_id]["archive"] = str(error)
        for failure in await asyncio.gather(*(work() for _ in range(_CONCURRENCY)), return_exceptions=True):
            if failure is not None:
                raise failure

    async def referrers(self, execution_id: str, limit: int) -> list[str]:
        # The tail first: whatever is sealed meanwhile is then in the views.
        found = await self._tail_names.pointing_to(execution_id, await self._views.run(self._shards))
        sealed = await self._views.run(lambda c: list(queries.references_to(c, [execution_id], limit)))
        return sorted(found.union(source for source, _ in sealed) - {execution_id})[:limit]

    async def _look_in_tail(self, batch: list[Removal], found: Remaining) -> None:
        shards = await self._views.run(self._shards)
        erased = [removal for removal in batch if removal.cause == ERASED]
        expired = [removal for removal in batch if removal.cause == EXPIRED and not removal.completed_at]
        unsealed = (await self._tail_names.look(shards))[0] if erased else set()
        ends = [(await tail.state()).last for tail in self._bus.tails]
        needed: defaultdict[tuple[int, int], list[str]] = defaultdict(list)
        latest_expired: defaultdict[int, int] = defaultdict(int)
        for removal in expired:
            message = removal.through // LINES_PER_MESSAGE
            latest_expired[removal.shard] = max(latest_expired[removal.shard], message)
        for removal in expired:
            needed[removal.shard, latest_expired[removal.shard]].append(removal.execution_id)
        for removal in erased:
            key = removal.execution_id
            if removal.completed_at and key not in unsealed:
                continue
            # Every shard: a bad line may have been published to any of them.
            if key not in self._tail_marks:
                self._mark(key, [(shard.shard, shard.sealed_through) for shard in shards])
            self._mark(key, [(removal.shard, removal.last_sequence // LINES_PER_MESSAGE)])
            self._mark(key, enumerate(ends) if key in unsealed else [])
            for place in self._tail_marks[key].items():
                needed[place].append(key)
        for (shard, message), ids in needed.items():
            if message and (why := await self._flushers[shard].flush_through(message, shards[shard])):
                for key in ids:
                    found[key]["tail"] = why

    def _mark(self, execution_id: str, messages: Iterable[tuple[int, int]]) -> None:
        marks = self._tail_marks.setdefault(execution_id, {})
        for shard, message in messages:
            if shard < len(self._flushers):
                marks[shard] = max(marks.get(shard, 0), message)

    def _shards(self, connection: Connection) -> list[ShardInfo]:
        return [read_shard(connection, shard) for shard in range(len(self._flushers))]

    async def _report(self, batch: list[Removal], remaining: Remaining) -> int:
        """Publish what has changed, and return for how many removals something has."""
        now, publish = self._context.clock.now(), self._bus.lifecycle.publish
        groups: defaultdict[tuple[tuple[str, str], ...], list[str]] = defaultdict(list)
        done = [removal for removal in batch if removal.execution_id not in remaining]
        for removal in batch:
            places = {place: why[:500] for place, why in remaining.get(removal.execution_id, {}).items()}
            if places != removal.remaining if places else removal.completed_at and not outlived(removal, now):
                groups[tuple(sorted(places.items()))].append(removal.execution_id)
        for listed, ids in groups.items():
            await publish(
                pb.RemovalsChecked(execution_ids=ids, remaining=dict(listed), checked_at=stamp(now)), 0
            )
        for removal in (removal for removal in done if not removal.completed_at):
            fact = pb.ErasureCompleted(
                execution_id=removal.execution_id,
                cause=removal.cause,
                through=removal.through,
                last_sequence=removal.last_sequence,
                completed_at=stamp(now),
            )
            await publish(fact, removal.shard)
            self._tail_marks.pop(removal.execution_id, None)
            log.log(
                logging.INFO if removal.cause == ERASED else logging.DEBUG,
                "every store is free of %r",
                removal.execution_id,
            )
        await self._drop_tombstones([removal for removal in done if outlived(removal, now)])
        return len(done) + sum(map(len, groups.values()))

    async def _drop_tombstones(self, removals: list[Removal]) -> None:
        if not removals:
            return

        async def choose(now: int) -> list[Fact]:
            infos = await self._views.run(find_executions, [removal.execution_id for removal in removals])
            same = [
                r
                for r in removals
                if (i := infos.get(r.execution_id)) and not i.summary and i.removed_through == r.through
            ]
            # The file goes first, and the commit after: a crash between leaves work that is found again.
            for removal in same:
                await drop_tombstone(self._archive, removal.execution_id, removal.through)
            reason = "every store has been free of it for 30 days"
            return [
                pb.TombstoneDropped(
                    execution_id=r.execution_id,
                    through=r.through,
                    reason=reason,
                    by="expirer",
                    decided_at=stamp(now),
                )
                for r in same
            ]

        dropped = {getattr(fact, "execution_id", "") for fact in (await self._decisions.decide(choose)).facts}
        # A new history has begun under the others' tombstones, which stay with it.
        if staying := [removal.execution_id for removal in removals if removal.execution_id not in dropped]:
            checked = pb.RemovalsChecked(execution_ids=staying, checked_at=stamp(self._context.clock.now()))
            await self._bus.lifecycle.publish(checked, 0)


def _configured_replicas(connection: Connection) -> set[str]:
    return {replica.name for replica in read_replicas(connection)}
