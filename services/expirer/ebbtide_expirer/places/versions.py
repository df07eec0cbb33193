"""The old versions in versioned buckets, where to delete or overwrite an object only hides it."""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable, Sequence, Set
from functools import partial

from cachetools import TTLCache

from ebbtide.archive.id_filter import IdFilter
from ebbtide.archive.old_versions import events_beside, own_versions, shared_versions
from ebbtide.deletion.versions import VersionDeletion, ids_in
from ebbtide.domain.at_once import each_at_once
from ebbtide.domain.errors import EbbtideError, Halted
from ebbtide.domain.manifest import RemovalCause
from ebbtide.domain.parts import PARTS_PREFIX, PartRef
from ebbtide.domain.removals import Removal
from ebbtide.domain.times import SECOND
from ebbtide.domain.versions import Lock, OldVersion, why_locked
from ebbtide.history.agreement import Agreement
from ebbtide.markers.marker import Role
from ebbtide.parts.quarantined import QUARANTINE_PREFIX
from ebbtide.runtime.context import Context
from ebbtide.stores.base import InColdStorage, StoreError, Writer
from ebbtide.views.database import Views
from ebbtide.views.erased import live_parts_of
from ebbtide.views.log import read_progress
from ebbtide_expirer.places.base import Place, Remaining, in_stretches

_CONCURRENCY = 16
_READ_AT_ONCE = 200
_LOCK_BELIEVED = 600 * SECOND
_LOCKS_REMEMBERED = 100_000


class _Left:
    """What one look has found in the way of each execution."""

    def __init__(self) -> None:
        self.problems: dict[str, str] = {}
        self.locks: defaultdict[str, defaultdict[str, dict[OldVersion, Lock]]] = defaultdict(
            lambda: defaultdict(dict)
        )

    def add(self, ids: Set[str], problem: str) -> None:
        self.problems = dict.fromkeys(ids, problem) | self.problems

    def is_locked(self, store: str, ids: Set[str], key: str | None) -> bool:
        return any(v.key == key for each in ids & self.locks.keys() for v in self.locks[each].get(store, ()))

    def last_lock(self, execution_id: str) -> tuple[Lock, str]:
        stores = self.locks[execution_id].items()
        return max((max(locks.values()), why_locked(store, locks)) for store, locks in stores)


class Versions(Place):
    """Asked once the stores' current objects are free of an execution: until then they make more versions."""

    names = ("versions",)

    def __init__(
        self, context: Context, views: Views, agreement: Agreement, archive: Writer, replicas: list[Writer]
    ) -> None:
        self._context = context
        self._views = views
        self._agreement = agreement
        self._archive = archive
        self._replicas = replicas
        self._hot: Writer | None = None
        self._contents: dict[str, dict[OldVersion, IdFilter]] = {}
        """Who is in each store's shared versions. A version never changes, so each is read once."""
        self._locked: TTLCache[str, tuple[Lock, str]] = TTLCache(
            _LOCKS_REMEMBERED, _LOCK_BELIEVED, context.clock.now
        )
        """A lock may last for years, and is not asked about in every pass."""
        self.has_more = False

    async def remove(self, batch: list[Removal], found: Remaining) -> None:
        """It is all done in `look`, which knows what the other places still hold."""

    async def look(self, batch: list[Removal], found: Remaining) -> None:
        due, now = [], self._context.clock.now()
        for removal in batch:
            key = removal.execution_id
            if removal.cause != RemovalCause.ERASED or key in found:
                continue
            lock, why = self._locked.get(key, (Lock(), ""))
            if lock.legal_hold or lock.until > now:
                found[key]["versions"] = why
            else:
                due.append(removal)
        for stretch in in_stretches(due):
            left = await self._clear(stretch)
            for key in left.locks.keys() - left.problems.keys():
                _, found[key]["versions"] = self._locked[key] = left.last_lock(key)
            for key, why in left.problems.items():
                found[key]["versions"] = why

    async def _clear(self, removals: Sequence[Removal]) -> _Left:
        ids, left, deletion = {removal.execution_id for removal in removals}, _Left(), None
        self._hot = self._hot or await self._context.writer(self._context.hot_url)
        stores: list[tuple[Role, Writer]] = [("archive", self._archive), ("hot", self._hot)]
        stores += [("replica", replica) for replica in self._replicas]
        for role, store in stores:
            try:
                if not await store.keeps_versions():
                    continue
                deletion = deletion or await self._begin(ids)
                if role == "archive":
                    await self._clear_own(deletion, removals, left)
                for version, held in await self._shared(store, role, ids, left):
                    # An index goes only after its events, so their lock is the reason to give.
                    waits = left.is_locked(store.name, held, events_beside(version.key))
                    delete = None if waits else partial(deletion.delete_shared, store, role, version)
                    await _unless_locked(store, version, held, left, delete)
            except Halted:
                raise
            except EbbtideError as error:
                left.add(ids, f"the old versions in {store.name} can't be searched: {error}")
        return left

    async def _begin(self, ids: Set[str]) -> VersionDeletion:
        progress = await self._views.run(read_progress, self._context.bus.identity)

        async def parts(others: Set[str]) -> dict[str, list[PartRef]]:
            return await self._views.run(live_parts_of, others)

        return await VersionDeletion.begin(self._agreement, ids, progress, list(self._replicas), parts)

    async def _clear_own(self, deletion: VersionDeletion, removals: Sequence[Removal], left: _Left) -> None:
        async def clear(removal: Removal) -> None:
            for version in await own_versions(self._archive, removal):
                delete = partial(deletion.delete_own, self._archive, version, removal.execution_id)
                await _unless_locked(self._archive, version, {removal.execution_id}, left, delete)

        await each_at_once(clear, removals, _CONCURRENCY)

    async def _shared(
        self, store: Writer, role: Role, ids: Set[str], left: _Left
    ) -> list[tuple[OldVersion, set[str]]]:
        """Return the versions of files that many executions share, with those of these that each holds."""
        if role == "archive":
            versions = await shared_versions(store)
        else:
            versions = await store.old_versions(PARTS_PREFIX) + await store.old_versions(QUARANTINE_PREFIX)
        before = self._contents.get(store.name, {})
        known = self._contents[store.name] = {each: before[each] for each in versions if each in before}
        room = _READ_AT_ONCE
        for version in (each for each in versions if each not in known):
            if not room:
                self.has_more = True
                left.add(ids, f"the old versions in {store.name} are being searched")
                break
            try:
                data = await store.get_version(version)
                known[version] = IdFilter(await asyncio.to_thread(ids_in, version.key, data) if data else ())
                room -= 1
            except EbbtideError as error:
                if isinstance(error, StoreError) and not isinstance(error, InColdStorage):
                    raise
                left.add(ids, f"{version} in {store.name} may hold it: delete that by hand. {error}")
        hashes = set(map(hash, ids))
        return [
            (version, {key for key in ids if known[version].has_any({hash(key)})})
            for version in versions
            if version in known and known[version].has_any(hashes)
        ]


async def _unless_locked(
    store: Writer,
    version: OldVersion,
    ids: Set[str],
    left: _Left,
    delete: Callable[[], Awaitable[None]] | None,
) -> None:
    """One version that stays holds up no other."""
    try:
        if lock := await store.lock_of(version):
            for key in ids:
                left.locks[key][store.name][version] = lock
        elif delete:
            await delete()
    except Halted:
        raise
    except EbbtideError as error:
        left.add(ids, f"{version} in {store.name} holds it, and can't go: {error}")
