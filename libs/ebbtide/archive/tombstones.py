"""What a removal leaves of a manifest, and which of the archive's objects it covers."""

import secrets

from msgspec.structs import replace

from ebbtide.archive import keys
from ebbtide.archive.codec import date_reference
from ebbtide.archive.manifests import describe, tombstone_manifest
from ebbtide.archive.objects import read_segment
from ebbtide.domain.manifest import Manifest
from ebbtide.domain.records import END_OF_LOG, unpack
from ebbtide.domain.removals import Removal
from ebbtide.domain.summary import Summary, observe
from ebbtide.domain.times import parse_time
from ebbtide.stores.base import Reader


async def with_tombstone(archive: Reader, old: Manifest | None, removal: Removal) -> Manifest:
    references = {*removal.date_references, *(old.date_references if old else [])}
    if old and (current := date_reference(old)):
        references.add(current[0])
    empty = tombstone_manifest(removal.execution_id, removal.tombstone, sorted(references))
    # Events that were archived after an expiry was decided begin a new history.
    later = [segment for segment in old.segments if segment.max_sequence > removal.through] if old else []
    summary: Summary | None = None
    for segment in later:
        for record in await read_segment(archive, segment):
            summary = observe(summary, *unpack(record))
    covered = max(removal.through, old.covered_through if old else 0)
    if old is None or summary is None:
        return replace(empty, covered_through=covered)
    archived_at = parse_time(old.archived_at) if old.archived_at else removal.decided_at
    return replace(
        describe(removal.execution_id, summary, later, empty, archived_at), covered_through=covered
    )


async def covered_keys(archive: Reader, manifest: Manifest, removal: Removal) -> list[str]:
    through, current = manifest.removed_through, date_reference(manifest)
    needed = {keys.manifest_key(manifest.execution_id), *(segment.data_key for segment in manifest.segments)}
    doomed = [
        entry.key
        async for entry in archive.list(keys.execution_prefix(manifest.execution_id))
        # A segment above the tombstone that no manifest lists yet is an archiver's work in progress.
        if entry.key not in needed and (keys.segment_bounds(entry.key) or (END_OF_LOG,))[0] <= through
    ]
    for key in sorted(
        {*manifest.date_references, *removal.date_references} - {current[0] if current else ""}
    ):
        is_its_own = keys.encoded_id_of_date_reference(key) == keys.encode_id(manifest.execution_id)
        if is_its_own and await archive.size(key) is not None:
            doomed.append(key)
    return doomed


def trial_key() -> str:
    """Return a new key among the executions' that no id can have, to try a store's deletes on."""
    return f"{keys.EXECUTIONS_PREFIX}~trial/{secrets.token_hex(8)}"
