"""Checking the archive's objects against their digests and the views."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import replace

from ebbtide.archive.interface import Archive, objects_of
from ebbtide.bus.bus import Bus
from ebbtide.domain.errors import EbbtideError
from ebbtide.domain.executions import ExecutionInfo
from ebbtide.domain.findings import Check, Finding, Page
from ebbtide.markers.marker import check_store
from ebbtide.parts.shelf import Shelf
from ebbtide.stores.base import Reader
from ebbtide.stores.budget import Budget
from ebbtide.stores.keys import MARKER_KEY
from ebbtide.views.database import Views
from ebbtide.views.executions import archived_ids, find_executions
from ebbtide.views.log import CatchUp, read_progress

_PAGE_EXECUTIONS = 200
_PAGE_KEYS = 2000
_MEMORY_BYTES = 32 * 1024 * 1024
_LEAST_SHARE_BYTES = 1024 * 1024

Heal = Callable[[ExecutionInfo], Awaitable[object]]


class ArchiveVerifier:
    """Answers `ebbtide verify` about the per-execution layout."""

    def __init__(
        self, bus: Bus, views: Views, shelf: Shelf, archive: Reader | None, heal: Heal | None
    ) -> None:
        self._bus = bus
        self._views = views
        self._shelf = shelf
        self._archive = Archive(archive) if archive else None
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
        owners, page.next = await self._archive.owners(check.after, _PAGE_KEYS)
        page.examined = len(owners)
        owners.pop(MARKER_KEY, None)
        await self._archived()
        known = await self._views.run(find_executions, {owner for owner in owners.values() if owner})
        referenced = {key for info in known.values() for key in objects_of(info)}
        packed = {key for key, info in known.items() if info.packed_records is not None}
        page.unreferenced = [
            f"{key} in {self._archive.store.name}"
            for key, owner in owners.items()
            if key not in referenced and owner not in packed
        ]
        return page

    async def _archived(self) -> int:
        await CatchUp(self._views, self._bus).wait()
        return (await self._views.run(read_progress, self._bus.identity)).archived

    async def _opened(self) -> Archive:
        if self._archive is None:
            raise EbbtideError("executions were archived, but the archiver has no EBBTIDE_ARCHIVE_URL")
        await check_store(self._archive.store, "archive", self._bus.identity)
        return self._archive

    async def _is_marked(self) -> bool:
        try:
            await self._opened()
        except EbbtideError:
            return False
        return True

    async def _inspect(self, archive: Archive, info: ExecutionInfo, page: Page) -> list[Finding]:
        largest = max((segment.size_bytes for segment in info.segments), default=0)
        async with self._memory.taking(max(_LEAST_SHARE_BYTES, largest)):
            found = await archive.verify(info)
        page.objects += found.objects
        page.cold += found.cold
        return found.findings

    async def _repair(self, archive: Archive, info: ExecutionInfo, findings: list[Finding]) -> None:
        failure = "archiving is off, so the archiver writes nothing"
        if self._heal is not None:
            try:
                await self._heal(replace(info, damage="found by verify"))
                failure = "the repair did not hold"
            except EbbtideError as error:
                failure = str(error)
        await self._archived()
        now = (await self._views.run(find_executions, [info.execution_id])).get(info.execution_id, info)
        left = {finding.key for finding in await self._inspect(archive, now, Page())}
        for finding in findings:
            finding.repaired = finding.key not in left
            finding.problem += "" if finding.repaired else f"; not repaired: {failure}"
