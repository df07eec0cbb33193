"""Deleting the parts that a node sealed after it was put back, once a restore has renumbered their events."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress

from ebbtide.archive.codec import ArchiveCorrupt
from ebbtide.archive.interface import Archive
from ebbtide.deletion.gate import by_execution, gate
from ebbtide.domain.chunks import Chunk
from ebbtide.domain.errors import Halted, HaltReason
from ebbtide.domain.leftovers import Arrival, arrival_of, leftovers, renumbered_leftovers
from ebbtide.domain.merge import SequenceConflict
from ebbtide.domain.parts import PartRef
from ebbtide.domain.records import unpack
from ebbtide.domain.removals import was_removed
from ebbtide.parts.shelf import LoadedPart, read_whole
from ebbtide.stores.base import Reader, Writer
from ebbtide.stores.destructive import unlock

Located = tuple[Reader, PartRef]


async def delete_renumbered(
    files: Sequence[Located], stand_ins: Sequence[Located], archive: Reader | None, stores: Sequence[Writer]
) -> None:
    """Each event must be in a stand-in with the same time of receipt, or in the archive."""
    going = by_execution([await _load(file) for file in files])
    kept: dict[tuple[str, int], Arrival] = {}  # Each shard has sequences of its own.
    names = {ref.name for _, ref in files}
    for stand_in in (each for each in stand_ins if each[1].name not in names):
        part = await _load(stand_in)
        for key in going:
            for chunk in part.chunks(key):
                kept.update({(key, record.sequence): arrival_of(record) for record in await chunk.load()})
    unmatched = Counter(kept.values())
    left: dict[str, list[Chunk]] = {}
    for execution_id, chunks in going.items():
        if rest := await renumbered_leftovers(chunks, unmatched):
            left[execution_id] = rest
    held = Archive(archive) if archive else None
    if refused := (await _not_archived(held, left) or await _later_than_expiry(held, left)) if held else left:
        raise Halted(
            HaltReason.REWIND, f"events of {next(iter(refused))!r} are only in {', '.join(sorted(names))}"
        )
    for store in stores:
        if keys := [ref.key for _, ref in files if await store.size(ref.key) is not None]:
            await unlock(store).delete(keys)


async def _not_archived(archive: Archive, left: dict[str, list[Chunk]]) -> list[str]:
    """Damage to the rest of a history can't be mended until the restore is done, so it must not stop that."""
    return [key for key in await gate(archive, left) if not await _in_sound_segments(archive, key, left[key])]


async def _in_sound_segments(archive: Archive, execution_id: str, chunks: list[Chunk]) -> bool:
    with suppress(ArchiveCorrupt, SequenceConflict):
        if manifest := await archive.manifest(execution_id):
            sequences = [record.sequence for chunk in chunks for record in await chunk.load()]
            near = [
                each
                for each in archive.read(manifest)
                if any(each.min_sequence <= sequence <= each.max_sequence for sequence in sequences)
            ]
            return not await leftovers(chunks, near, manifest.removed_through)
    return False


async def _later_than_expiry(archive: Archive, left: dict[str, list[Chunk]]) -> list[str]:
    """The gate passes all that is under a tombstone, but this node used those sequences again."""
    manifests = {execution_id: await archive.manifest(execution_id) for execution_id in left}
    return [
        execution_id
        for execution_id, manifest in manifests.items()
        if manifest
        for chunk in left[execution_id]
        for record in await chunk.load()
        if record.sequence <= manifest.removed_through
        and not was_removed(manifest.tombstone, record.sequence, unpack(record).received_at)
    ]


async def _load(part: Located) -> LoadedPart:
    return LoadedPart(part[1].name, await read_whole(*part))
