"""The first half of `ebbtide repack`: copying the per-execution layout into packs, a page at a time."""

import asyncio
from contextlib import suppress
from functools import partial

import msgspec
from msgspec.structs import replace

from ebbtide.archive.interface import Archive, weight_of
from ebbtide.archive.lookup import Answer
from ebbtide.archive.pack_rewrite import erased_meanwhile
from ebbtide.archive.packs.builder import PackBuilder
from ebbtide.archive.packs.catalogue import UNREAD, Unread
from ebbtide.archive.packs.manifests import place_of, rows_standing_for
from ebbtide.domain.chunks import Chunk, in_memory
from ebbtide.domain.executions import ExecutionInfo
from ebbtide.domain.manifest import SCHEMA_VERSION, Manifest
from ebbtide.domain.records import unpack
from ebbtide.domain.repack import RepackPage
from ebbtide.domain.summary import Summary, combine
from ebbtide.lifecycle.convert import execution_archived
from ebbtide.markers.marker import mark_packed
from ebbtide.runtime.context import Context
from ebbtide.stores.base import InColdStorage, Writer
from ebbtide.views.database import Views
from ebbtide.views.executions import find_executions
from ebbtide.views.log import read_progress
from ebbtide_archiver.packer import side_by_side
from ebbtide_archiver.reports import Reports

PAGE_EXECUTIONS = 5000
_AT_ONCE = 64
_SMALL_BYTES = 256 * 1024


class RepackRequest(msgspec.Struct):
    """One page of a repack."""

    after: str = ""
    dry_run: bool = False


class Repacker:
    """Copies one page. What it writes of an execution that is removed meanwhile is hidden, and swept."""

    def __init__(
        self, context: Context, views: Views, archive: Archive, store: Writer, reports: Reports
    ) -> None:
        self._context = context
        self._views = views
        self._archive = archive.afresh()
        self._store = store
        self._reports = reports
        self._builder = PackBuilder()
        self._finished: list[tuple[ExecutionInfo, Manifest, Summary]] = []
        self._stored_bytes: dict[str, int] = {}
        self._sound: dict[str, bool] = {}

    async def run(self, asked: RepackRequest) -> RepackPage:
        listed = await self._archive.manifest_objects(asked.after, PAGE_EXECUTIONS)
        manifests = [manifest for manifest in listed.sound if manifest.segments]
        total = (await self._views.run(read_progress, self._context.bus.identity)).archived
        page = RepackPage(examined=len(manifests), total=total, next=listed.next)
        infos = await self._views.run(find_executions, [*listed.unread, *(m.execution_id for m in manifests)])
        for key, error in listed.unread.items():
            # Beside a packed or removed execution, objects without a manifest are what a crash left.
            if (known := infos.get(key)) is None or known.segments:
                page.leave(_why_left(error))
        packed = await self._archive.look_up(
            {m.execution_id: m.covered_through for m in manifests}, packs_only=True
        )
        chosen: list[tuple[ExecutionInfo, Manifest]] = []
        for manifest in sorted(manifests, key=lambda manifest: manifest.execution_id):
            info, held = infos.get(manifest.execution_id), packed[manifest.execution_id]
            if info is None or manifest.schema_version != SCHEMA_VERSION:
                page.leave("that this log did not archive")
            elif manifest.tombstone or info.removed_through:
                page.leave("that are being removed, or follow an expiry")
            else:
                page.count(manifest)
                if not (asked.dry_run or await self._is_moved(info, manifest, held)):
                    chosen.append((info, manifest))
        if chosen:
            await mark_packed(self._store, self._context.bus.identity)
            for start in range(0, len(chosen), _AT_ONCE):
                some = chosen[start : start + _AT_ONCE]
                fetched = await asyncio.gather(*(self._fetched(manifest) for _, manifest in some))
                for (info, manifest), chunks in zip(some, fetched, strict=True):
                    try:
                        await self._add(info, manifest, chunks)
                    except UNREAD as error:
                        page.count(manifest, -1)
                        page.leave(_why_left(error))
            await self._cut()
        return page

    async def _is_moved(self, info: ExecutionInfo, manifest: Manifest, held: Answer) -> bool:
        """An earlier run's pack may have gone bad, and the objects are then the only good copy."""
        if info.packed_records is None or not isinstance(held, Manifest):
            return False
        names = {place_of(each)[0] for each in held.segments if each.min_sequence <= manifest.max_sequence}
        for name in names - self._sound.keys():
            self._sound[name] = False
            with suppress(*UNREAD):
                await self._archive.packs.check_whole(name)
                self._sound[name] = True
        return held.covered_through >= manifest.covered_through and all(map(self._sound.get, names))

    async def _fetched(self, manifest: Manifest) -> list[Chunk]:
        chunks = self._archive.read(manifest)
        with suppress(*UNREAD):
            if weight_of(manifest.segments)[0] <= _SMALL_BYTES:
                return [in_memory(await chunk.load()) for chunk in chunks]
        return chunks

    async def _add(self, info: ExecutionInfo, manifest: Manifest, chunks: list[Chunk]) -> None:
        summary: Summary | None = None
        for chunk in chunks[1:]:  # Or every run would pack the sound start of a damaged history again.
            await chunk.load()
        for row, chunk in zip(rows_standing_for(manifest), chunks, strict=True):
            records = [(record, unpack(record)) for record in await chunk.load()]
            if self._builder.is_full:
                await self._cut()
            added = self._builder.add(row if manifest.incomplete else replace(row, summary=None), records)
            summary = combine(summary, added.summary) if added.summary else summary
        if summary and info.archived_through <= manifest.covered_through:
            self._finished.append((info, manifest, summary))

    async def _cut(self) -> None:
        builder, finished = self._builder, self._finished
        self._builder, self._finished = PackBuilder(), []
        if erased := await erased_meanwhile(self._archive, builder):
            builder = builder.without(erased)
            finished = [each for each in finished if each[0].execution_id not in erased]
        if not builder.rows:
            return
        index = await builder.put(self._store, self._context.random)
        for key, size in index.stored_bytes_by_id().items():
            self._stored_bytes[key] = self._stored_bytes.get(key, 0) + size

        async def announce(info: ExecutionInfo, manifest: Manifest, summary: Summary) -> None:
            fact = execution_archived(replace(manifest, pack=index.name, date_references=[]), summary)
            fact.packed.size_bytes = self._stored_bytes[info.execution_id]
            await self._reports.archived(info, fact, manifest.record_count)

        await side_by_side([partial(announce, *each) for each in finished])


def _why_left(error: Unread) -> str:
    if isinstance(error, InColdStorage):
        return "that are in cold storage: restore them in their bucket"
    return "that are damaged: run `ebbtide verify --repair`"
