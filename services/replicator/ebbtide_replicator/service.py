"""The replicator copies parts to every replica, and trims the tail behind them."""

import asyncio
import logging
from collections import Counter
from functools import partial
from typing import Any

from ebbtide.bus.commands import Handler, paged
from ebbtide.domain.durability import ReplicaInfo, keeps_retired_copies, parts_to_copy
from ebbtide.domain.times import SECOND
from ebbtide.history.agreement import Agreement, check_writable
from ebbtide.lifecycle.convert import stamp
from ebbtide.lifecycle.v1 import facts_pb2 as pb
from ebbtide.markers.marker import refuse_unsafe_store, refuse_wrong_store
from ebbtide.parts.shelf import PartUnavailable, Shelf
from ebbtide.runtime.context import Context
from ebbtide.runtime.service import Pass, Service, Worker, each_in_turn
from ebbtide.stores.base import StoreError
from ebbtide.stores.domains import is_off_node
from ebbtide.stores.proven import VerifyFailed
from ebbtide.views.database import Views
from ebbtide.views.evicted import check_evicted, refuse_lost_replica
from ebbtide.views.log import CatchUp, ShardInfo
from ebbtide.views.survey import Survey, take_survey
from ebbtide_replicator.gauges import Gauges
from ebbtide_replicator.needless_copies import NeedlessCopies
from ebbtide_replicator.part_verifier import PartVerifier
from ebbtide_replicator.replica import Replica
from ebbtide_replicator.rewriter import Rewriter
from ebbtide_replicator.spot_checks import spot_check
from ebbtide_replicator.trim import trim_shard

log = logging.getLogger(__name__)

_COPIES_PER_PASS = 32
_SPOT_CHECK_EVERY = 60 * SECOND


class Replicator(Worker):
    """The replicator service."""

    wakes_on = ("lifecycle.PartSealed.*", "commits.parts.*")
    interval_seconds = 3.0
    pause_seconds = 0.1

    def __init__(
        self,
        context: Context,
        views: Views,
        agreement: Agreement,
        replicas: list[Replica],
        verifier: PartVerifier,
    ) -> None:
        self.lease_count = context.settings.shard_count
        self._verifier = verifier
        self._context = context
        self._bus = context.bus
        self._agreement = agreement
        self._replicas = replicas
        self._views = views
        self._catch_up = CatchUp(self._views, context.bus)
        self._gauges = Gauges(context)
        self._rewriter = Rewriter(context, views, agreement)
        self._needless = {r.name: NeedlessCopies(context, views, agreement, r) for r in replicas}
        self._archive_off_node = is_off_node(context.settings.archive_url)
        self._announced: pb.ReplicasChanged | None = None
        self._current = False

    def report(self) -> dict[str, Any]:
        return {
            "replicas": {replica.name: replica.error for replica in self._replicas},
            "tail_fsync": self._gauges.tail_syncs,
        }

    def commands(self) -> dict[str, Handler]:
        return {"verify-parts": paged(self._verifier.verify)}

    async def run_pass(self) -> Pass:
        check_writable(self._bus)
        await self._agreement.check_stores()
        await asyncio.gather(*(replica.open() for replica in self._replicas))
        survey = await self._survey()
        if self._context.leases.holds(0) and await self._announce_replicas(survey):
            survey = await self._survey()
        tally: Counter[str] = Counter()
        await asyncio.gather(*(self._fill(replica, survey, tally) for replica in self._replicas))
        if tally["copied"]:
            survey = await self._survey()

        async def trim(shard: ShardInfo) -> Pass:
            with self._context.stage("trim"):
                tally["trimmed"] += await trim_shard(self._agreement, self._replicas, survey, shard)
            return Pass()

        try:
            await each_in_turn(
                [partial(trim, shard) for shard in self._held(survey)]
                + [partial(self._retire_copies, replica, survey, tally) for replica in self._replicas]
            )
        finally:
            await self._gauges.show(survey, {replica.name for replica in self._replicas if replica.reachable})
        if tally.total():
            counts = (tally[name] for name in ("copied", "failed", "trimmed", "retired"))
            log.info("replication pass: copied=%d failed=%d trimmed_messages=%d copies_retired=%d", *counts)
        unreachable = sum(not replica.reachable for replica in self._replicas)
        return Pass(tally["failed"] + unreachable, again=bool(tally["more"]) and self._current)

    async def _survey(self) -> Survey:
        self._current = await self._catch_up.wait()
        return await self._views.run(take_survey, self._bus.identity, blocker=False)

    def _held(self, survey: Survey) -> list[ShardInfo]:
        """The holder of shard 0 also does what concerns a replica as a whole."""
        return [shard for shard in survey.shards if self._context.leases.holds(shard.shard)]

    async def _announce_replicas(self, survey: Survey) -> bool:
        known = {replica.name: replica for replica in survey.replicas}
        replicas = [r.describe(known[r.name].store_id if r.name in known else "") for r in self._replicas]
        fact = pb.ReplicasChanged(replicas=replicas, archive_off_node=self._archive_off_node)
        as_known = {(r.name, r.store_id, r.domain, r.off_node) for r in survey.replicas}
        same = as_known == {(r.name, r.store_id, r.domain, r.off_node) for r in replicas}
        if (same and survey.progress.archive_off_node == self._archive_off_node) or (
            fact == self._announced and not self._current
        ):
            return False
        await check_evicted(self._views, self._context.settings)
        dated = pb.ReplicasChanged(changed_at=stamp(self._context.clock.now()))
        dated.MergeFrom(fact)
        await self._bus.lifecycle.publish(dated, 0)
        self._announced = fact
        return True

    def _as_known(self, replica: Replica, survey: Survey) -> ReplicaInfo:
        return next((r for r in survey.replicas if r.name == replica.name), ReplicaInfo(replica.name))

    async def _fill(self, replica: Replica, survey: Survey, tally: Counter[str]) -> None:
        if not replica.reachable:
            return
        copied = 0
        try:
            for shard in self._held(survey):
                await replica.note(shard)
            parts = [part for part in survey.parts if self._context.leases.holds(part.shard)]
            for part in parts_to_copy(parts, self._as_known(replica, survey), self._archive_off_node):
                if (copied == _COPIES_PER_PASS and not self._context.once) or self._context.stopping.is_set():
                    tally["more"] += 1
                    break
                try:
                    await replica.copy(part)
                    copied += 1
                except PartUnavailable as error:
                    log.warning("%s", error)
                    tally["failed"] += 1
            else:
                await self._spot_check(replica, survey, tally)
        except (StoreError, VerifyFailed) as error:
            replica.fail(error)
            tally["failed"] += 1
        tally["copied"] += copied

    async def _spot_check(self, replica: Replica, survey: Survey, tally: Counter[str]) -> None:
        now = self._context.clock.now()
        if (
            abs(now - replica.spot_checked_at) < _SPOT_CHECK_EVERY
            or not self._current
            or not self._context.leases.holds(0)
        ):
            return
        sizes = await spot_check(replica, survey)
        keeps = keeps_retired_copies(self._as_known(replica, survey), self._archive_off_node)
        if self._context.settings.prune_enabled and (
            not keeps or self._as_known(replica, survey).lacks_pruned
        ):
            tally["retired"] += await self._needless[replica.name].delete_unrecorded(survey, sizes)
        replica.spot_checked_at = now

    async def _retire_copies(self, replica: Replica, survey: Survey, tally: Counter[str]) -> Pass:
        if not replica.reachable or not self._context.settings.prune_enabled:
            return Pass()
        keeps = keeps_retired_copies(self._as_known(replica, survey), self._archive_off_node)
        needless, shards = self._needless[replica.name], [shard.shard for shard in self._held(survey)]
        try:
            # A copy that stays, for whatever reason, must still give up what was removed.
            if self._current and self._context.leases.holds(0):
                tally["rewritten"] += await self._rewriter.rewrite(
                    replica, survey, None if keeps else needless.refused
                )
            tally["retired"] += await needless.delete_retired(survey, shards, lossless_only=keeps)
        except (StoreError, VerifyFailed) as error:
            replica.fail(error)
            return Pass(failed=1)
        return Pass()


async def build(context: Context) -> Replicator:
    hot = await context.writer(context.hot_url)
    await refuse_unsafe_store(hot, "hot", context.bus.identity)
    shelf = Shelf(hot, await context.replica_readers())
    agreement = await context.agreement()
    replicas = [
        Replica(context, url, await context.writer(url), shelf, agreement)
        for url in context.settings.replica_urls
    ]
    await asyncio.gather(*(refuse_wrong_store(r.store, "replica", context.bus.identity) for r in replicas))
    views = context.views()
    await refuse_lost_replica(views, context.settings)
    return Replicator(
        context,
        views,
        agreement,
        replicas,
        PartVerifier(agreement, views, hot, [r.store for r in replicas], context.clock),
    )


SERVICE = Service("replicator", port=8424, needs=("hot_url", "database_url"), build=build)
