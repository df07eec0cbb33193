"""The pruner drops, compacts and evicts hot parts."""

import asyncio
import logging
from collections import Counter
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from ebbtide.bus.commands import Handler, Json
from ebbtide.bus.lifecycle import PARTS
from ebbtide.bus.pauses import refuse_if_paused
from ebbtide.bus.stream import Fenced
from ebbtide.deletion.part_files import PartFiles
from ebbtide.domain.compaction import Bounds, plan_compaction, plan_eagerly, plan_rewrite
from ebbtide.domain.errors import EbbtideError
from ebbtide.domain.gate import RefusalReason
from ebbtide.domain.parts import PartInfo
from ebbtide.domain.prune_plan import in_batches, prunable, released
from ebbtide.domain.times import SECOND
from ebbtide.history.agreement import Agreement
from ebbtide.lifecycle.v1 import facts_pb2 as pb
from ebbtide.markers.marker import refuse_unsafe_store, refuse_wrong_store
from ebbtide.parts.quarantined import QuarantineIndex
from ebbtide.parts.shelf import Shelf
from ebbtide.runtime.context import Context
from ebbtide.runtime.service import Pass, Service, Worker, each_in_turn
from ebbtide.stores.base import Reader, Writer
from ebbtide.stores.domains import is_off_node
from ebbtide.views.database import Views
from ebbtide.views.erasures import is_gathering
from ebbtide.views.evicted import refuse_lost_replica
from ebbtide.views.log import CatchUp
from ebbtide.views.survey import Survey, take_survey
from ebbtide_pruner.compactor import Compactor
from ebbtide_pruner.dry_run import rehearse
from ebbtide_pruner.gauges import Gauges
from ebbtide_pruner.ledger import Ledger
from ebbtide_pruner.orphans import sweep
from ebbtide_pruner.prune_batch import prune_batch
from ebbtide_pruner.quarantine import list_entries, remove_entries, remove_erased_entries
from ebbtide_pruner.retired_files import nominate
from ebbtide_pruner.set_aside import set_aside
from ebbtide_pruner.size_target import OffNodeCopies, Reliever
from ebbtide_pruner.verdicts import Verdicts

log = logging.getLogger(__name__)

_COMPACTIONS_PER_PASS = 25
_PRESSED_INTERVAL_SECONDS = 2.0
_DID = ("pruned", "compacted", "evicted", "hurried", "deleted", "swept", "reclaimed_bytes")


class Pruner(Worker):
    """The pruner service."""

    wakes_on = tuple(
        f"lifecycle.{fact}.*"
        for fact in ("PartSealed", "PartReplicated", "ExecutionArchived", "ArchiveFailed", "RemovalsChecked")
    )
    pause_seconds = 0.3

    def __init__(
        self, context: Context, views: Views, hot: Writer, replicas: list[Reader], agreement: Agreement
    ) -> None:
        settings = context.settings
        self.interval_seconds = settings.prune_interval_secs
        self.lease_count = settings.shard_count
        self._context = context
        self._bus = context.bus
        self._views = views
        self._hot = hot
        self._agreement = agreement
        self._files = PartFiles(agreement, hot)
        self._stores = [hot, *replicas]
        self._enabled = context.rules().prune_enabled
        self._shelf = Shelf(hot, replicas)
        off_node = [
            store for store, url in zip(replicas, settings.replica_urls, strict=True) if is_off_node(url)
        ]
        self._copies = OffNodeCopies(context, off_node)
        self._verdicts = Verdicts(context, self._shelf, agreement)
        self._compactor = Compactor(context, views, self._files, self._verdicts)
        self._reliever = Reliever(context, views, hot, self._copies)
        self._catch_up = CatchUp(views, context.bus)
        self._gauges = Gauges(context)
        self._quarantine = QuarantineIndex(hot)
        self._grace = int(settings.prune_grace_secs * SECOND)
        self._lock = asyncio.Lock()
        self._current = False
        self._excess_bytes = self._unannounced_bytes = self._swept_at = 0

    def report(self) -> dict[str, Any]:
        target = self._reliever.report()
        return {"enabled": self._enabled, "unannounced_bytes": self._unannounced_bytes, "target": target}

    def commands(self) -> dict[str, Handler]:
        return {
            "prune-dry-run": self.dry_run,
            "part-set-aside": self.set_aside,
            "compact": self.compact_now,
            "quarantine-list": partial(list_entries, self._bus, self._hot),
            "quarantine-remove": partial(remove_entries, self._agreement, self._views, self._hot),
        }

    async def compact_now(self, request: Json) -> Json:
        force = request.get("force") is True
        await refuse_if_paused(self._bus, "pruner", force=force)
        if not self._enabled:
            raise EbbtideError("compaction replaces parts, so it needs EBBTIDE_PRUNE_ENABLED=true")
        if not (force or self._context.settings.compact_enabled):
            raise EbbtideError("EBBTIDE_COMPACT_ENABLED is off; add --force to compact anyway")
        async with self._lock:
            first = survey = await self._survey()
            for shard in range(len(survey.shards)):
                while not self._context.stopping.is_set():
                    ledger = Ledger(self._bus, survey, shard)
                    if not (planned := plan_eagerly(self._compactor.candidates(ledger.live), self._limits())):
                        break
                    await self._check(ledger, survey)
                    await self._compactor.compact(planned, ledger)
                    survey = await self._survey()
        return {"before": _live_size(first), "after": _live_size(survey)}

    async def set_aside(self, request: Json) -> Json:
        return await set_aside(self._agreement, self._shelf, await self._survey(), request)

    async def dry_run(self, request: Json) -> Json:
        await self._catch_up.wait()
        survey = await self._views.run(take_survey, self._bus.identity, blocker=False)
        after, rules = str(request.get("after", "")), self._context.rules()
        return await rehearse(
            survey.parts, after, rules, self._bounds(), self._shelf, self._agreement.histories
        )

    async def run_pass(self) -> Pass:
        async with self._lock:
            return await self._pass()

    async def _pass(self) -> Pass:
        survey = await self._survey()
        examined = sum(part.live for part in survey.parts)
        tally: Counter[str] = Counter()
        refusals = self._verdicts.refusals
        try:
            outcome = await each_in_turn(self._steps(survey, tally))
        finally:
            if tally.total():
                survey = await self._survey()
            else:
                await self._show(survey)
            self._gauges.reclaimed.inc(tally["reclaimed_bytes"])
            self._log(examined, tally, survey)
        # A new part can be planned with only once the views have counted its contents.
        again = bool(tally["compacted"]) and self._current
        return outcome | Pass(self._verdicts.refusals - refusals, again, self._next_look(survey, tally))

    def _steps(self, survey: Survey, tally: Counter[str]) -> list[Callable[[], Awaitable[Pass]]]:
        held = [shard.shard for shard in survey.shards if self._context.leases.holds(shard.shard)]
        if not held:
            self._unannounced_bytes = 0  # Only a sweep counts them, and a standby makes none.
            return []
        steps: list[Callable[[], Awaitable[Pass]]] = [self._check_start, partial(self._sweep, survey, tally)]
        if self._enabled:
            self._copies.begin_pass()
            self._compactor.forget_all_but(survey.parts)
            ledgers = [Ledger(self._bus, survey, shard) for shard in held]
            # Files first: on a full volume, nothing else can be written until they are gone.
            steps += [partial(self._delete, survey, ledger.shard, tally) for ledger in ledgers]
            steps += [
                partial(self._fenced, partial(self._prune, survey, ledger, tally)) for ledger in ledgers
            ]
            steps += [partial(self._fenced, partial(self._relieve, survey, ledgers, tally))]
            steps += [
                partial(self._fenced, partial(self._compact, survey, ledger, tally)) for ledger in ledgers
            ]
            steps += [partial(self._clear_quarantine, survey)] if 0 in held else []
        return steps

    async def _survey(self) -> Survey:
        self._current = await self._catch_up.wait()
        survey = await self._views.run(take_survey, self._bus.identity)
        await self._show(survey)
        return survey

    async def _show(self, survey: Survey) -> None:
        hot_bytes = self._gauges.show(survey, self._context.rules(), self._unannounced_bytes)
        self._excess_bytes = await self._reliever.measure(survey, hot_bytes)

    async def _fenced(self, step: Callable[[], Awaitable[None]]) -> Pass:
        try:
            await step()
        except Fenced:
            log.info("the views are behind the last commit; looking again")
            return Pass(failed=1, wake_in_seconds=1)
        return Pass()

    async def _check_start(self) -> Pass:
        await self._agreement.at_start()
        return Pass()

    async def _check(self, ledger: Ledger, survey: Survey) -> None:
        await self._agreement.before_destroying(survey.progress, ledger.shard)
        if not await ledger.is_current():
            raise Fenced("the views lack a commit")

    async def _prune(self, survey: Survey, ledger: Ledger, tally: Counter[str]) -> None:
        await self._bus.lifecycle.announce(PARTS, ledger.shard)
        due = await self._not_gathering(prunable(ledger.live))
        for batch in in_batches([part for part in due if self._verdicts.may_try(part)]):
            if self._context.stopping.is_set():
                break
            await self._check(ledger, survey)
            with self._context.stage("gate", len(batch)):
                tally["pruned"] += len(await prune_batch(batch, self._verdicts, ledger))

    async def _relieve(self, survey: Survey, ledgers: list[Ledger], tally: Counter[str]) -> None:
        if self._excess_bytes > 0:
            for ledger in ledgers:
                await self._check(ledger, survey)
            await self._reliever.relieve(survey, self._excess_bytes, ledgers, tally)

    async def _compact(self, survey: Survey, ledger: Ledger, tally: Counter[str]) -> None:
        bounds = self._bounds()
        # What was just evicted is not known to be, and merging it would bring its bytes back.
        for _ in range(0 if tally["evicted"] else _COMPACTIONS_PER_PASS):
            candidates = self._compactor.candidates(await self._not_gathering(ledger.live))
            planned = plan_rewrite(candidates) or (plan_compaction(candidates, bounds) if bounds else [])
            if not planned or self._context.stopping.is_set():
                break
            await self._check(ledger, survey)
            with self._context.stage("compact", len(planned)):
                tally["compacted"] += len(await self._compactor.compact(planned, ledger))
        await self._verdicts.look_again(ledger.live)

    async def _not_gathering(self, parts: list[PartInfo]) -> list[PartInfo]:
        """A part waits for all the tombstones of a request to erase, and is then rewritten once."""
        untouched = [part for part in parts if not part.removed_bytes]
        if len(untouched) < len(parts) and await self._views.run(is_gathering, self._context.clock.now()):
            return untouched
        return parts

    def _bounds(self) -> Bounds | None:
        return self._limits() if self._context.settings.compact_enabled else None

    def _limits(self) -> Bounds:
        settings, allowed = self._context.settings, self._reliever.allowed
        return Bounds(
            settings.compact_max_parts,
            settings.compact_max_bytes,
            self._context.rules().due_before,
            None if allowed is None else max(allowed // 16, 16 * 1024),
            self._reliever.pressed,
        )

    async def _delete(self, survey: Survey, shard: int, tally: Counter[str]) -> Pass:
        cutoff = self._context.clock.now() - self._grace
        due = [part for part in released(survey.parts_of(shard)) if (part.released_at or 0) <= cutoff]
        failed = 0
        # What the gate refused takes long to mend, and long to ask about.
        for batch in in_batches(
            [p for p in due if p.refusal in (None, RefusalReason.UNREADABLE) or self._verdicts.may_try(p)]
        ):
            outcome = await self._files.delete(
                nominate(batch, survey, self._stores, self._copies.replicas), survey
            )
            if outcome.deleted:
                await self._bus.lifecycle.publish(pb.PartsDeleted(parts=outcome.deleted), shard)
            tally.update(deleted=len(outcome.deleted), reclaimed_bytes=outcome.freed_bytes)
            if outcome.archive_error:
                raise outcome.archive_error
            await self._verdicts.report_damage(shard, outcome.refused_executions)
            for part in (part for part in batch if part.name in outcome.refused):
                await self._verdicts.record(part, outcome.refused[part.name])
            failed += len(outcome.refused)
        return Pass(failed)

    async def _clear_quarantine(self, survey: Survey) -> Pass:
        if survey.progress.last_decision and self._agreement.archive:
            await remove_erased_entries(
                self._agreement, self._views, self._hot, self._quarantine, survey.progress
            )
        return Pass()

    async def _sweep(self, survey: Survey, tally: Counter[str]) -> Pass:
        """A listing grows with the volume, so a large one is listed only once an interval."""
        now = self._context.clock.now()
        if len(survey.parts) > 1000 and abs(now - self._swept_at) < self.interval_seconds * SECOND:
            return Pass()
        swept = await sweep(self._files, self._hot, survey)
        self._swept_at, self._unannounced_bytes = now, swept.undecided_bytes
        self._gauges.swept.inc(swept.files)
        tally["swept"] += swept.files
        return Pass(wake_in_seconds=5 if swept.undecided_bytes else None)

    def _next_look(self, survey: Survey, tally: Counter[str]) -> float | None:
        if not self._current:
            return 1
        if not self._enabled or self._context.leases.standby:
            return None
        now = self._context.clock.now()
        times = [(part.released_at or 0) + self._grace for part in released(survey.parts)]
        # A file that is overdue though nothing was done is held back, and a moment will not change that.
        waits = [(at - now) / SECOND if at > now or tally.total() else 5 for at in times]
        waits += [(at - now) / SECOND for at in filter(None, [self._verdicts.next_retry(survey.parts)])]
        waits += [_PRESSED_INTERVAL_SECONDS] if self._reliever.pressed else []
        return min(waits, default=None)

    def _log(self, examined: int, tally: Counter[str], survey: Survey) -> None:
        kept = self._gauges.count_refusals(survey, self._context.rules())
        did = " ".join(f"{name}={tally[name]}" for name in _DID)
        refused = ",".join(f"{reason}:{count}" for reason, count in sorted(kept.items())) or "none"
        floors = ",".join(str(shard.floor) for shard in survey.shards)
        log.info("prune pass: examined=%d %s refused=%s floor=%s", examined, did, refused, floors)


def _live_size(survey: Survey) -> Json:
    live = [part for part in survey.parts if part.live]
    return {"parts": len(live), "bytes": sum(part.size_bytes for part in live)}


async def build(context: Context) -> Pruner:
    hot, views = await context.writer(context.hot_url), context.views()
    await refuse_unsafe_store(hot, "hot", context.bus.identity)
    await refuse_lost_replica(views, context.settings)
    agreement = await context.agreement()
    if agreement.archive:
        await refuse_wrong_store(agreement.archive, "archive", context.bus.identity)
    return Pruner(context, views, hot, await context.replica_readers(), agreement)


SERVICE = Service("pruner", port=8426, needs=("hot_url", "database_url"), build=build)
