"""The removals in the audit trail. For a packed execution, its audit entry is its tombstone."""

import asyncio
from collections.abc import AsyncIterator, Mapping, Set
from dataclasses import dataclass, replace

from ebbtide.archive.audit import RemovalLine, entry_keys, read_entry, removal_lines
from ebbtide.archive.codec import ArchiveCorrupt
from ebbtide.archive.id_filter import IdFilter
from ebbtide.domain.manifest import Tombstone
from ebbtide.domain.times import format_time, parse_time
from ebbtide.stores.base import Reader

_AT_ONCE = 32
_ONE_PAGE = 1000
_LIST_ALL_EVERY = 32


@dataclass(frozen=True, slots=True)
class Removed:
    """An execution's furthest removal."""

    tombstone: Tombstone
    audit_key: str = ""
    dropped: bool = False
    """Its records stay removed, but the id is no longer answered as gone."""
    workflow: str | None = None
    """As an expiry names it. A pack of an execution's later records may not."""


class TrailRemovals:
    """Remembers only which entries name which ids. What they say is read when it is asked for."""

    def __init__(self, archive: Reader) -> None:
        self._archive = archive
        self._refreshes = 0
        self.filters: dict[str, IdFilter] = {}
        """In the order in which they were seen."""
        self.damaged: dict[str, ArchiveCorrupt] = {}

    async def refresh(self) -> None:
        # An entry that was mended may sort before the newest, so even a long trail is listed whole at times.
        whole = len(self.filters) < _ONE_PAGE or self._refreshes % _LIST_ALL_EVERY == 0 or self.damaged
        self._refreshes += 1
        listed = [key async for key in entry_keys(self._archive, "" if whole else max(self.filters))]
        self.damaged = {}
        async for key, lines in self._read([key for key in listed if key not in self.filters]):
            self.filters[key] = IdFilter(line.execution_id for line in lines)

    async def of(self, ids: Set[str], below: Mapping[str, int] | None = None) -> dict[str, Removed]:
        """With `below`, only the removals that end before those sequences count."""
        hashes, found = set(map(hash, ids)), dict[str, Removed]()
        async for key, lines in self._read(
            sorted(k for k, each in self.filters.items() if each.has_any(hashes))
        ):
            for line in (line for line in lines if line.execution_id in ids):
                old = found.get(line.execution_id)
                if below is not None and line.through >= below[line.execution_id]:
                    continue
                if line.cause is None:
                    if old and old.tombstone.through == line.through:
                        found[line.execution_id] = replace(old, dropped=True)
                elif old is None or line.through > old.tombstone.through:
                    removed_at = format_time(parse_time(line.decided_at))
                    tombstone = Tombstone(line.cause, line.through, removed_at, line.reason)
                    found[line.execution_id] = Removed(tombstone, key, workflow=line.workflow)
        return found

    async def _read(self, keys: list[str]) -> AsyncIterator[tuple[str, list[RemovalLine]]]:
        async def read(key: str) -> list[RemovalLine] | None:
            try:
                return removal_lines(await read_entry([self._archive], key))
            except ArchiveCorrupt as error:
                self.damaged[key] = error
                return None

        for start in range(0, len(keys), _AT_ONCE):
            some = keys[start : start + _AT_ONCE]
            for key, lines in zip(some, await asyncio.gather(*map(read, some)), strict=True):
                if lines is not None:
                    yield key, lines
