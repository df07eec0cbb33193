"""Finding out what is left of a log, from its stores alone. Nothing here writes to any of them."""

import hashlib
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import IO

import msgspec

from ebbtide.archive.audit import entry_keys, facts_of, read_entry
from ebbtide.archive.codec import ArchiveCorrupt
from ebbtide.archive.interface import Archive
from ebbtide.archive.pack_survey import PackRemains
from ebbtide.archive.remains import Remains
from ebbtide.domain.events import shard_of
from ebbtide.domain.manifest import SCHEMA_VERSION, Manifest
from ebbtide.domain.parts import PARTS_PREFIX, PartRef, parse_part_name
from ebbtide.domain.ranges import Range, union
from ebbtide.domain.records import END_OF_LOG, LINES_PER_MESSAGE, unpack
from ebbtide.lifecycle.v1 import facts_pb2 as pb
from ebbtide.markers.pruned import read_pruned
from ebbtide.parts.format import Index, PartDamaged, check_whole, decode_index
from ebbtide.parts.shelf import LoadedPart, read_whole
from ebbtide.stores.base import Reader

Progress = Callable[[str, int, int], None]


@dataclass(frozen=True, slots=True)
class FoundPart:
    """A part that was found in a store."""

    ref: PartRef
    shard: int
    store: Reader
    tail_ranges: list[Range]
    record_count: int
    min_sequence: int
    newest_received_at: int


@dataclass(slots=True)
class Salvage:
    """All that the stores still hold of a log."""

    shard_count: int
    parts: list[FoundPart] = field(default_factory=list)
    forked: list[FoundPart] = field(default_factory=list)
    """Sealed after the node was put back, under sequences that other stores use for other records."""
    forked_at: int = 0
    holders: dict[str, list[Reader]] = field(default_factory=dict)
    """The stores that list each part."""
    pruned: dict[int, list[Range]] = field(default_factory=dict)
    ever_dropped: bool = False
    highest: dict[int, int] = field(default_factory=dict)
    """For each shard, the last tail message of which any trace was seen."""
    manifests: int = 0
    archived_executions: int = 0
    archived_records: int = 0
    damaged_parts: list[str] = field(default_factory=list)
    remains: list[Remains | PackRemains] = field(default_factory=list)
    damaged_manifests: list[str] = field(default_factory=list)
    """Those that are missing too, unless the parts hold all that lies beside them."""
    decisions: list[str] = field(default_factory=list)
    """The keys of the audit trail, in order."""
    damaged_decisions: list[str] = field(default_factory=list)

    def saw(self, shard: int, message: int) -> None:
        self.highest[shard] = max(self.highest.get(shard, 0), message)

    def add(self, ref: PartRef, index: Index, store: Reader) -> None:
        entries = index.executions.values()
        first = min((entry.min_sequence for entry in entries), default=0)
        newest = max((entry.summary.last_received_at for entry in entries), default=0)
        self.parts.append(
            FoundPart(ref, index.shard, store, index.tail_ranges, index.record_count, first, newest)
        )
        self.saw(index.shard, max((last for _, last in index.tail_ranges), default=0))

    def set_forked_apart(self, incarnation: str, forked_at: int, ahead: list[str]) -> None:
        """A node halts before it writes to a store that is `ahead`, so it forked no part that is there."""

        def is_forked(part: FoundPart) -> bool:
            name = parse_part_name(part.ref.name)
            return (
                bool(name and incarnation.startswith(name.incarnation))
                and part.newest_received_at > forked_at
                and not any(store.name in ahead for store in self.holders[part.ref.name])
            )

        self.forked_at = forked_at
        self.forked = [part for part in self.parts if is_forked(part)]
        self.parts = [part for part in self.parts if not is_forked(part)]

    def held(self, shard: int) -> list[Range]:
        return union(covered for part in self.parts if part.shard == shard for covered in part.tail_ranges)

    def known(self, shard: int) -> list[Range]:
        """Return the tail messages that are here, or were pruned."""
        return union(self.held(shard) + self.pruned.get(shard, []))


async def find_parts(salvage: Salvage, stores: list[Reader], progress: Progress) -> None:
    """Take each part from the first store whose copy is whole. No digest is known, so every frame is read."""
    places = salvage.holders
    for store in stores:
        for shard in range(salvage.shard_count):
            note = await read_pruned(store, shard)
            salvage.pruned[shard] = union(salvage.pruned.get(shard, []) + note.ranges)
            salvage.ever_dropped |= note.ever_dropped
            salvage.saw(shard, max((last for _, last in note.ranges), default=0))
        async for entry in store.list(PARTS_PREFIX):
            if parse_part_name(name := entry.key.removeprefix(PARTS_PREFIX)):
                places.setdefault(name, []).append(store)
    for done, (name, holders) in enumerate(places.items(), 1):
        for store in holders:
            if await _take(salvage, name, store):
                break
        else:
            salvage.damaged_parts.append(name)
        progress("Reading parts", done, len(places))
    salvage.parts.sort(key=lambda part: (part.shard, part.min_sequence, part.ref.name))


async def _take(salvage: Salvage, name: str, store: Reader) -> bool:
    stored = await store.get(PARTS_PREFIX + name)
    data = stored.data if stored else b""
    try:
        index = check_whole(data, name)
    except PartDamaged:
        return False
    salvage.add(PartRef(name, len(data), hashlib.sha256(data).hexdigest()), index, store)
    return True


async def find_manifests(salvage: Salvage, archive: Reader, spool: IO[bytes], progress: Progress) -> None:
    """Write every manifest of ours to `spool`, a line each: there may be millions."""
    async for found in Archive(archive).afresh().survey():
        if not isinstance(found, Manifest):
            salvage.remains.append(found)
        elif found.schema_version == SCHEMA_VERSION:
            _spool(salvage, found, spool)
            progress("Reading the archive", salvage.archived_executions, 0)


async def rebuild_lost_manifests(salvage: Salvage, trails: list[Reader], spool: IO[bytes]) -> None:
    """Without its manifest, an execution's later events would pass for its whole history.

    Needs the parts and the decisions: segments are no loss if parts hold them, or if they were removed.
    """
    if not salvage.remains:
        return
    ids = {remains.execution_id for remains in salvage.remains if remains.execution_id}
    removed, in_parts = await _removed_through(salvage, trails, ids), await _in_parts(salvage, ids)
    for remains in salvage.remains:
        execution_id, lost = remains.execution_id or "", remains.damaged or not remains.execution_id
        if rebuilt := await remains.rebuild(removed.get(execution_id, 0)):
            manifest, sequences = rebuilt
            if not all(any(a <= each <= b for a, b in in_parts[execution_id]) for each in sequences):
                _spool(salvage, manifest, spool)
                lost = True
        if lost:
            salvage.damaged_manifests.append(remains.manifest_key)


async def _removed_through(salvage: Salvage, trails: list[Reader], ids: set[str]) -> dict[str, int]:
    removed: dict[str, int] = {}
    for key in salvage.decisions:
        for fact in facts_of(await read_entry(trails, key)):
            if isinstance(fact, pb.ExecutionErased | pb.ExecutionExpired) and fact.execution_id in ids:
                through = fact.through if isinstance(fact, pb.ExecutionExpired) else END_OF_LOG
                removed[fact.execution_id] = max(removed.get(fact.execution_id, 0), through)
    return removed


async def _in_parts(salvage: Salvage, ids: set[str]) -> dict[str, list[Range]]:
    """Return, for each execution, the stretches of sequences that the parts hold."""
    found: dict[str, list[Range]] = defaultdict(list)
    for part in salvage.parts:
        entries = decode_index(await read_whole(part.store, part.ref), part.ref.name).executions
        for execution_id in ids & entries.keys():
            found[execution_id].append(
                (entries[execution_id].min_sequence, entries[execution_id].max_sequence)
            )
    for part in salvage.forked:
        loaded = LoadedPart(part.ref.name, await read_whole(part.store, part.ref))
        for execution_id in ids & loaded.index.executions.keys():
            for chunk in loaded.chunks(execution_id):
                # The archive has other events under the sequences of the later ones.
                if shared := [r for r in await chunk.load() if unpack(r).received_at <= salvage.forked_at]:
                    found[execution_id].append((shared[0].sequence, shared[-1].sequence))
    return found


def _spool(salvage: Salvage, manifest: Manifest, spool: IO[bytes]) -> None:
    spool.write(msgspec.json.encode(manifest) + b"\n")
    salvage.manifests += 1
    salvage.archived_executions += bool(manifest.segments)
    salvage.archived_records += manifest.record_count
    seen = manifest.max_sequence if manifest.covered_through == END_OF_LOG else manifest.covered_through
    salvage.saw(shard_of(manifest.execution_id, salvage.shard_count), seen // LINES_PER_MESSAGE)


async def find_decisions(salvage: Salvage, stores: list[Reader]) -> None:
    for key in sorted({key for store in stores async for key in entry_keys(store)}):
        try:
            await read_entry(stores, key)
            salvage.decisions.append(key)
        except ArchiveCorrupt:
            salvage.damaged_decisions.append(key)


def read_spooled(line: bytes) -> Manifest:
    return msgspec.json.decode(line, type=Manifest)
