"""Checking every copy of each part against its digest and the views, and mending it from a good one."""

from ebbtide.deletion.overwrites import put_part
from ebbtide.domain.clock import Clock
from ebbtide.domain.errors import EbbtideError
from ebbtide.domain.findings import Check, Finding, Page
from ebbtide.domain.parts import PARTS_PREFIX, PartInfo, PartState
from ebbtide.history.agreement import Agreement, check_writable
from ebbtide.lifecycle.convert import stamp
from ebbtide.lifecycle.v1 import facts_pb2 as pb
from ebbtide.markers.marker import Role, check_store
from ebbtide.parts.format import PartDamaged, decode_index
from ebbtide.parts.from_tail import rebuild_from_tail
from ebbtide.parts.shelf import PartMissing, PartUnavailable, Shelf, read_whole
from ebbtide.stores.base import InColdStorage, StoreError, Writer
from ebbtide.views.database import Views
from ebbtide.views.log import CatchUp, read_progress
from ebbtide.views.parts import all_parts, extents_of

_PAGE_PARTS = 100
_PAGE_BYTES = 128 * 1024 * 1024
_MOST_UNREFERENCED = 5000


class PartVerifier:
    """Answers `ebbtide verify` about the hot store and the replicas."""

    def __init__(
        self, agreement: Agreement, views: Views, hot: Writer, replicas: list[Writer], clock: Clock
    ) -> None:
        self._now = clock.now
        self._agreement = agreement
        self._bus = agreement.bus
        self._views = views
        self._hot = hot
        self._replicas = replicas

    async def verify(self, check: Check) -> Page:
        await self._agreement.check_stores(afresh=True)
        if check.repair:
            check_writable(self._bus)
        known = await self._known()
        rest = [known[name] for name in sorted(known) if name > check.after]
        page, size = Page(total=len(known)), 0
        usable = await self._usable_stores(page, first_page=not check.after)
        for part in rest[:_PAGE_PARTS]:
            page.examined += 1
            if check.picks(part.name) and part.state != PartState.SET_ASIDE:
                await self._verify_part(part, usable, check.repair, page)
                size += part.size_bytes
            if size > _PAGE_BYTES:
                break
        if page.examined < len(rest):
            page.next = rest[page.examined - 1].name
        else:
            page.unreferenced = await self._unreferenced(usable)
        return page

    async def _known(self) -> dict[str, PartInfo]:
        await CatchUp(self._views, self._bus).wait()
        await self._views.run(read_progress, self._bus.identity)
        return {part.name: part for part in await self._views.run(all_parts)}

    async def _usable_stores(self, page: Page, first_page: bool) -> list[Writer]:
        usable = []
        for store in [self._hot, *self._replicas]:
            role: Role = "hot" if store is self._hot else "replica"
            try:
                await check_store(store, role, self._bus.identity)
                usable.append(store)
            except EbbtideError as error:
                if first_page:
                    page.findings.append(Finding(f"{role} store", store.name, "ebbtide.json", str(error)))
        return usable

    def _should_hold(self, store: Writer, part: PartInfo) -> bool:
        if store is self._hot:
            return part.live and part.evicted_to is None
        if part.live and not part.copies:
            return part.evicted_to == store.name  # As a restore leaves it, or a copy that was found damaged.
        # While the archive is on this node, a retired part's copy is what would survive of it.
        return store.name in part.copies and part.state != PartState.SET_ASIDE

    async def _verify_part(self, part: PartInfo, stores: list[Writer], repair: bool, page: Page) -> None:
        good: bytes | None = None
        bad: list[tuple[Writer, EbbtideError]] = []
        for store in stores:
            expected = self._should_hold(store, part)
            try:
                if expected or (store is self._hot and part.local):
                    page.objects += 1
                    good = await read_whole(store, part.ref)
            except InColdStorage:
                page.cold.append(f"{part.ref.key} in {store.name}")
            except (PartMissing, PartDamaged, StoreError) as error:
                bad += [(store, error)] if expected else []
        if bad:
            # The pruner and the replicator go on meanwhile.
            now = (await self._known()).get(part.name)
            bad = [(store, why) for store, why in bad if now and self._should_hold(store, now)]
        if good is not None and part.live:
            page.findings += await self._against_views(part, good)
        if bad and good is None and repair:
            # A store may hold a copy that the views have yet to hear of, as after a restore.
            try:
                good = await Shelf(self._hot, self._replicas).whole(part.ref)
            except PartUnavailable:
                good = await rebuild_from_tail(self._bus, part)
        if (
            part.live
            and part.evicted_to
            and not any(self._should_hold(store, part) for store in self._replicas)
        ):
            page.findings.append(
                Finding("part", part.evicted_to, part.ref.key, "it was evicted, and has no copy")
            )
        for store, why in bad:
            finding = Finding(
                "part" if store is self._hot else "replica copy", store.name, part.ref.key, str(why)
            )
            page.findings.append(finding)
            if repair and good is None and part.live:
                finding.problem += "; see `ebbtide part set-aside`"
            elif repair and good is None and isinstance(why, PartDamaged):
                # Its other frames may yet be needed, should the archive be damaged too.
                finding.problem += "; its part was retired: once the archive verifies, delete it by hand"
            elif repair and good is None and isinstance(why, PartMissing):
                # The gauges now say that this replica would not be enough without the archive.
                dropped = pb.CopiesDropped(
                    replica=store.name, parts=[part.name], cause="damaged", dropped_at=stamp(self._now())
                )
                await self._bus.lifecycle.publish(dropped, part.shard)
                finding.problem += "; its part was retired, so the copy no longer counts"
                finding.repaired = True
            elif repair and good is not None:
                try:
                    await put_part(store, part.ref, good)
                    finding.repaired = True
                except EbbtideError as error:
                    finding.problem += f"; the repair failed: {error}"

    async def _against_views(self, part: PartInfo, data: bytes) -> list[Finding]:
        entries = decode_index(data, part.name).executions.items()
        held = {key: (entry.record_count, entry.min_sequence, entry.max_sequence) for key, entry in entries}
        listed = await self._views.run(extents_of, part.name)
        if listed is None or listed == held:
            return []
        problem = "the views list other records for it than it holds; run `ebbtide rebuild-views`"
        return [Finding("view", self._views.name, part.ref.key, problem)]

    async def _unreferenced(self, stores: list[Writer]) -> list[str]:
        listed = [(store, [entry.key async for entry in store.list(PARTS_PREFIX)]) for store in stores]
        known = await self._known()
        strays = [
            f"{key} in {store.name}"
            for store, keys in listed
            for key in keys
            if key.removeprefix(PARTS_PREFIX) not in known and await store.size(key) is not None
        ]
        return strays[:_MOST_UNREFERENCED]
