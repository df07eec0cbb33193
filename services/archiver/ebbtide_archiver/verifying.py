"""Checking the archive's objects against their digests and the views."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import replace

from ebbtide.archive import keys
from ebbtide.archive.codec import ArchiveCorrupt, decode_manifest, encode_manifest
from ebbtide.archive.manifests import remembered_manifest
from ebbtide.archive.reading import date_reference_matches, owner_of, read_segment
from ebbtide.bus.bus import Bus
from ebbtide.domain.errors import EbbtideError, NewerFormat
from ebbtide.domain.executions import ExecutionInfo, ExtentInfo
from ebbtide.domain.findings import Check, Finding, Page
from ebbtide.domain.manifest import Manifest
from ebbtide.markers.marker import MARKER_KEY, check_store
from ebbtide.parts.format import PartDamaged
from ebbtide.parts.shelf import PartUnavailable, Shelf
from ebbtide.stores.base import Reader
from ebbtide.stores.budget import Budget
from ebbtide.views.database import Views
from ebbtide.views.executions import archived_ids, find_executions
from ebbtide.views.log import CatchUp, read_progress
from ebbtide.views.parts import retired_overlapping

_PAGE_EXECUTIONS = 200
_PAGE_KEYS = 2000
_MEMORY_BYTES = 32 * 1024 * 1024
_LEAST_SHARE_BYTES = 1024 * 1024

Heal = Callable[[ExecutionInfo], Awaitable[object]]


class ArchiveVerifier:
    def __init__(
        self, bus: Bus, views: Views, shelf: Shelf, archive: Reader | None, heal: Heal | None
    ) -> None:
        self._bus = bus
        self._views = views
        self._shelf = shelf
        self._archive = archive
        self._heal = heal
        self._memory = Budget(_MEMORY_BYTES)

    async def verify(self, check: Check) -> Page:
        page = Page(total=await self._archived())
        if not page.total:
            return page
        archive = await self._opened()
        ids = await self._views.run(archived_ids, check.after, _PAGE_EXECUTIONS)
        page.examined, page.next = len(ids), ids[-1] if len(ids) == _PAGE_EXECUTIONS else None
        picked = await self._views.run(find_executions, filter(check.picks, ids))
        found = await asyncio.gather(*(self._inspect(archive, info, page) for info in picked.values()))
        if suspects := [key for key, findings in zip(picked, found, strict=True) if findings]:
            # An archiver or the expirer may have been at work on it just then.
            await self._archived()
            for info in (await self._views.run(find_executions, suspects)).values():
                findings = await self._inspect(archive, info, Page())
                if findings and check.repair:
                    await self._repair(archive, info, findings)
                page.findings += findings
        return page

    async def find_unreferenced(self, check: Check) -> Page:
        page = Page()
        if self._archive is None or not (await self._archived() or await self._is_marked()):
            return page
        owners: dict[str, str | None] = {}
        async for entry in self._archive.list("", check.after):
            if page.examined == _PAGE_KEYS:
                break
            page.examined, page.next = page.examined + 1, entry.key
            if entry.key != MARKER_KEY and not entry.key.startswith(keys.GOVERNANCE_PREFIXES):
                owners[entry.key] = await owner_of(self._archive, entry.key)
        else:
            page.next = None
        await self._archived()
        known = await self._views.run(find_executions, {owner for owner in owners.values() if owner})
        referenced = {key for info in known.values() for key in _keys_of(info)}
        page.unreferenced = [f"{key} in {self._archive.name}" for key in owners if key not in referenced]
        return page

    async def _archived(self) -> int:
        await CatchUp(self._views, self._bus).wait()
        return (await self._views.run(read_progress, self._bus.identity)).archived

    async def _opened(self) -> Reader:
        if self._archive is None:
            raise EbbtideError("executions were archived, but the archiver has no EBBTIDE_ARCHIVE_URL")
        await check_store(self._archive, "archive", self._bus.identity)
        return self._archive

    async def _is_marked(self) -> bool:
        try:
            await self._opened()
        except EbbtideError:
            return False
        return True

    async def _inspect(self, archive: Reader, info: ExecutionInfo, page: Page) -> list[Finding]:
        remembered = remembered_manifest(info)
        if remembered is None or not info.segments:
            return []
        findings: list[Finding] = []

        def found(kind: str, key: str, problem: object) -> None:
            findings.append(
                Finding(kind, archive.name, key, str(problem).removeprefix(f"the archive object {key} "))
            )

        largest = max(_LEAST_SHARE_BYTES, *(segment.size_bytes for segment in info.segments))
        async with self._memory.taking(largest):
            manifest: Manifest | None = None
            try:
                manifest = await _sound_manifest(archive, remembered)
            except (ArchiveCorrupt, NewerFormat) as error:
                found("manifest", keys.manifest_key(info.execution_id), error)
            segments = (manifest or remembered).segments
            for segment in segments:
                try:
                    await read_segment(archive, segment)
                except ArchiveCorrupt as error:
                    found("segment", segment.data_key, error)
            if manifest and manifest.segments and not await date_reference_matches(archive, manifest):
                key = keys.date_reference_key((manifest.started_at or "")[:10], info.execution_id)
                found("date reference", key, "is missing, or differs from the manifest")
        page.objects += len(segments) + 2
        return findings

    async def _repair(self, archive: Reader, info: ExecutionInfo, findings: list[Finding]) -> None:
        failure = "archiving is off, so the archiver writes nothing"
        if self._heal is not None:
            try:
                await self._heal(
                    replace(info, damage="found by verify", extents=await self._every_source(info))
                )
                failure = "the repair did not hold"
            except EbbtideError as error:
                failure = str(error)
        await self._archived()
        now = (await self._views.run(find_executions, [info.execution_id])).get(info.execution_id, info)
        left = {finding.key for finding in await self._inspect(archive, now, Page())}
        for finding in findings:
            finding.repaired = finding.key not in left
            finding.problem += "" if finding.repaired else f"; not repaired: {failure}"

    async def _every_source(self, info: ExecutionInfo) -> list[ExtentInfo]:
        """Pruned records may still be in a file that waits out its grace, or in a replica's copy."""
        sources = list(info.extents)
        first = info.segments[0].min_sequence
        for part in await self._views.run(retired_overlapping, info.shard, first, info.archived_through):
            try:
                chunks = await self._shelf.chunks(part.ref, info.execution_id)
            except (PartUnavailable, PartDamaged):
                continue
            sources.append(ExtentInfo(part.ref, chunks[0].min_sequence, chunks[-1].max_sequence, 0, 0))
        return sources


async def _sound_manifest(archive: Reader, remembered: Manifest) -> Manifest:
    key = keys.manifest_key(remembered.execution_id)
    stored = await archive.get(key)
    if stored is None:
        raise ArchiveCorrupt(key, "is missing")
    manifest = decode_manifest(stored.data, key)
    if stored.data != encode_manifest(manifest):
        raise ArchiveCorrupt(key, "is not as it was written")
    announced = [
        segment for segment in remembered.segments if segment.max_sequence > manifest.removed_through
    ]
    if (
        manifest.covered_through < remembered.covered_through
        or manifest.segments[: len(announced)] != announced
    ):
        raise ArchiveCorrupt(key, "does not list what was announced as archived")
    return manifest


def _keys_of(info: ExecutionInfo) -> list[str]:
    if not info.segments and not info.removed_through:
        return []
    return [keys.manifest_key(info.execution_id), *(s.data_key for s in info.segments), *info.date_references]
