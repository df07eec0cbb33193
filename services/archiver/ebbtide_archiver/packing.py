"""All that the archiver does with packs. pyarrow is loaded only when one is to be written."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import msgspec

from ebbtide.archive.interface import Archive, is_as_announced
from ebbtide.archive.object_copy import NotArchivable
from ebbtide.bus.commands import Json, arguments
from ebbtide.bus.pauses import refuse_if_paused
from ebbtide.domain.errors import UsageError
from ebbtide.domain.executions import ExecutionInfo
from ebbtide.domain.findings import Check, Page
from ebbtide.domain.manifest import Manifest
from ebbtide.runtime.context import Context
from ebbtide.stores.base import Writer
from ebbtide.views.database import Views
from ebbtide.views.log import CatchUp
from ebbtide_archiver.copier import Copier
from ebbtide_archiver.hot_records import HotRecords
from ebbtide_archiver.pack_verifier import PackVerifier
from ebbtide_archiver.reports import Reports

if TYPE_CHECKING:
    from ebbtide_archiver.packer import Packer


class Packing:
    """Packs, repacks and verifies. With archiving off, it has no `store` and no `copier`."""

    def __init__(
        self,
        context: Context,
        views: Views,
        hot: HotRecords,
        archive: Archive | None,
        store: Writer | None,
        copier: Copier | None,
        reports: Reports,
    ) -> None:
        self._context = context
        self._views = views
        self._hot = hot
        self._archive = archive
        self._store = store
        self._copier = copier
        self._reports = reports
        self.is_chosen = context.settings.archive_layout == "packed"

    async def takes(self, info: ExecutionInfo) -> bool:
        """What has begun in packs goes on there. Damaged objects are healed where they lie."""
        if info.packed_records is not None or (self.is_chosen and not (info.damage and info.segments)):
            return True
        archive = self._archive
        if archive and info.segments and (info.damage or info.failures):
            # An archiver that slept may have announced objects that a repack has since replaced.
            wanted = {info.execution_id: info.archived_through}
            packed = (await archive.look_up(wanted, packs_only=True))[info.execution_id]
            return isinstance(packed, Manifest) and is_as_announced(packed, info)
        # Beside packs, an expiry may have left no manifest for the other layout to build on.
        return bool(info.removed_through and not info.segments and archive and await archive.has_packs())

    async def pack(self, batch: Sequence[ExecutionInfo]) -> "Packer":
        """For a pass, which has opened the archive."""
        from ebbtide_archiver.packer import Packer

        archive, store, _ = self._writable()
        packer = Packer(self._context, self._hot, archive, store, self._reports)
        await packer.pack(batch)
        return packer

    async def pack_now(self, batch: Sequence[ExecutionInfo]) -> "Packer":
        _, _, copier = self._writable()
        await copier.open()
        return await self.pack(batch)

    async def verify(self, check: Check) -> Page:
        if self._archive is None:
            return Page()
        repair = (self.pack_now, self._replace) if self._store else None
        return await PackVerifier(self._context, self._views, self._archive, repair).verify(check)

    async def repack(self, request: Json) -> Json:
        from ebbtide_archiver.repacker import Repacker, RepackRequest

        asked, (archive, store, copier) = arguments(request, RepackRequest), self._writable()
        if not asked.dry_run:
            if not self.is_chosen:
                raise UsageError("set EBBTIDE_ARCHIVE_LAYOUT=packed on the archiver first")
            await refuse_if_paused(self._context.bus, "archiver")
            await copier.open()
        await CatchUp(self._views, self._context.bus).wait()
        page = await Repacker(self._context, self._views, archive, store, self._reports).run(asked)
        return dict(msgspec.to_builtins(page))

    async def _replace(self, name: str) -> None:
        from ebbtide.archive.pack_rewrite import write_successor

        archive, store, copier = self._writable()
        await copier.open()
        await write_successor(archive.afresh(), store, [name], self._context.random)

    def _writable(self) -> tuple[Archive, Writer, Copier]:
        if self._archive is None or self._store is None or self._copier is None:
            raise NotArchivable(f"archiving is off: {self._context.why_not_archiving}")
        return self._archive, self._store, self._copier
