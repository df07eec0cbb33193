"""The archiver copies each due execution to the archive, and verifies it."""

import asyncio
import logging
from collections import Counter
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import msgspec
from sqlalchemy import Connection

from ebbtide.bus.commands import Handler, Json, arguments, paged
from ebbtide.bus.pausing import refuse_if_paused
from ebbtide.domain.eligibility import choose_batch, is_parked, retry_delay
from ebbtide.domain.errors import EbbtideError
from ebbtide.domain.executions import ExecutionInfo
from ebbtide.domain.times import SECOND
from ebbtide.history.reader import HistoryReader
from ebbtide.lifecycle.convert import execution_archived, stamp
from ebbtide.lifecycle.v1 import facts_pb2 as pb
from ebbtide.log.evicted import refuse_lost_replica
from ebbtide.log.markers import check_store, claim_store, probe_store, refuse_unsafe_store, refuse_wrong_store
from ebbtide.parts.shelf import PartUnavailable, Shelf
from ebbtide.runtime import tracing
from ebbtide.runtime.activity import Stage
from ebbtide.runtime.budget import Budget
from ebbtide.runtime.context import Context
from ebbtide.runtime.service import Pass, Service, Worker, each_in_turn
from ebbtide.stores.base import Reader, Writer
from ebbtide.views import backlog as queries
from ebbtide.views.database import Views
from ebbtide.views.executions import find_executions
from ebbtide.views.log import CatchUp, read_progress
from ebbtide_archiver.abandoning import Abandoner
from ebbtide_archiver.auditing import TrailVerifier
from ebbtide_archiver.copying import SEGMENT_BYTES, Copied, Copy, NotArchivable
from ebbtide_archiver.drain import Drain
from ebbtide_archiver.retrying import retry_failed
from ebbtide_archiver.verifying import ArchiveVerifier

log = logging.getLogger(__name__)

OUTCOMES = (
    *("archived", "re_archived", "already_archived", "out_of_coverage", "archive_failed"),
    *("verified_durable", "verify_failed", "indexed", "index_failed"),
)
_FREE = ("already_archived", "out_of_coverage")
_IDS_IN_A_FACT = 500


@dataclass(frozen=True, slots=True)
class _Due:
    batch: list[ExecutionInfo]
    examined: int
    more: bool
    next_in: int | None


class _Request(msgspec.Struct):
    execution_id: str
    force: bool = False


class Archiver(Worker):
    wakes_on = (
        "lifecycle.PartSealed.*",
        "lifecycle.ArchiveDamaged.*",
        "lifecycle.PartSetAside.*",
        "lifecycle.ArchiveRequested.*",
    )
    pause_seconds = 0.25

    def __init__(
        self,
        context: Context,
        views: Views,
        shelf: Shelf,
        archive: Writer | None,
        readable: Reader | None,
        replicas: list[Reader],
    ) -> None:
        self._trail = TrailVerifier(context, views, readable, archive, replicas)
        self._verifier = ArchiveVerifier(context.bus, views, shelf, readable, self._heal if archive else None)
        self.interval_seconds = context.settings.archive_interval_secs
        self._context = context
        self._probed = False
        self._drain = Drain(context.clock)
        self._settings = context.settings
        self._lifecycle = context.bus.lifecycle
        self._views = views
        self._reader = HistoryReader(context.bus, views, shelf, archive)
        self._abandoner = Abandoner(context, views, self._reader)
        self._catch_up = CatchUp(self._views, context.bus)
        self._shelf = shelf
        self._archive = archive
        self._started_at = context.clock.now()
        self._memory = Budget(3 * SEGMENT_BYTES)
        self._reported: dict[str, int] = {}
        """The fact that reported on each execution, until the views have it."""
        metrics = context.metrics
        self._outcomes = metrics.counter(
            "archive_total", "Executions and objects, by outcome.", outcome=OUTCOMES
        )
        self._examined = metrics.gauge("archive_scan_examined", "Executions that the last pass looked at.")
        self._archivable = metrics.gauge("archive_scan_archivable", "Executions that are due.")
        self._failing = metrics.gauge("archive_failing_executions", "Executions whose last attempt failed.")

    def report(self) -> dict[str, Any]:
        return {
            "off": self._context.why_not_archiving,
            "retention_hours": self._settings.retention_hours,
            "drain": self._drain.report(),
        }

    def commands(self) -> dict[str, Handler]:
        return {
            "abandon": self._abandoner.on_command,
            "archive": self._archive_now,
            "retry-failed": partial(retry_failed, self._context, self._views),
            "verify-archive": paged(self._verifier.verify),
            "verify-audit": paged(self._trail.verify_entries),
            "verify-tombstones": paged(self._trail.verify_tombstones),
            "verify-archive-keys": paged(self._verifier.find_unreferenced),
        }

    async def _archive_now(self, request: Json) -> Json:
        asked = arguments(request, _Request)
        if self._archive is None:
            raise NotArchivable(f"archiving is off: {self._context.why_not_archiving}")
        await refuse_if_paused(self._context.bus, "archiver", force=asked.force)
        await self._catch_up.wait()
        known = await self._reader.describe(asked.execution_id)
        if not known.summary.endings:
            raise NotArchivable(
                "it is running, and nothing archives a running execution; see `ebbtide abandon`"
            )
        if known.info is None or known.unsealed_records:
            raise NotArchivable("some of its events are not sealed yet; run `ebbtide seal`")
        await self._open(self._archive)
        # As if damaged, every segment is read and compared with whatever the parts still hold.
        info = replace(known.info, started=True, damage="asked for" if known.info.segments else None)
        with _span(info):
            copied = await Copy(
                info, self._shelf, self._archive, self._settings.archive_compression, self._count
            ).run(self._now())
            await self._report(info, copied)
        self._count(copied.outcome)
        return {"outcome": copied.outcome, "records": copied.manifest.record_count if copied.manifest else 0}

    async def _heal(self, info: ExecutionInfo) -> None:
        if self._archive is not None:
            copy = Copy(info, self._shelf, self._archive, self._settings.archive_compression, self._count)
            await self._report(info, await copy.run(self._now()))

    async def run_pass(self) -> Pass:
        current = await self._catch_up.wait()
        return await each_in_turn([self._abandoner.abandon_silent, partial(self._archive_due, current)])

    async def _archive_due(self, current: bool) -> Pass:
        backlog = await self._views.run(queries.count_backlog, self._context.rules().due_before)
        self._archivable.set(backlog.due)
        self._failing.set(backlog.failing)
        if self._archive is None:
            return Pass(wake_in_seconds=None if current else 1)
        tally: Counter[str] = Counter()
        room, examined = self._settings.archive_max_per_pass, 0
        while True:
            due = await self._views.run(self._find_due, room)
            examined += due.examined
            self._drain.note_backlog(bool(due.batch))
            with self._context.stage("archive" if due.batch else "look", len(due.batch)) as stage:
                done = await self._archive_all(self._archive, due.batch, stage)
            tally += done
            room -= done.total() - sum(done[outcome] for outcome in _FREE)
            if room <= 0 or not due.more or self._context.stopping.is_set():
                break
        self._examined.set(examined)
        log.info(
            "archive pass: examined=%d archived=%d re_archived=%d already_archived=%d out_of_coverage=%d "
            "failed=%d within_window=%d",
            *(examined, *(tally[outcome] for outcome in OUTCOMES[:5]), backlog.waiting),
        )
        progressed = tally.total() > tally["archive_failed"]
        # After any work, one more look brings the gauges up to date, and sees when retries fall due.
        soon = 0.5 if tally or not current else None
        return Pass(tally["archive_failed"], due.more and (progressed or self._context.once), soon) | Pass(
            wake_in_seconds=None if due.next_in is None else max(due.next_in / SECOND, 0.5)
        )

    def _find_due(self, connection: Connection, bound: int) -> _Due:
        position = read_progress(connection, self._context.bus.identity).position
        self._reported = {key: sequence for key, sequence in self._reported.items() if sequence > position}
        now, due_before = self._context.clock.now(), self._context.rules().due_before
        limit = bound + len(self._reported) + 1
        retry_by = self._started_at if self._context.once else now
        fresh, retries = (
            [execution_id for execution_id in ids if execution_id not in self._reported]
            for ids in (
                queries.due_ids(connection, due_before, limit),
                queries.retry_ids(connection, retry_by, self._started_at, limit),
            )
        )
        chosen = choose_batch(fresh, retries, bound)
        found = find_executions(connection, chosen)
        more = len(fresh) + len(retries) > len(chosen)
        return _Due(
            [found[key] for key in chosen], len(chosen), more, queries.next_due(connection, due_before, now)
        )

    async def _archive_all(self, archive: Writer, batch: list[ExecutionInfo], stage: Stage) -> Counter[str]:
        tally: Counter[str] = Counter()
        if not batch:
            return tally
        await self._open(archive)
        for start in range(0, len(batch), _IDS_IN_A_FACT):
            ids = [info.execution_id for info in batch[start : start + _IDS_IN_A_FACT]]
            await self._lifecycle.publish(
                pb.ArchiveStarted(execution_ids=ids, started_at=stamp(self._now())), 0
            )
        # In the order of the log, neighbours share frames.
        waiting = iter(sorted(batch, key=lambda info: info.extents[0].min_sequence if info.extents else 0))

        async def work() -> None:
            for info in waiting:
                if self._context.stopping.is_set():
                    return
                with _span(info):
                    outcome = await self._archive_one(archive, info)
                tally[outcome] += 1
                stage.done += 1
                if outcome != "archive_failed":
                    self._drain.add(
                        sum(e.raw_bytes for e in info.extents if e.max_sequence > info.archived_through)
                    )
                self._count(outcome)

        workers = min(self._settings.archive_concurrency, len(batch))
        for failure in await asyncio.gather(*(work() for _ in range(workers)), return_exceptions=True):
            if failure is not None:
                raise failure
        return tally

    async def _open(self, archive: Writer) -> None:
        """An archive that is out of reach halts the pass, and is not held against any execution."""
        identity = self._context.bus.identity
        try:
            if await self._views.look_up(self._anything_archived):
                # Without its marker this is not the archive, but perhaps the empty folder below a mount.
                await check_store(archive, "archive", identity)
            elif self._settings.archive_url:
                await self._context.make_root(self._settings.archive_url)
                await claim_store(archive, "archive", identity, self._context.random)
            # It may have been out of reach at the start.
            self._probed = self._probed or await probe_store(archive, "archive")
        except EbbtideError:
            self._count("archive_failed")
            raise

    def _anything_archived(self, connection: Connection) -> bool:
        return read_progress(connection, self._context.bus.identity).archived > 0

    async def _archive_one(self, archive: Writer, info: ExecutionInfo, *, fresh: bool = False) -> str:
        copy = Copy(info, self._shelf, archive, self._settings.archive_compression, self._count)
        held = SEGMENT_BYTES if info.segments and info.segments[0].size_bytes > 65536 else 0
        try:
            async with self._memory.taking(min(held + sum(e.raw_bytes for e in info.extents), SEGMENT_BYTES)):
                copied = await copy.run(self._now())
        except EbbtideError as error:
            if isinstance(error, PartUnavailable) and not fresh:
                now_known = (await self._views.run(find_executions, [info.execution_id])).get(
                    info.execution_id
                )
                if now_known and now_known.extents != info.extents:
                    return await self._archive_one(archive, now_known, fresh=True)
            await self._report_failure(info, copy, error)
            return "archive_failed"
        except Exception as error:
            # Unreported, it would stay first in line and end every pass.
            log.exception("execution %r met an unforeseen error", info.execution_id)
            await self._report_failure(info, copy, EbbtideError(repr(error)))
            return "archive_failed"
        await self._report(info, copied)
        return copied.outcome

    async def _report(self, info: ExecutionInfo, copied: Copied) -> None:
        self._context.metrics.records_read.inc(copied.manifest.record_count if copied.manifest else 0)
        self._context.metrics.records_written.inc(copied.records_written)
        fact = (
            execution_archived(copied.manifest, copied.summary)
            if copied.manifest and copied.summary
            else pb.ArchiveSkipped(execution_id=info.execution_id, through=info.last_sequence)
        )
        self._reported[info.execution_id] = await self._lifecycle.publish(fact, info.shard)

    async def _report_failure(self, info: ExecutionInfo, copy: Copy, error: EbbtideError) -> None:
        if copy.stage in ("verify", "index"):
            self._count(f"{copy.stage}_failed")
        tracing.mark_failed(error.code)
        now, attempt = self._now(), info.failures + 1
        log.warning(
            "execution %r failed at %s, attempt %d: %s", info.execution_id, copy.stage, attempt, error
        )
        fact = pb.ArchiveFailed(
            execution_id=info.execution_id,
            stage=copy.stage,
            error=f"{error.code}: {error}"[:2000],
            key=copy.key,
            attempt=attempt,
            parked=is_parked(attempt, self._settings.archive_interval_secs),
            failed_at=stamp(now),
            retry_at=stamp(now + retry_delay(attempt, self._settings.archive_interval_secs)),
        )
        self._reported[info.execution_id] = await self._lifecycle.publish(fact, info.shard)

    def _count(self, outcome: str) -> None:
        self._outcomes.labels(outcome).inc()

    def _now(self) -> int:
        return self._context.clock.now()


def _span(info: ExecutionInfo) -> AbstractContextManager[None]:
    parts = (tracing.of_part(extent.part.name) for extent in info.extents)
    return tracing.span("archive", links=parts, execution_id=info.execution_id)


async def build(context: Context) -> Archiver:
    context.policy.read()
    hot = await context.reader(context.hot_url)
    await refuse_wrong_store(hot, "hot", context.bus.identity)
    archive = None
    if context.archiving and context.settings.archive_url:
        archive = await context.writer(context.settings.archive_url)
        await refuse_unsafe_store(archive, "archive", context.bus.identity)
    else:
        log.info("archiving is off: %s", context.why_not_archiving)
    url = context.settings.archive_url
    readable = archive or (await context.reader(url) if url else None)
    views = context.views()
    await refuse_lost_replica(views, context.settings)
    replicas = await context.replica_readers()
    return Archiver(context, views, Shelf(hot, replicas), archive, readable, replicas)


SERVICE = Service("archiver", port=8425, needs=("hot_url", "database_url"), build=build)
