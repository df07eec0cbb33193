"""The pruner drops the hot parts that the archive is proved to stand in for."""

import logging
from collections import Counter
from functools import partial
from typing import Any

from ebbtide.bus.lifecycle import PARTS
from ebbtide.bus.stream import Fenced
from ebbtide.domain.pruning import in_batches, prunable, released
from ebbtide.domain.times import SECOND
from ebbtide.log.markers import refuse_wrong_store
from ebbtide.log.releases import check_one_history
from ebbtide.parts.shelf import Shelf
from ebbtide.runtime.context import Context
from ebbtide.runtime.service import Pass, Service, Worker, each_in_turn
from ebbtide.stores.base import Deleter
from ebbtide.views.log import CatchUp
from ebbtide.views.survey import Survey, take_survey
from ebbtide_pruner.deleting import delete_files
from ebbtide_pruner.dropping import prune_batch
from ebbtide_pruner.gauges import Gauges
from ebbtide_pruner.ledger import Ledger
from ebbtide_pruner.sweeping import sweep
from ebbtide_pruner.verdicts import Verdicts

log = logging.getLogger(__name__)


class Pruner(Worker):
    wakes_on = ("lifecycle.PartSealed.*", "lifecycle.ExecutionArchived.*", "lifecycle.ArchiveFailed.*")
    pause_seconds = 0.5

    def __init__(self, context: Context, hot: Deleter, verdicts: Verdicts | None) -> None:
        self.interval_seconds = context.settings.prune_interval_secs
        self._context = context
        self._bus = context.bus
        self._hot = hot
        self._verdicts = verdicts
        self._views = context.views()
        self._catch_up = CatchUp(self._views, context.bus)
        self._gauges = Gauges(context)
        self._grace = int(context.settings.prune_grace_secs * SECOND)
        self._current = False
        self._unannounced_bytes = 0
        self._swept_at = 0

    def report(self) -> dict[str, Any]:
        return {"enabled": self._verdicts is not None, "unannounced_bytes": self._unannounced_bytes}

    async def run_pass(self) -> Pass:
        survey = await self._survey()
        examined = sum(part.live for part in survey.parts)
        tally: Counter[str] = Counter()
        steps = [partial(self._sweep, survey, tally)]
        if self._verdicts:
            # Files first: on a full volume, nothing else can be written until they are gone.
            steps += [partial(self._delete, survey, shard.shard, tally) for shard in survey.shards]
            steps += [
                partial(self._decide, self._verdicts, survey, shard.shard, tally) for shard in survey.shards
            ]
        try:
            outcome = await each_in_turn(steps)
        finally:
            if tally.total():
                survey = await self._survey()
            self._gauges.reclaimed.inc(tally["reclaimed_bytes"])
            self._log(examined, tally, self._gauges.count_refusals(survey, self._context.rules()), survey)
        return outcome | Pass(wake_in_seconds=self._next_look(survey))

    async def _survey(self) -> Survey:
        self._current = await self._catch_up.wait()
        survey = await self._views.run(take_survey, self._bus.identity)
        self._gauges.show(survey, self._context.rules(), self._unannounced_bytes)
        return survey

    async def _decide(self, verdicts: Verdicts, survey: Survey, shard: int, tally: Counter[str]) -> Pass:
        await self._bus.lifecycle.announce(PARTS, shard)
        ledger = Ledger(self._bus, survey, shard)
        refusals = verdicts.refusals
        try:
            for batch in in_batches([part for part in prunable(ledger.live) if verdicts.may_try(part)]):
                if self._context.stopping.is_set():
                    break
                await self._check(ledger, survey)
                tally["pruned"] += len(await prune_batch(batch, verdicts, ledger))
        except Fenced:
            log.info("shard %d: the views are behind the last commit; looking again", shard)
            return Pass(failed=1, wake_in_seconds=1)
        finally:
            tally["gate_refused"] += verdicts.refusals - refusals
        return Pass(failed=verdicts.refusals - refusals)

    async def _check(self, ledger: Ledger, survey: Survey) -> None:
        await check_one_history(self._bus, self._hot, ledger.shard, survey.progress)
        if not await ledger.is_current():
            raise Fenced("the views lack a commit")

    async def _delete(self, survey: Survey, shard: int, tally: Counter[str]) -> Pass:
        cutoff = self._context.clock.now() - self._grace
        due = [part for part in released(survey.parts_of(shard)) if (part.released_at or 0) <= cutoff]
        tally["reclaimed_bytes"] += await delete_files(self._bus, self._hot, survey, shard, due)
        tally["deleted"] += len(due)
        return Pass()

    async def _sweep(self, survey: Survey, tally: Counter[str]) -> Pass:
        """A listing grows with the volume, so a large one is listed only once an interval."""
        now = self._context.clock.now()
        if len(survey.parts) > 1000 and abs(now - self._swept_at) < self.interval_seconds * SECOND:
            return Pass()
        swept = await sweep(self._bus, self._hot, survey)
        self._swept_at, self._unannounced_bytes = now, swept.undecided_bytes
        self._gauges.swept.inc(swept.files)
        tally["swept"] += swept.files
        return Pass(wake_in_seconds=2 if swept.undecided_bytes else None)

    def _next_look(self, survey: Survey) -> float | None:
        if not self._current:
            return 1
        if self._verdicts is None:
            return None
        times = [(part.released_at or 0) + self._grace for part in released(survey.parts)]
        times += filter(None, [self._verdicts.next_retry(survey.parts)])
        return max((min(times) - self._context.clock.now()) / SECOND, 0.5) if times else None

    def _log(self, examined: int, tally: Counter[str], kept: dict[str, int], survey: Survey) -> None:
        did = " ".join(f"{name}={tally[name]}" for name in ("pruned", "deleted", "swept", "reclaimed_bytes"))
        refused = ",".join(f"{reason}:{count}" for reason, count in sorted(kept.items())) or "none"
        floors = ",".join(str(shard.floor) for shard in survey.shards)
        log.info("prune pass: examined=%d %s refused=%s floor=%s", examined, did, refused, floors)


async def build(context: Context) -> Pruner:
    hot = await context.deleter(context.hot_url)
    await refuse_wrong_store(hot, "hot", context.bus.identity)
    verdicts = None
    if context.rules().prune_enabled and context.settings.archive_url:
        archive = await context.reader(context.settings.archive_url)
        await refuse_wrong_store(archive, "archive", context.bus.identity)
        verdicts = Verdicts(context, Shelf(hot, await context.replica_readers()), archive)
    return Pruner(context, hot, verdicts)


SERVICE = Service("pruner", port=8426, needs=("hot_url", "database_url"), build=build)
