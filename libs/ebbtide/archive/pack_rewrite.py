"""Writing a pack in place of others, without what was removed. It deletes nothing."""

import hashlib
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from random import Random

from msgspec.structs import replace

from ebbtide.archive.codec import ArchiveCorrupt
from ebbtide.archive.interface import Archive
from ebbtide.archive.objects import read_manifest
from ebbtide.archive.packs.builder import PackBuilder
from ebbtide.domain.manifest import Manifest, RemovalCause
from ebbtide.domain.packs import PackRow
from ebbtide.domain.records import Record, join_records, unpack
from ebbtide.stores.base import InColdStorage, Writer


async def write_successor(
    archive: Archive, store: Writer, packs: Sequence[str], random: Random
) -> str | None:
    """Return its name; None if everything in them was removed. Raises ArchiveCorrupt if a record is lost."""
    rows = [row for name in packs for row in (await archive.catalogue.index(name)).rows()]
    removed = await archive.removed({row.execution_id for row in rows})
    builder, carried = PackBuilder(), set()
    for row in sorted(rows, key=lambda row: (row.execution_id, row.covered_through, -row.archived_at)):
        through = removed[row.execution_id].tombstone.through if row.execution_id in removed else 0
        if not row.is_removed(through) and row.identity not in carried:
            carried.add(row.identity)
            records = [r for r in await _records_of(archive, row) if r.sequence > through]
            builder.add(
                replace(row, summary=None) if row.has_removed(through) else row,
                [(r, unpack(r)) for r in records],
            )
    return (await builder.put(store, random, packs)).name if builder.rows else None


async def erased_meanwhile(archive: Archive, builder: PackBuilder) -> set[str]:
    """Filling a pack takes long enough for an erasure to be completed. Ask just before it is put.

    What this misses is hidden by the audit trail all the same, and the expirer rewrites its pack.
    """
    with suppress(InColdStorage):
        removed = await archive.removed({row.execution_id for row in builder.rows}) if builder.rows else {}
        return {key for key, each in removed.items() if each.tombstone.cause == RemovalCause.ERASED}
    return set()


async def _records_of(archive: Archive, row: PackRow) -> list[Record]:
    """Where the pack is damaged, the history may have been healed into another, or lie in objects too."""
    try:
        return await archive.read_row(row)
    except ArchiveCorrupt:
        for find in (archive.manifest, partial(read_manifest, archive.store)):
            with suppress(ArchiveCorrupt):
                records = await _within(archive, await find(row.execution_id), row)
                if hashlib.sha256(join_records(records)).hexdigest() == row.sha256:
                    return records
        raise


async def _within(archive: Archive, manifest: Manifest | None, row: PackRow) -> list[Record]:
    first, last = row.min_sequence, row.max_sequence
    chunks = [
        c
        for c in (archive.read(manifest) if manifest else [])
        if c.min_sequence <= last and first <= c.max_sequence
    ]
    return [r for c in chunks for r in await c.load() if first <= r.sequence <= last]
