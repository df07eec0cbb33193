"""Carrying removals through, from the tombstone to ErasureCompleted. Any step may be done again."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from functools import partial

from google.protobuf.message import Message as Fact
from google.protobuf.timestamp_pb2 import Timestamp

from ebbtide.domain.at_once import each_at_once
from ebbtide.domain.manifest import RemovalCause
from ebbtide.domain.removals import Removal, outlived
from ebbtide.history.agreement import Agreement
from ebbtide.lifecycle.convert import stamp
from ebbtide.lifecycle.v1 import facts_pb2 as pb
from ebbtide.parts.quarantined import QuarantineIndex
from ebbtide.runtime.context import Context
from ebbtide.runtime.service import Pass
from ebbtide.stores.base import Writer
from ebbtide.telemetry import tracing
from ebbtide.views import governance as queries
from ebbtide.views.database import Views
from ebbtide.views.executions import find_executions
from ebbtide_expirer.decisions import Decisions, Stakes
from ebbtide_expirer.pack_keeper import PackKeeper
from ebbtide_expirer.places.archive import ArchivePlace
from ebbtide_expirer.places.base import Place, Remaining, in_stretches
from ebbtide_expirer.places.facts import FactsPlace
from ebbtide_expirer.places.packs import Packs
from ebbtide_expirer.places.parts import Parts
from ebbtide_expirer.places.quarantine import Quarantine
from ebbtide_expirer.places.tables import Tables
from ebbtide_expirer.places.tail import Tail
from ebbtide_expirer.places.versions import Versions
from ebbtide_expirer.places.views import ViewsPlace

log = logging.getLogger(__name__)

_BATCH = 10_000
"""A look lists every store and reads its indexes, for one removal as for many."""
_CONCURRENCY = 16
_LONGEST_WAIT_SECONDS = 15.0


class Remover:
    """Asks every place about each pending removal, and announces what is left."""

    def __init__(
        self,
        context: Context,
        views: Views,
        decisions: Decisions,
        agreement: Agreement,
        archive: Writer,
        replicas: list[Writer],
        keeper: PackKeeper,
    ) -> None:
        self._context = context
        self._bus = context.bus
        self._views = views
        self._decisions = decisions
        self._agreement = agreement
        self._wait_seconds = 0.5
        self._tail = Tail(context, views)
        self._archive = ArchivePlace(views, decisions, agreement, archive)
        self._facts = FactsPlace(views, agreement, self._tail)
        self._versions = Versions(context, views, agreement, archive, replicas)
        self._places: list[Place] = [
            self._tail,
            Quarantine(QuarantineIndex(agreement.hot), self._tail),
            Parts(context.bus.identity, views, decisions, agreement.hot, list(replicas)),
            self._archive,
            Packs(keeper),
            Tables(keeper),
            self._versions,
            self._facts,
            ViewsPlace(context.bus, views, self._facts),
        ]
        """From the hottest to the coldest. Records move only that way, so none can slip behind a search."""

    async def put_tombstone(self, execution_id: str) -> None:
        removal = (await self._views.run(queries.find_removals, [execution_id]))[execution_id]
        await (await self._archive.begin()).put_tombstone(removal, None)

    async def advance_all(self) -> Pass:
        """Erasures first, and each in its turn, so that one that is stuck holds up no other."""
        pending = failed = changed = 0
        self._facts.has_more = self._versions.has_more = False
        now = await self._now()
        for query in (
            partial(queries.pending_removals, cause=RemovalCause.ERASED),
            partial(queries.pending_removals, cause=RemovalCause.EXPIRED),
            partial(queries.removals_to_recheck, now=now),
        ):
            after = ""
            while not self._context.stopping.is_set() and (
                batch := await self._views.run(query, after=after, limit=_BATCH)
            ):
                with tracing.span("remove", execution_id=[each.execution_id for each in batch[:1000]]):
                    remaining, looked_at = await self._look(batch)
                    tracing.describe({"pending": len(remaining)})
                looked = await self._now()
                for stretch in in_stretches(batch):
                    current = await self._unchanged(stretch)
                    changed += await self._report(current, remaining, looked_at, looked)
                    pending += len(stretch) - len(current)
                pending += len(remaining)
                failed += sum("archive" in places for places in remaining.values())
                after = batch[-1].execution_id
        self._wait_seconds = 0.5 if changed else min(self._wait_seconds * 1.5, _LONGEST_WAIT_SECONDS)
        again = self._facts.has_more or self._versions.has_more
        return Pass(failed, again, wake_in_seconds=self._wait_seconds if pending else None)

    async def _now(self) -> int:
        """By NATS: our own clock, if wrong, would put the later looks off, or drop a tombstone early."""
        return (await self._bus.lifecycle.stream.state()).now

    async def _look(self, batch: list[Removal]) -> tuple[Remaining, dict[str, Timestamp]]:
        await self._agreement.before_destroying(await self._decisions.current())
        found: Remaining = defaultdict(dict)
        # The archive first: the others let go on the strength of its tombstone.
        for place in reversed(self._places):
            await place.remove(batch, found)
        looked_at: dict[str, Timestamp] = {}
        for place in self._places:
            await place.look(batch, found)
            looked_at |= dict.fromkeys(place.names, stamp(await self._now()))
        return found, looked_at

    async def _unchanged(self, removals: Sequence[Removal]) -> list[Removal]:
        """One that a late event or an archiver has opened again since the look needs another."""
        rows = await self._views.run(queries.find_removals, [each.execution_id for each in removals])
        return [each for each in removals if rows.get(each.execution_id) == each]

    async def _report(
        self, batch: list[Removal], remaining: Remaining, looked_at: dict[str, Timestamp], now: int
    ) -> int:
        """Publish what has changed, and return for how many removals something has."""
        publish = self._bus.lifecycle.publish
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

        async def complete(removal: Removal) -> None:
            fact = pb.ErasureCompleted(
                execution_id=removal.execution_id,
                cause=removal.cause,
                through=removal.through,
                last_sequence=removal.last_sequence,
                completed_at=stamp(now),
                places=looked_at if removal.cause == RemovalCause.ERASED else None,
            )
            await publish(fact, removal.shard)
            self._tail.forget(removal.execution_id)
            log.log(
                logging.INFO if removal.cause == RemovalCause.ERASED else logging.DEBUG,
                "every store is free of %r",
                removal.execution_id,
            )

        await each_at_once(complete, [removal for removal in done if not removal.completed_at], _CONCURRENCY)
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
            same = await (await self._archive.begin()).drop_tombstones(same)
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

        dropped = {
            getattr(fact, "execution_id", "")
            for fact in (await self._decisions.decide(Stakes.EXPIRY, choose)).facts
        }
        # The others stay: with a new history under them, or in a store that has no conditional delete.
        if staying := [removal.execution_id for removal in removals if removal.execution_id not in dropped]:
            checked = pb.RemovalsChecked(execution_ids=staying, checked_at=stamp(await self._now()))
            await self._bus.lifecycle.publish(checked, 0)
