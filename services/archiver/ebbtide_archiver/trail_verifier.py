"""Checking the audit trail against the log and the digests in its keys, and tombstones against the views."""

from contextlib import suppress

from ebbtide.archive.audit import entry_keys, is_sound
from ebbtide.archive.codec import ArchiveCorrupt
from ebbtide.archive.interface import Archive, manifest_place
from ebbtide.archive.lookup import Answer
from ebbtide.deletion.overwrites import put_audit_entry
from ebbtide.domain.errors import EbbtideError, NewerFormat
from ebbtide.domain.findings import Check, Finding, Page
from ebbtide.domain.removals import Removal
from ebbtide.history.logged_trail import LoggedTrail
from ebbtide.lifecycle.convert import stamp
from ebbtide.lifecycle.v1 import facts_pb2 as pb
from ebbtide.markers.marker import check_store
from ebbtide.runtime.context import Context
from ebbtide.stores.base import InColdStorage, Reader, StoreError, Writer
from ebbtide.views import trail
from ebbtide.views.database import Views
from ebbtide.views.governance import all_removals, find_removals
from ebbtide.views.log import CatchUp, read_progress
from ebbtide.views.trail import LoggedEntry

_PAGE = 200


class TrailVerifier:
    """Answers `ebbtide verify` about the audit trail and the tombstones."""

    def __init__(
        self,
        context: Context,
        views: Views,
        archive: Reader | None,
        writable: Writer | None,
        replicas: list[Reader],
    ) -> None:
        self._context = context
        self._views = views
        self._archive = archive
        self._writable = writable
        self._replicas = replicas
        self._histories: Archive | None = None
        self._logged = LoggedTrail(context.bus, views)

    async def verify_entries(self, check: Check) -> Page:
        page = Page()
        if (archive := await self._opened()) is None:
            return page
        # The log before the stores: an entry that it calls written is in any listing made afterwards.
        logged = await self._logged.page(check.after, _PAGE)
        unstored = await self._views.run(trail.unstored_keys)
        listed = {archive: await _some_keys(archive, check.after)}
        for replica in self._replicas:
            with suppress(StoreError):  # The check of the parts reports a replica that is out of reach.
                listed[replica] = await _some_keys(replica, check.after)
        keys = sorted(set(logged).union(*listed.values()))[:_PAGE]
        page.examined, page.next = len(keys), keys[-1] if len(keys) == _PAGE else None
        for key in keys:
            lost = key not in listed[archive] and key not in unstored
            if not (lost or (key in listed[archive] and check.picks(key))):
                continue
            # A replica may lack an entry for a while: the expirer fills it.
            for store in (store for store, held in listed.items() if store is archive or key in held):
                page.objects += 1
                if finding := await _entry_finding(store, key, page):
                    if store is not archive:
                        finding.problem += "; delete it, and the expirer copies it again"
                    elif check.repair:
                        await self._repair(finding, logged.get(key, LoggedEntry()), list(listed))
                    page.findings.append(finding)
        return page

    async def verify_tombstones(self, check: Check) -> Page:
        page = Page()
        if (archive := await self._opened()) is None:
            return page
        removals = await self._views.run(all_removals, check.after, _PAGE)
        page.examined = len(removals)
        page.next = removals[-1].execution_id if len(removals) == _PAGE else None
        picked = [each for each in removals if check.picks(each.execution_id)]
        self._histories = self._histories or Archive(archive)
        held = await self._histories.afresh().look_up({each.execution_id: each.through for each in picked})
        for removal in picked:
            page.objects += 1
            key = manifest_place(removal.execution_id)
            if not removal.audit_key:
                gap = "has no audit entry: the trail had a gap when the log was restored"
                page.findings.append(Finding("tombstone", archive.name, key, gap))
            if "archive" in removal.remaining:
                continue
            if isinstance(held[removal.execution_id], InColdStorage):
                page.cold.append(f"{key} in {archive.name}")
                continue
            if (problem := _tombstone_problem(held[removal.execution_id], removal)) and await self._stands(
                removal
            ):
                if check.repair:
                    await self._reopen(removal)
                    problem += "; the expirer was asked to write it again"
                page.findings.append(Finding("tombstone", archive.name, key, problem))
        return page

    async def _opened(self) -> Reader | None:
        """Return the archive, if anything was ever decided."""
        bus = self._context.bus
        await CatchUp(self._views, bus).wait()
        if not (await self._views.run(read_progress, bus.identity)).last_decision:
            return None
        if self._archive is None:
            raise EbbtideError("there are holds or removals, but the archiver has no EBBTIDE_ARCHIVE_URL")
        await check_store(self._archive, "archive", bus.identity)
        return self._archive

    async def _repair(self, finding: Finding, logged: LoggedEntry, sources: list[Reader]) -> None:
        try:
            if self._writable is None:
                raise EbbtideError("archiving is off, so the archiver writes nothing")
            await put_audit_entry(
                self._writable, finding.key, await self._logged.text_of(finding.key, logged, sources)
            )
            finding.repaired = True
        except EbbtideError as error:
            finding.problem += f"; not repaired: {error}"

    async def _stands(self, removal: Removal) -> bool:
        """The expirer may have dropped or raised the tombstone just then."""
        await CatchUp(self._views, self._context.bus).wait()
        now = (await self._views.run(find_removals, [removal.execution_id])).get(removal.execution_id)
        return now is not None and now.through == removal.through

    async def _reopen(self, removal: Removal) -> None:
        """A tombstone lets records go, so only the expirer writes one."""
        fact = pb.RemovalsChecked(
            execution_ids=[removal.execution_id],
            remaining=removal.remaining | {"archive": "its tombstone is damaged"},
            checked_at=stamp(self._context.clock.now()),
        )
        await self._context.bus.lifecycle.publish(fact, 0)


async def _some_keys(store: Reader, after: str) -> set[str]:
    keys: set[str] = set()
    async for key in entry_keys(store, after):
        keys.add(key)
        if len(keys) == _PAGE:
            break
    return keys


async def _entry_finding(store: Reader, key: str, page: Page) -> Finding | None:
    try:
        stored = await store.get(key)
    except InColdStorage:
        page.cold.append(f"{key} in {store.name}")
        return None
    if stored and is_sound(key, stored.data):
        return None
    problem = "does not match the digest in its name" if stored else "is missing"
    return Finding("audit entry", store.name, key, problem)


def _tombstone_problem(manifest: Answer, removal: Removal) -> str | None:
    if isinstance(manifest, ArchiveCorrupt | NewerFormat):
        return str(manifest).removeprefix(f"the archive object {manifest_place(removal.execution_id)} ")
    if isinstance(manifest, EbbtideError):
        raise manifest
    if manifest is None:
        return "is missing"
    return None if manifest.tombstone == removal.tombstone else "lacks the tombstone that was decided"
