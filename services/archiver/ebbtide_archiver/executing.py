"""One execution's turn: the copy, and the fact that says how it went."""

import logging
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from dataclasses import replace

from ebbtide.domain.eligibility import is_parked, retry_delay
from ebbtide.domain.errors import EbbtideError
from ebbtide.domain.executions import ExecutionInfo, ExtentInfo
from ebbtide.history.agreement import Agreement, check_writable
from ebbtide.lifecycle.convert import execution_archived, stamp
from ebbtide.lifecycle.v1 import facts_pb2 as pb
from ebbtide.markers.marker import check_store, claim_store, probe_store
from ebbtide.parts.format import PartDamaged
from ebbtide.parts.shelf import PartUnavailable, Shelf
from ebbtide.runtime.context import Context
from ebbtide.stores.base import Writer
from ebbtide.stores.budget import Budget
from ebbtide.telemetry import tracing
from ebbtide.views.database import Views
from ebbtide.views.executions import find_executions
from ebbtide.views.log import read_progress
from ebbtide.views.parts import retired_overlapping
from ebbtide_archiver.claims import Claims
from ebbtide_archiver.copying import SEGMENT_BYTES, Copied, Copy

log = logging.getLogger(__name__)


class Copier:
    def __init__(
        self,
        context: Context,
        views: Views,
        shelf: Shelf,
        archive: Writer,
        agreement: Agreement,
        claims: Claims,
        count: Callable[[str], None],
    ) -> None:
        self._context = context
        self._settings = context.settings
        self._views = views
        self._shelf = shelf
        self._archive = archive
        self._agreement = agreement
        self._position = 0
        self._claims = claims
        self._count = count
        self._probed = False
        self._memory = Budget(3 * SEGMENT_BYTES)

    async def open(self) -> None:
        """An archive that is out of reach halts the pass, and is not held against any execution."""
        identity, archive = self._context.bus.identity, self._archive
        check_writable(self._context.bus)
        try:
            if (await self._views.run(read_progress, identity)).archived:
                # Without its marker this is not the archive, but perhaps the empty folder below a mount.
                await check_store(archive, "archive", identity)
            elif self._settings.archive_url:
                await self._context.make_root(self._settings.archive_url)
                await claim_store(archive, "archive", identity, self._context.random)
            # It may have been out of reach at the start.
            self._probed = self._probed or await probe_store(archive, "archive")
            self._position = await self._agreement.note_archive(archive)
        except EbbtideError:
            self._count("archive_failed")
            raise

    async def copy_now(self, info: ExecutionInfo) -> Copied:
        """For an operator, to whom a failure is raised."""
        await self.open()
        with _span(info):
            copied = await (await self._copy_of(info)).run(self._context.clock.now())
            await self._report(info, copied)
        return copied

    async def attempt(self, info: ExecutionInfo) -> str:
        """Return the outcome. A failure is announced, to be tried again."""
        with _span(info):
            outcome = await self._attempt(info)
        self._count(outcome)
        return outcome

    async def _every_source(self, info: ExecutionInfo) -> list[ExtentInfo]:
        """Pruned records may still be in a file that waits out its grace, or in a replica's copy."""
        sources = list(info.extents)
        first = info.segments[0].min_sequence
        for part in await self._views.run(retired_overlapping, info.shard, first, info.archived_through):
            with suppress(PartUnavailable, PartDamaged):
                chunks = await self._shelf.chunks(part.ref, info.execution_id)
                sources.append(ExtentInfo(part.ref, chunks[0].min_sequence, chunks[-1].max_sequence, 0, 0))
        return sources

    async def _copy_of(self, info: ExecutionInfo) -> Copy:
        if info.damage and info.segments:
            info = replace(info, extents=await self._every_source(info))
        return Copy(info, self._shelf, self._archive, self._settings.archive_compression, self._count)

    async def _attempt(self, info: ExecutionInfo, *, fresh: bool = False) -> str:
        copy = await self._copy_of(info)
        held = SEGMENT_BYTES if info.segments and info.segments[0].size_bytes > 65536 else 0
        try:
            async with self._memory.taking(min(held + sum(e.raw_bytes for e in info.extents), SEGMENT_BYTES)):
                copied = await copy.run(self._context.clock.now())
        except EbbtideError as error:
            if isinstance(error, PartUnavailable) and not fresh:
                now_known = (await self._views.run(find_executions, [info.execution_id])).get(
                    info.execution_id
                )
                if now_known and now_known.extents != info.extents:
                    return await self._attempt(now_known, fresh=True)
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
        if isinstance(fact, pb.ExecutionArchived):
            fact.archive_position = self._position
        self._claims.reported(info.execution_id, await self._context.bus.lifecycle.publish(fact, info.shard))

    async def _report_failure(self, info: ExecutionInfo, copy: Copy, error: EbbtideError) -> None:
        if copy.stage in ("verify", "index"):
            self._count(f"{copy.stage}_failed")
        tracing.mark_failed(error.code)
        now, attempt = self._context.clock.now(), info.failures + 1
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
        self._claims.reported(info.execution_id, await self._context.bus.lifecycle.publish(fact, info.shard))


def _span(info: ExecutionInfo) -> AbstractContextManager[None]:
    parts = (tracing.of_part(extent.part.name) for extent in info.extents)
    return tracing.span("archive", links=parts, execution_id=info.execution_id)
