"""Checking each pack against its digests, and then each packed execution against the views."""

from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import replace

from ebbtide.archive.codec import ArchiveCorrupt
from ebbtide.archive.interface import Archive
from ebbtide.archive.lookup import in_stored_order
from ebbtide.archive.packs.catalogue import UNREAD
from ebbtide.archive.packs.manifests import is_packed
from ebbtide.archive.packs.names import PACKS_PREFIX, events_key
from ebbtide.domain.errors import EbbtideError
from ebbtide.domain.executions import ExecutionInfo
from ebbtide.domain.findings import Check, Finding, Page
from ebbtide.domain.manifest import Manifest
from ebbtide.runtime.context import Context
from ebbtide.stores.base import InColdStorage
from ebbtide.views.database import Views
from ebbtide.views.executions import find_executions, packed_executions
from ebbtide.views.log import CatchUp, read_progress

_PAGE_PACKS = 8
_PAGE_EXECUTIONS = 20_000
_MOST_NAMED = 500

Heal = Callable[[Sequence[ExecutionInfo]], Awaitable[object]]
Replace = Callable[[str], Awaitable[object]]


class PackVerifier:
    """Its requests follow the packs: a pack that matches its digest is not read for each execution."""

    def __init__(
        self, context: Context, views: Views, archive: Archive, repair: tuple[Heal, Replace] | None
    ) -> None:
        self._context = context
        self._views = views
        self._archive = archive
        self._repair = repair

    async def verify(self, check: Check) -> Page:
        """`after` is a pack's name; and once all are done, a sequence and an id."""
        through, space, execution_id = check.after.partition(" ")
        await CatchUp(self._views, self._context.bus).wait()
        if space:
            return await self._executions(check, (int(through), execution_id))
        archive = self._archive.afresh()
        if not (await self._views.run(read_progress, self._context.bus.identity)).archived:
            return Page()
        await archive.catalogue.refresh()
        rest = sorted(name for name in archive.catalogue.listed if name > check.after)
        page = Page(examined=len(rest[:_PAGE_PACKS]), total=len(archive.catalogue.listed))
        for name in filter(check.picks, rest[:_PAGE_PACKS]):
            page.objects += 2
            try:
                await self._check_pack(archive, name, check.repair, page)
            except InColdStorage:
                page.cold.append(f"{events_key(name)} in {archive.store.name}")
        page.next = rest[_PAGE_PACKS - 1] if len(rest) > _PAGE_PACKS else "0 "
        if not check.after:
            unindexed = (await archive.catalogue.events_files()).keys() - archive.catalogue.listed.keys()
            page.unreferenced += [f"{events_key(name)} in {archive.store.name}" for name in sorted(unindexed)]
        return page

    async def _check_pack(self, archive: Archive, name: str, repair: bool, page: Page) -> None:
        try:
            await archive.packs.check_whole(name)
            return
        except ArchiveCorrupt as error:
            finding = _finding("pack", archive, error)
        if await self._is_needless(name):
            page.unreferenced.append(f"{finding.key} in {archive.store.name}")
            return
        ids = await _ids_in(archive, name)
        touched = await self._problems(dict.fromkeys(ids, (0, 0)), read=True)
        if repair and self._repair:
            await self._heal(list(touched))
            with suppress(EbbtideError):
                await self._repair[1](name)
            finding.repaired = await self._is_needless(name)
            left = await self._problems(dict.fromkeys(touched, (0, 0)), read=True)
            for key, each in touched.items():
                each.repaired = key not in left
        finding.problem += f"; it touches {len(touched):,} of its {len(ids):,} executions"
        page.findings += [finding, *list(touched.values())[:_MOST_NAMED]]

    async def _is_needless(self, name: str) -> bool:
        """Whether it is gone, or only waits for the expirer."""
        archive = self._archive.afresh()
        catalogue = archive.catalogue
        await catalogue.refresh()
        await catalogue.note_all()
        for successor in [each for each, note in catalogue.notes.items() if name in note.replaces]:
            with suppress(*UNREAD):
                await archive.packs.check_whole(successor)
                return True
        try:
            rows = (await catalogue.index(name)).rows()
            removed = await archive.removed({row.execution_id for row in rows})
            return all(
                row.execution_id in removed and row.is_removed(removed[row.execution_id].tombstone.through)
                for row in rows
            )
        except ArchiveCorrupt:
            with suppress(ArchiveCorrupt):
                wanted = {key: (last, 0) for key, (_, last) in (await catalogue.spans_alone(name)).items()}
                return not await self._problems(wanted, read=True)
        return name not in catalogue.listed

    async def _executions(self, check: Check, after: tuple[int, str]) -> Page:
        listed = await self._views.run(packed_executions, after, _PAGE_EXECUTIONS)
        page = Page(next="{} {}".format(*listed[-1]) if len(listed) == _PAGE_EXECUTIONS else None)
        wanted = {key: (through, count) for through, key, count in listed if check.picks(key)}
        # The expirer or an archiver may have been at work on them just then.
        suspects = await self._problems(wanted)
        found = await self._problems({key: wanted[key] for key in suspects})
        if found and check.repair and self._repair:
            await self._heal(list(found))
            left = await self._problems({key: wanted[key] for key in found})
            for key, finding in found.items():
                finding.repaired = key not in left
        page.findings = sorted(found.values(), key=lambda finding: finding.repaired)[:_MOST_NAMED]
        return page

    async def _problems(
        self, wanted: dict[str, tuple[int, int]], *, read: bool = False
    ) -> dict[str, Finding]:
        """Each id comes with how far it should be covered, and in how many records; 0 where unknown."""
        archive, found = self._archive.afresh(), {}
        answers = await archive.look_up({key: each[0] for key, each in wanted.items()}) if wanted else {}
        for key in in_stored_order(answers):
            held, (through, count) = answers[key], wanted[key]
            try:
                if isinstance(held, EbbtideError):
                    raise held.with_traceback(None)
                if _falls_short(held, through, count):
                    raise ArchiveCorrupt(f"{PACKS_PREFIX}*", "is missing")
                for segment, chunk in zip(held.segments, archive.read(held), strict=True) if held else ():
                    if read or not is_packed(segment):
                        await chunk.load()
            except ArchiveCorrupt as error:
                found[key] = _finding(f"history of {key!r}:", archive, error)
            except InColdStorage:
                continue  # It is counted with its pack.
        return found

    async def _heal(self, ids: list[str]) -> None:
        infos = await self._views.run(find_executions, ids)
        if self._repair and (archived := [info for info in infos.values() if info.is_archived]):
            await self._repair[0]([replace(info, damage="found by verify") for info in archived])


def _falls_short(held: Manifest | None, through: int, count: int) -> bool:
    if held is None or held.covered_through < through:
        return through > 0
    return held.covered_through == through > held.removed_through and count not in (0, held.record_count)


async def _ids_in(archive: Archive, name: str) -> set[str]:
    with suppress(ArchiveCorrupt):
        return set((await archive.catalogue.index(name)).ids)
    with suppress(ArchiveCorrupt):
        return set(await archive.catalogue.spans_alone(name))
    return set()


def _finding(kind: str, archive: Archive, error: ArchiveCorrupt) -> Finding:
    return Finding(
        kind, archive.store.name, error.key, str(error).removeprefix(f"the archive object {error.key} ")
    )
