"""Telling which of an old node's records the parts or the archive have already, under the same sequence."""

from contextlib import suppress

from cachetools import LRUCache

from ebbtide.admin.salvage import FoundPart, Salvage
from ebbtide.archive.codec import ArchiveCorrupt
from ebbtide.archive.interface import Archive
from ebbtide.domain.chunks import Chunk
from ebbtide.domain.events import Event
from ebbtide.domain.manifest import Manifest
from ebbtide.domain.records import LINES_PER_MESSAGE, Record, event_of, fingerprint
from ebbtide.domain.removals import was_removed
from ebbtide.domain.tail import Decoded
from ebbtide.parts.shelf import LoadedPart, read_whole


class KeptRecords:
    """One shard's records that a restore has found. It is quickest to ask in their order."""

    def __init__(self, salvage: Salvage, archive: Archive | None, shard: int) -> None:
        self._found = [part for part in salvage.parts if part.shard == shard]
        self._archive = archive
        self._message, self._covering = 0, list[FoundPart]()
        self._parts: LRUCache[str, LoadedPart] = LRUCache(4)
        self._manifests: LRUCache[str, Manifest | None] = LRUCache(10_000)
        self._lines: LRUCache[tuple[str, str, int], set[bytes]] = LRUCache(16)

    async def has(self, execution_id: str, record: Record, received_at: int) -> bool:
        for found in self._parts_of(record.sequence // LINES_PER_MESSAGE):
            if found.ref.name not in self._parts:
                self._parts[found.ref.name] = LoadedPart(
                    found.ref.name, await read_whole(found.store, found.ref)
                )
            if await self._is_in(
                self._parts[found.ref.name].chunks(execution_id), found.ref.name, execution_id, record
            ):
                return True
        if self._archive is None:
            return False
        try:
            manifest = await self._manifest(self._archive, execution_id, record.sequence)
            return manifest is not None and (
                was_removed(manifest.tombstone, record.sequence, received_at)
                or await self._is_in(self._archive.read(manifest), "archive", execution_id, record)
            )
        except ArchiveCorrupt:
            return False  # Then the old node may have the only good copy.

    async def lacks_some(self, message: Decoded) -> bool:
        """Whether one of its events is nowhere, and was neither removed nor dropped as a repeat."""
        at = message.received_at
        lacking = [
            (e, record) for e, record in message.good if not await self.has(e.execution_id, record, at)
        ]
        ids = {event.execution_id for event, _ in lacking}
        # The trail knows an expiry whose tombstone is not written yet, or was dropped.
        removed = await self._archive.removed(ids) if self._archive and ids else {}
        for event, record in lacking:
            removal = removed.get(event.execution_id)
            if not (
                removal and was_removed(removal.tombstone, record.sequence, at)
            ) and not await self._repeats(event):
                return True
        return False

    async def _repeats(self, event: Event) -> bool:
        manifest = self._manifests.get(event.execution_id)
        if self._archive and manifest and event.event_id is not None:
            with suppress(ArchiveCorrupt):
                for chunk in self._archive.read(manifest):
                    alike = (event_of(each) for each in await chunk.load() if each.event_id == event.event_id)
                    if fingerprint(event) in map(fingerprint, alike):
                        return True
        return False

    async def _manifest(self, archive: Archive, execution_id: str, sequence: int) -> Manifest | None:
        if execution_id not in self._manifests:
            try:
                self._manifests[execution_id] = await archive.manifest(execution_id)
            except ArchiveCorrupt:
                # The packs that reach this far may be sound. Their answer holds for this record alone.
                return await archive.manifest(execution_id, sequence)
        return self._manifests[execution_id]

    def _parts_of(self, message: int) -> list[FoundPart]:
        if message != self._message:
            self._message = message
            self._covering = [p for p in self._found if any(a <= message <= b for a, b in p.tail_ranges)]
        return self._covering

    async def _is_in(self, chunks: list[Chunk], place: str, execution_id: str, record: Record) -> bool:
        for chunk in (c for c in chunks if c.min_sequence <= record.sequence <= c.max_sequence):
            key = (place, execution_id, chunk.min_sequence)
            if key not in self._lines:
                self._lines[key] = {each.line for each in await chunk.load()}
            if record.line in self._lines[key]:
                return True
        return False
