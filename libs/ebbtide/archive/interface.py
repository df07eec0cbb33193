"""The archive as its readers see it. They ask about executions, and never make or parse a key."""

import asyncio
from collections.abc import AsyncIterator, Iterable
from contextlib import suppress
from itertools import islice

from ebbtide.archive import keys, reading, remains, verifying
from ebbtide.archive.audit import AUDIT_PREFIX
from ebbtide.archive.codec import ArchiveCorrupt
from ebbtide.archive.files import ExecutionFiles
from ebbtide.archive.reading import DatePage
from ebbtide.archive.remains import Remains
from ebbtide.domain.chunks import Chunk
from ebbtide.domain.executions import ExecutionInfo
from ebbtide.domain.findings import Page
from ebbtide.domain.manifest import Manifest, Segment
from ebbtide.stores.base import InColdStorage, Reader

# For access policies, which can only name prefixes.
HISTORIES, DATES, AUDIT = keys.EXECUTIONS_PREFIX, keys.DATES_PREFIX, AUDIT_PREFIX

_AT_ONCE = 32


class Archive:
    """The archived executions in one store. Nothing is returned that was not checked against its digest."""

    def __init__(self, store: Reader) -> None:
        self.store = store

    async def find(self, execution_id: str) -> ExecutionFiles | None:
        """Return what is held of one execution: a history, a tombstone, or both."""
        stored = await self.store.get(keys.manifest_key(execution_id))
        return None if stored is None else ExecutionFiles(execution_id, stored.data)

    async def held(self, ids: Iterable[str]) -> dict[str, Manifest]:
        """Return the manifests of those executions that have one."""
        found: dict[str, Manifest] = {}
        waiting = iter(ids)
        while some := list(islice(waiting, _AT_ONCE)):
            for files in filter(None, await asyncio.gather(*map(self.find, some))):
                found[files.manifest.execution_id] = files.manifest
        return found

    def read(self, manifest: Manifest) -> list[Chunk]:
        """Return an execution's records, in order, in pieces that are loaded when they are needed."""
        return reading.segment_chunks(self.store, manifest.segments)

    async def read_file(self, files: ExecutionFiles, name: str) -> bytes | None:
        """Return a file byte for byte, or None if the execution has none of that name."""
        if name == files.MANIFEST:
            return files.manifest_data
        if name not in files.segment_names:
            return None
        stored = await self.store.get(files.path(name))
        return files.checked(name, stored.data if stored else None)

    async def list_date(self, date: str, after: str, limit: int) -> DatePage:
        """Return the executions that started on a date. `after` is the `next` of the page before."""
        return await reading.list_date(self.store, date, after, limit)

    async def verify(self, info: ExecutionInfo) -> Page:
        """Read all that was announced as archived of an execution, and report what differs."""
        return await verifying.verify(self.store, info)

    async def owners(self, after: str, limit: int) -> tuple[dict[str, str | None], str | None]:
        """Return a page of objects, each with the execution that it is named after, and the next `after`."""
        owners: dict[str, str | None] = {}
        async for entry in self.store.list("", after):
            if len(owners) == limit:
                return owners, after
            after = entry.key
            if not entry.key.startswith(keys.GOVERNANCE_PREFIXES):
                with suppress(InColdStorage):  # A long id is told only inside the object.
                    owners[entry.key] = await reading.owner_of(self.store, entry.key)
        return owners, None

    def survey(self) -> AsyncIterator[Manifest | Remains]:
        """Yield every manifest, and then what is left of each execution that has no sound one."""
        return remains.survey(self.store)


def objects_of(info: ExecutionInfo) -> list[str]:
    """Return those of `Archive.owners` that an execution accounts for."""
    if not info.segments and not info.removed_through:
        return []
    return [keys.manifest_key(info.execution_id), *(s.data_key for s in info.segments), *info.date_references]


def bad_manifest(execution_id: str, problem: str) -> ArchiveCorrupt:
    return ArchiveCorrupt(keys.manifest_key(execution_id), problem)


def weight_of(segments: list[Segment]) -> tuple[int, int]:
    """Bytes and records. A compressed segment does not say how large it unpacks, so tenfold is assumed."""
    sizes = (s.size_bytes * (1 if keys.compression_of(s.data_key) == "none" else 10) for s in segments)
    return sum(sizes), sum(segment.record_count for segment in segments)
