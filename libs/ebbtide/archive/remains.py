"""Finding every execution in an archive, even one whose manifest is missing or damaged."""

import asyncio
import hashlib
from collections import defaultdict
from collections.abc import AsyncIterator
from contextlib import suppress
from dataclasses import dataclass, field

import msgspec
from msgspec.structs import replace

from ebbtide.archive import keys
from ebbtide.archive.codec import ArchiveCorrupt, decode_manifest, segment_records
from ebbtide.archive.manifests import describe
from ebbtide.archive.objects import owner_of
from ebbtide.domain.manifest import Manifest, Segment
from ebbtide.domain.records import END_OF_LOG, unpack
from ebbtide.domain.summary import Summary, observe
from ebbtide.stores.base import InColdStorage, Reader

_AT_ONCE = 32
_UNREADABLE = (ArchiveCorrupt, msgspec.DecodeError, ValueError)


@dataclass(slots=True)
class Remains:
    """The objects of an execution that has no sound manifest."""

    archive: Reader
    manifest_key: str
    damaged: bool = False
    """The manifest is there, and can't be read."""
    execution_id: str | None = None
    segment_keys: set[str] = field(default_factory=set)
    date_references: list[str] = field(default_factory=list)

    async def rebuild(self, above: int) -> tuple[Manifest, list[int]] | None:
        """Return a manifest of the segments beyond a sequence, and the sequences that they held.

        It is marked incomplete, since nothing says that these were all. A segment that can't be read is
        listed without a digest, so that reading it stays an error.
        """
        segments: list[Segment] = []
        sequences: list[int] = []
        summary: Summary | None = None
        bounded = [(bounds, key) for key in self.segment_keys if (bounds := keys.segment_bounds(key))]
        # An attempt that failed may have left a shorter segment with the same start.
        for (first, last), key in sorted(bounded, key=lambda each: (each[0][0], -each[0][1], each[1])):
            if not (segments[-1].max_sequence if segments else above) < first <= last < END_OF_LOG:
                continue
            segment, stored = Segment(key, "", 0, first, last), await self.archive.get(key)
            sequences += (first, last)
            with suppress(*_UNREADABLE):
                if stored and (records := segment_records(stored.data, key)):
                    for record in records:
                        summary = observe(summary, *unpack(record))
                        sequences.append(record.sequence)
                    if (records[0].sequence, records[-1].sequence) == (first, last):
                        digest = hashlib.sha256(stored.data).hexdigest()
                        segment = Segment(key, digest, len(records), first, last, len(stored.data))
            segments.append(segment)
        if self.execution_id is None or not segments:
            return None
        summary = summary or Summary(0, 0)
        manifest = describe(self.execution_id, summary, segments, None, summary.last_received_at)
        references = sorted({*manifest.date_references, *self.date_references})
        return replace(manifest, date_references=references, incomplete=True), sequences


class _Reference(msgspec.Struct):
    """The part of a date reference that names the first segment."""

    data_key: str


async def survey(archive: Reader) -> AsyncIterator[Manifest | Remains]:
    left: dict[str, Remains] = {}
    async for folders in _by_manifest(archive, keys.EXECUTIONS_PREFIX):
        for key, stored in zip(folders, await asyncio.gather(*map(archive.get, folders)), strict=True):
            try:
                manifest = decode_manifest(stored.data if stored else b"", key)
            except ArchiveCorrupt:
                owner = await owner_of(archive, key)
                left[key] = Remains(archive, key, stored is not None, owner, set(folders[key]))
            else:
                yield manifest
    async for references in _by_manifest(archive, keys.DATES_PREFIX):
        for key, size in zip(references, await asyncio.gather(*map(archive.size, references)), strict=True):
            if size is None or key in left:
                for reference in references[key]:
                    await _add_reference(left.setdefault(key, Remains(archive, key)), reference)
    for remains in left.values():
        # The key does not give a very long id, but the records do.
        remains.execution_id = remains.execution_id or await _id_in_records(remains)
        yield remains


@dataclass(slots=True)
class ManifestPage:
    """Some of the manifests, and why the others among them can't be read."""

    sound: list[Manifest] = field(default_factory=list)
    unread: dict[str, ArchiveCorrupt | InColdStorage] = field(default_factory=dict)
    """By execution; or by key, where that does not tell."""
    next: str | None = None


async def manifest_page(archive: Reader, after: str, limit: int) -> ManifestPage:
    async def read(key: str) -> None:
        try:
            stored = await archive.get(key)
            page.sound.append(decode_manifest(stored.data if stored else b"", key))
        except (ArchiveCorrupt, InColdStorage) as error:
            encoded = key.removeprefix(keys.EXECUTIONS_PREFIX).partition("/")[0]
            page.unread[keys.decode_id(encoded) or key] = error

    page = ManifestPage()
    async for folders in _by_manifest(archive, keys.EXECUTIONS_PREFIX, after):
        await asyncio.gather(*map(read, folders))
        if len(page.sound) + len(page.unread) >= limit:
            page.next = max(map(max, folders.values()))
            break
    return page


async def _by_manifest(archive: Reader, prefix: str, after: str = "") -> AsyncIterator[dict[str, list[str]]]:
    """Yield the keys under a prefix, a few executions at a time, by the key of their manifest."""
    found: dict[str, list[str]] = defaultdict(list)
    async for entry in archive.list(prefix, after):
        if owner := keys.manifest_key_beside(entry.key):
            if owner not in found and len(found) == _AT_ONCE:
                yield found
                found = defaultdict(list)
            found[owner].append(entry.key)
    yield found


async def _add_reference(remains: Remains, key: str) -> None:
    """A date reference names the execution's first segment, even if that is gone."""
    remains.date_references.append(key)
    remains.execution_id = remains.execution_id or await owner_of(remains.archive, key)
    stored = await remains.archive.get(key)
    with suppress(*_UNREADABLE):
        first = msgspec.json.decode(stored.data if stored else b"", type=_Reference).data_key
        if keys.manifest_key_beside(first) == remains.manifest_key:
            remains.segment_keys.add(first)


async def _id_in_records(remains: Remains) -> str | None:
    for key in filter(keys.segment_bounds, remains.segment_keys):
        stored = await remains.archive.get(key)
        with suppress(*_UNREADABLE):
            for record in segment_records(stored.data if stored else b"", key)[:1]:
                if keys.belongs_to(key, execution_id := unpack(record).event.execution_id):
                    return execution_id
    return None
