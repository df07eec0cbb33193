"""One execution's turn in the per-execution layout."""

import logging
from contextlib import AbstractContextManager

from ebbtide.archive.object_copy import SEGMENT_BYTES, Copied, Copy
from ebbtide.bus.followers import Followers
from ebbtide.deletion import overwrites
from ebbtide.domain.archive_outcomes import ArchiveOutcome
from ebbtide.domain.errors import EbbtideError
from ebbtide.domain.executions import ExecutionInfo
from ebbtide.history.agreement import Agreement, check_writable
from ebbtide.lifecycle.convert import execution_archived
from ebbtide.markers.marker import check_store, claim_store, probe_store
from ebbtide.parts.shelf import PartUnavailable
from ebbtide.runtime.context import Context
from ebbtide.stores.base import Writer
from ebbtide.stores.budget import Budget
from ebbtide.telemetry import tracing
from ebbtide.telemetry.followers import of_executions
from ebbtide.views.database import Views
from ebbtide.views.log import read_progress
from ebbtide_archiver.hot_records import HotRecords
from ebbtide_archiver.reports import Reports

log = logging.getLogger(__name__)


class Copier:
    """Copies executions to the per-execution layout."""

    def __init__(
        self,
        context: Context,
        views: Views,
        hot: HotRecords,
        archive: Writer,
        agreement: Agreement,
        reports: Reports,
    ) -> None:
        self._context = context
        self._settings = context.settings
        self._views = views
        self._hot = hot
        self._archive = archive
        self._agreement = agreement
        self._reports = reports
        self._count = reports.count
        self._probed = False
        self._followers = Followers(context.bus)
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
            self._reports.archive_position = await self._agreement.note_archive(archive)
        except EbbtideError:
            self._count(ArchiveOutcome.ARCHIVE_FAILED)
            raise

    async def copy_now(self, info: ExecutionInfo) -> Copied:
        """For an operator, to whom a failure is raised."""
        await self.open()
        with await self._span(info):
            copied = await self._copy_of(info).run(self._context.clock.now())
            await self._report(info, copied)
        return copied

    async def attempt(self, info: ExecutionInfo) -> str:
        """Return the outcome. A failure is announced, to be tried again."""
        with await self._span(info):
            outcome = await self._attempt(info)
        self._count(outcome)
        return outcome

    def _copy_of(self, info: ExecutionInfo) -> Copy:
        return Copy(
            info,
            self._hot.of(info),
            overwrites,
            self._archive,
            self._settings.archive_compression,
            self._count,
        )

    async def _attempt(self, info: ExecutionInfo, *, fresh: bool = False) -> str:
        copy = self._copy_of(info)
        held = SEGMENT_BYTES if info.segments and info.segments[0].size_bytes > 65536 else 0
        try:
            async with self._memory.taking(min(held + sum(e.raw_bytes for e in info.extents), SEGMENT_BYTES)):
                copied = await copy.run(self._context.clock.now())
        except EbbtideError as error:
            if isinstance(error, PartUnavailable) and not fresh and (moved := await self._hot.moved(info)):
                return await self._attempt(moved, fresh=True)
            await self._reports.failed(info, copy.stage, copy.key, error)
            return ArchiveOutcome.ARCHIVE_FAILED
        except Exception as error:
            # Unreported, it would stay first in line and end every pass.
            log.exception("execution %r met an unforeseen error", info.execution_id)
            await self._reports.failed(info, copy.stage, copy.key, EbbtideError(repr(error)))
            return ArchiveOutcome.ARCHIVE_FAILED
        await self._report(info, copied)
        return copied.outcome

    async def _report(self, info: ExecutionInfo, copied: Copied) -> None:
        fact = (
            execution_archived(copied.manifest, copied.summary)
            if copied.manifest and copied.summary
            else None
        )
        await self._reports.archived(info, fact, copied.records_written)

    async def _span(self, info: ExecutionInfo) -> AbstractContextManager[None]:
        parts = [extent.part.name for extent in info.extents]
        followers = of_executions(await self._followers.of(parts), [info.execution_id])
        links = map(tracing.of_part, parts)
        return tracing.span("archive", links=links, followers=followers, execution_id=info.execution_id)
