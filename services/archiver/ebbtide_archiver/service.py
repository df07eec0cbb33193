"""The archiver copies each due execution to the archive, and verifies it."""

import logging
from collections import Counter
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import msgspec

from ebbtide.archive.object_copy import NotArchivable
from ebbtide.bus.commands import Handler, Json, arguments, paged
from ebbtide.bus.pauses import refuse_if_paused
from ebbtide.bus.stream import Fenced
from ebbtide.domain.archive_outcomes import ArchiveOutcome
from ebbtide.domain.executions import ExecutionInfo
from ebbtide.domain.findings import Check, Page
from ebbtide.domain.packs import CUT_EXECUTIONS
from ebbtide.domain.times import SECOND
from ebbtide.history.agreement import Agreement
from ebbtide.history.reader import HistoryReader
from ebbtide.markers.marker import Unmarked, refuse_unsafe_store, refuse_wrong_store
from ebbtide.parts.shelf import Shelf
from ebbtide.runtime.context import Context
from ebbtide.runtime.service import Pass, Service, Worker, each_in_turn
from ebbtide.stores.base import Reader, StoreError, Writer
from ebbtide.telemetry.activity import Stage
from ebbtide.views.backlog import Backlog, count_backlog
from ebbtide.views.database import Views
from ebbtide.views.evicted import refuse_lost_replica
from ebbtide.views.log import CatchUp, read_progress
from ebbtide_archiver.abandoner import Abandoner
from ebbtide_archiver.archive_verifier import ArchiveVerifier
from ebbtide_archiver.claims import Claims, Due
from ebbtide_archiver.copier import Copier
from ebbtide_archiver.crew import Crew
from ebbtide_archiver.drain import Drain
from ebbtide_archiver.hot_records import HotRecords
from ebbtide_archiver.packing import Packing
from ebbtide_archiver.reports import Reports
from ebbtide_archiver.retry_failed import retry_failed
from ebbtide_archiver.trail_verifier import TrailVerifier

log = logging.getLogger(__name__)

_FREE = (ArchiveOutcome.ALREADY_ARCHIVED, ArchiveOutcome.OUT_OF_COVERAGE)
_COUNT_EVERY = 5 * SECOND


class _Request(msgspec.Struct):
    """An operator's request to archive one execution now."""

    execution_id: str
    force: bool = False


class Archiver(Worker):
    """The archiver service."""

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
        agreement: Agreement,
    ) -> None:
        self.interval_seconds = context.settings.archive_interval_secs
        # With archiving off it must not keep alive the claims that it made before a restart.
        self.lease_count = 0 if archive else None
        self._context = context
        self._settings = context.settings
        self._views = views
        self._agreement = agreement
        self._claims = Claims(context, views)
        self._crew = Crew(context.settings.archive_concurrency)
        context.resources.push_async_callback(self._crew.abandon)
        hot, reports = HotRecords(views, shelf), Reports(context, self._claims, self._count)
        self._copier = Copier(context, views, hot, archive, agreement, reports) if archive else None
        self._packing = Packing(context, views, hot, agreement.histories, archive, self._copier, reports)
        self._trail = TrailVerifier(context, views, readable, archive, replicas)
        heal = self._copier.copy_now if self._copier else None
        self._verifier = ArchiveVerifier(context.bus, views, shelf, readable, heal)
        self._drain = Drain(context.clock)
        self._reader = HistoryReader(context.bus, views, shelf, archive)
        self._abandoner = Abandoner(context, views, self._reader)
        self._catch_up = CatchUp(self._views, context.bus)
        self._backlog, self._counted_at = Backlog(0, 0, 0), 0
        self._population = 0
        metrics = context.metrics
        self._outcomes = metrics.counter(
            "archive_total", "Executions and objects, by outcome.", outcome=ArchiveOutcome
        )
        self._examined = metrics.gauge("archive_scan_examined", "Executions that are not fully archived.")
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
            "verify-archive": paged(self._verify_archive),
            "verify-packs": paged(self._packing.verify),
            "repack": self._packing.repack,
            "verify-audit": paged(self._trail.verify_entries),
            "verify-tombstones": paged(self._trail.verify_tombstones),
            "verify-archive-keys": paged(self._verifier.find_unreferenced),
        }

    async def _verify_archive(self, check: Check) -> Page:
        with suppress(Unmarked, StoreError):  # The verifier reports these as its own findings.
            await self._agreement.check_archive()
        return await self._verifier.verify(check)

    async def _archive_now(self, request: Json) -> Json:
        asked = arguments(request, _Request)
        if self._copier is None:
            raise NotArchivable(f"archiving is off: {self._context.why_not_archiving}")
        await refuse_if_paused(self._context.bus, "archiver", force=asked.force)
        await self._catch_up.wait()
        known = await self._reader.describe(asked.execution_id)
        if not known.summary.ending:
            raise NotArchivable(
                "it is running, and nothing archives a running execution; see `ebbtide abandon`"
            )
        if known.info is None or known.unsealed_records:
            raise NotArchivable("some of its events are not sealed yet; run `ebbtide seal`")
        # As if damaged, every segment is read and compared with whatever the parts still hold.
        info = replace(known.info, started=True, damage="asked for" if known.info.is_archived else None)
        if await self._packing.takes(info):
            packer = await self._packing.pack_now([info])
            for error in packer.errors.values():
                raise error
            return {"outcome": next(iter(packer.outcomes)), "records": sum(packer.record_counts.values())}
        copied = await self._copier.copy_now(info)
        self._count(copied.outcome)
        return {"outcome": copied.outcome, "records": copied.manifest.record_count if copied.manifest else 0}

    async def run_pass(self) -> Pass:
        await self._agreement.at_start()
        # In the middle of a backlog there is work enough, whatever the views have yet to hear.
        current = bool(self._crew.in_hand) or await self._catch_up.wait()
        return await each_in_turn([self._abandoner.abandon_silent, partial(self._archive_due, current)])

    async def finish_in_hand(self) -> None:
        await self._crew.finish()

    async def _archive_due(self, current: bool) -> Pass:
        await self._count_backlog()
        if self._copier is None:
            return Pass(wake_in_seconds=None if current else 1)
        tally: Counter[str] = Counter()
        room, taken = CUT_EXECUTIONS if self._packing.is_chosen else self._settings.archive_max_per_pass, 0
        while True:
            due = await self._claim(self._copier, room)
            taken += len(due.batch)
            self._drain.note_backlog(bool(due.batch))
            with self._context.stage("archive" if due.batch else "look", len(due.batch)) as stage:
                done = await self._archive_all(self._copier, due, stage)
            tally += done
            room -= len(due.batch) - sum(done[outcome] for outcome in _FREE)
            if (
                room <= 0
                or self._packing.is_chosen
                or not (due.more and due.batch)
                or self._context.stopping.is_set()
            ):
                break
        log.info(
            "archive pass: examined=%d taken=%d archived=%d re_archived=%d already_archived=%d "
            "out_of_coverage=%d failed=%d within_window=%d",
            *(
                self._population,
                taken,
                *(tally[outcome] for outcome in list(ArchiveOutcome)[:5]),
                self._backlog.waiting,
            ),
        )
        progressed = tally.total() > tally[ArchiveOutcome.ARCHIVE_FAILED]
        # After any work, one more look brings the gauges up to date, and sees when retries fall due.
        soon = 0.5 if tally or due.more or not current else None
        return Pass(
            tally[ArchiveOutcome.ARCHIVE_FAILED], due.more and (progressed or self._context.once), soon
        ) | Pass(wake_in_seconds=None if due.next_in is None else max(due.next_in / SECOND, 0.5))

    async def _count_backlog(self) -> None:
        """Counting takes as long as the backlog is, so it is not done for every pass of a drain."""
        now = self._context.clock.now()
        if not self._crew.in_hand or abs(now - self._counted_at) > _COUNT_EVERY:
            self._backlog = await self._views.run(count_backlog, self._context.rules().due_before)
            self._counted_at = now
            self._archivable.set(self._backlog.due)
            self._failing.set(self._backlog.failing)
            running = (await self._views.run(read_progress, self._context.bus.identity)).running
            self._population = running + self._backlog.waiting + self._backlog.due + self._backlog.failing
            self._examined.set(self._population)

    async def _claim(self, copier: Copier, bound: int) -> Due:
        opened = False
        while True:
            try:
                due = await self._claims.find(bound, self._crew.in_hand)
                if due.batch and not opened:
                    await copier.open()
                    opened = True
                await self._claims.take(due)
                return due
            except Fenced:
                if self._context.stopping.is_set() or not await self._catch_up.wait():
                    return Due([], more=True, next_in=None)

    async def _archive_all(self, copier: Copier, due: Due, stage: Stage) -> Counter[str]:
        async def archive(info: ExecutionInfo) -> str | None:
            if self._context.stopping.is_set():
                return None
            outcome = await copier.attempt(info)
            stage.done += 1
            if outcome != "archive_failed":
                self._drain.add(_unarchived_bytes(info), info.summary.workflow if info.summary else None)
            return outcome

        to_pack = {info.execution_id: info for info in due.batch if await self._packing.takes(info)}
        packed: Counter[str] = Counter()
        if to_pack:
            packer = await self._packing.pack(list(to_pack.values()))
            packed, stage.done = packer.outcomes, len(to_pack)
            for info in (info for key, info in to_pack.items() if key not in packer.errors):
                self._drain.add(_unarchived_bytes(info), info.summary.workflow if info.summary else None)
        rest = (info for info in due.batch if info.execution_id not in to_pack)
        # In the order of the log, neighbours share frames.
        for info in sorted(rest, key=lambda info: info.extents[0].min_sequence if info.extents else 0):
            await self._crew.start(info.execution_id, partial(archive, info))
        done = packed + self._crew.take_outcomes()
        # When the next batch follows at once, it is chosen while the last of this one are still on their way.
        if (
            not (due.more and due.batch and done.total() > done["archive_failed"])
            or self._context.stopping.is_set()
        ):
            await self._crew.finish()
        return done + self._crew.take_outcomes()

    def _count(self, outcome: str) -> None:
        self._outcomes.labels(outcome).inc()


def _unarchived_bytes(info: ExecutionInfo) -> int:
    return sum(extent.raw_bytes for extent in info.extents if extent.max_sequence > info.archived_through)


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
    return Archiver(
        context, views, Shelf(hot, replicas), archive, readable, replicas, await context.agreement()
    )


SERVICE = Service("archiver", port=8425, needs=("hot_url", "database_url"), build=build)
