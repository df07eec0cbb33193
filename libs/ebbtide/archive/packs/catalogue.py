"""Finding an execution's rows among the packs. pyarrow is loaded only once there is a pack to read."""

import asyncio
from collections import defaultdict
from collections.abc import Iterable, Set
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from cachetools import LRUCache

from ebbtide.archive.codec import ArchiveCorrupt
from ebbtide.archive.id_filter import IdFilter
from ebbtide.archive.packs import names
from ebbtide.domain.packs import PackRow, PackSize
from ebbtide.domain.records import END_OF_LOG, Record
from ebbtide.stores.base import Entry, InColdStorage, Reader, StoreError

if TYPE_CHECKING:
    from ebbtide.archive.packs.index_file import PackIndex

_CACHED_ROWS = 200_000
_INDEXES_AT_ONCE = 4
_ATTEMPTS = 4


class PackGone(ArchiveCorrupt):
    """It was listed, and is no longer there. A successor may have taken its place."""


Unread = ArchiveCorrupt | InColdStorage
UNREAD = (ArchiveCorrupt, InColdStorage)
"""What is wrong with one pack, and must hold up no other."""


@dataclass(frozen=True, slots=True)
class PackNote:
    """What is remembered of a pack for as long as it is listed."""

    ids: IdFilter
    size: PackSize
    replaces: list[str]
    is_fence: bool


@dataclass(slots=True)
class Found:
    """The rows of some executions."""

    rows: defaultdict[str, list[PackRow]] = field(default_factory=lambda: defaultdict(list))
    damaged: dict[str, Unread] = field(default_factory=dict)
    """The packs that might have held more, and whose index can't be read."""


class Catalogue:
    """The packs as one listing showed them. Every pack counts, replaced or not: duplicates are harmless."""

    def __init__(self, store: Reader, notes: dict[str, PackNote] | None = None) -> None:
        self._store = store
        self._indexes: LRUCache[str, PackIndex] = LRUCache(
            _CACHED_ROWS, lambda index: min(len(index.ids) + 50, _CACHED_ROWS)
        )
        self._loading: dict[str, asyncio.Lock] = {}
        self._bounds: dict[str, names.Bounds] = {}
        self.notes = {} if notes is None else notes
        self.listed: dict[str, Entry] = {}

    async def refresh(self) -> None:
        self.listed = await self._list(names.INDEXES_PREFIX)
        self._bounds = {name: self._bounds.get(name) or names.bounds_of(name) for name in self.listed}
        for name in self.notes.keys() - self.listed.keys():
            del self.notes[name]

    async def events_files(self) -> dict[str, Entry]:
        return await self._list(names.EVENTS_PREFIX)

    def within(self, low: int = 0, high: int = END_OF_LOG) -> list[str]:
        """Return the packs that may have a row which covers through a sequence in this range."""
        return [name for name, each in self._bounds.items() if each.low <= high and low <= each.high]

    def started_on(self, date: str) -> list[str]:
        day = date.replace("-", "")
        return [name for name, each in self._bounds.items() if each.first_date <= day <= each.last_date]

    async def index(self, name: str) -> "PackIndex":
        from ebbtide.archive.packs.index_file import PackIndex

        async with self._loading.setdefault(name, asyncio.Lock()):
            try:
                if (index := self._indexes.get(name)) is None:
                    if (stored := await self._store.get(names.index_key(name))) is None:
                        raise PackGone(names.index_key(name), "is missing")
                    index = self._indexes[name] = PackIndex(name, stored.data)
                    if index.header.events is None:
                        self.notes.pop(name, None)  # A fence may stand where a lost index stood.
            finally:
                self._loading.pop(name, None)
        if name not in self.notes:
            header = index.header
            self.notes[name] = PackNote(
                IdFilter(index.ids), index.size, header.replaces, header.events is None
            )
        return index

    async def find(self, ids: Set[str], low: int = 0, high: int = END_OF_LOG) -> Found:
        hashes = set(map(hash, ids))
        for _ in range(_ATTEMPTS):
            found = Found()
            suspects = [
                n for n in self.within(low, high) if n not in self.notes or self.notes[n].ids.has_any(hashes)
            ]
            for start in range(0, len(suspects), _INDEXES_AT_ONCE):
                await asyncio.gather(
                    *(self._add(n, ids, found) for n in suspects[start : start + _INDEXES_AT_ONCE])
                )
            if not any(isinstance(error, PackGone) for error in found.damaged.values()):
                return found
            await self.refresh()
        raise StoreError(f"the packs in {self._store.name} keep changing")

    async def note_all(self) -> dict[str, Unread]:
        """Read each index that has no note yet, and return those that can't be read."""
        return (await self.find(set())).damaged

    async def read_alone(self, name: str) -> Iterable[list[tuple[str, Record]]]:
        """Return an events file's row groups, without its index. Reading them may raise ArchiveCorrupt."""
        from ebbtide.archive.packs.events_file import read_alone
        from ebbtide.archive.packs.parquet import UNREADABLE

        if (stored := await self._store.get(names.events_key(name))) is None:
            raise PackGone(names.events_key(name), "is missing")

        def groups() -> Iterable[list[tuple[str, Record]]]:
            try:
                yield from read_alone(stored.data)
            except UNREADABLE:
                raise ArchiveCorrupt(names.events_key(name), "does not hold events") from None

        return groups()

    async def spans_alone(self, name: str) -> dict[str, tuple[int, int]]:
        """Return the first and last sequence of each execution in an events file."""
        spans: dict[str, tuple[int, int]] = {}
        for group in await self.read_alone(name):
            await asyncio.sleep(0)
            for execution_id, record in group:
                first, last = spans.get(execution_id, (END_OF_LOG, 0))
                spans[execution_id] = (min(first, record.sequence), max(last, record.sequence))
        return spans

    async def _add(self, name: str, ids: Set[str], found: Found) -> None:
        try:
            index = await self.index(name)
        except UNREAD as error:
            found.damaged[name] = error
            return
        for row in index.rows_of(ids if len(ids) < 100 else ids & set(index.ids)):
            found.rows[row.execution_id].append(row)

    async def _list(self, prefix: str) -> dict[str, Entry]:
        return {name: entry async for entry in self._store.list(prefix) if (name := names.name_in(entry.key))}
