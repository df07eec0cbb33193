"""The only code that deletes from the archive. It deletes what a tombstone, read back just now, covers."""

from msgspec.structs import replace

from ebbtide.archive import keys
from ebbtide.archive.audit import facts_of, read_entry
from ebbtide.archive.codec import ArchiveCorrupt, date_reference, decode_manifest, encode_manifest
from ebbtide.archive.manifests import describe, remembered_manifest, tombstone_manifest
from ebbtide.archive.reading import read_manifest, read_segment
from ebbtide.domain.errors import EbbtideError
from ebbtide.domain.executions import ExecutionInfo
from ebbtide.domain.manifest import Manifest
from ebbtide.domain.records import END_OF_LOG, unpack
from ebbtide.domain.removals import Removal
from ebbtide.domain.summary import Summary, observe
from ebbtide.domain.times import parse_time
from ebbtide.lifecycle.v1 import facts_pb2 as pb
from ebbtide.stores.base import Deleter, Reader, StoreError
from ebbtide.stores.proven import VerifyFailed

_ATTEMPTS = 5


class Undecided(EbbtideError):
    code = "undecided"


class Trail:
    """What the archive's audit trail says was removed. The views only nominate."""

    def __init__(self, archive: Reader) -> None:
        self._archive = archive
        self._entries: dict[str, dict[str, int]] = {}

    async def check(self, removal: Removal) -> None:
        key = removal.audit_key
        if key and key not in self._entries:
            self._entries[key] = {
                fact.execution_id: END_OF_LOG if isinstance(fact, pb.ExecutionErased) else fact.through
                for fact in facts_of(await read_entry([self._archive], key))
                if isinstance(fact, pb.ExecutionErased | pb.ExecutionExpired)
            }
        if self._entries.get(key, {}).get(removal.execution_id) != removal.through:
            raise Undecided(f"the audit trail holds no such removal of {removal.execution_id!r}")


async def put_tombstone(
    archive: Deleter, trail: Trail, removal: Removal, info: ExecutionInfo | None
) -> Manifest:
    """Return the manifest as the archive holds it, with the tombstone in it."""
    key = keys.manifest_key(removal.execution_id)
    for _ in range(_ATTEMPTS):
        stored = await archive.get(key)
        try:
            old = decode_manifest(stored.data, key) if stored else None
        except ArchiveCorrupt:
            old = None
        if old and (old.removed_through > removal.through or old.tombstone == removal.tombstone):
            return old
        await trail.check(removal)
        data = encode_manifest(
            await _buried(archive, old or (remembered_manifest(info) if info else None), removal)
        )
        await (archive.replace(key, data, stored.version) if stored else archive.create(key, data))
    raise VerifyFailed(f"{archive.name} does not keep the tombstone in {key}")


async def delete_covered(archive: Deleter, manifest: Manifest, removal: Removal) -> None:
    """Delete what the manifest's tombstone covers, and see by listing that it has gone."""
    if doomed := await _covered(archive, manifest, removal):
        await archive.delete(doomed)
        if left := await _covered(archive, manifest, removal):
            raise StoreError(f"{archive.name} acknowledged deleting {left[0]}, but still holds it")


async def drop_tombstone(archive: Deleter, execution_id: str, through: int) -> None:
    manifest = await read_manifest(archive, execution_id)
    if manifest and not manifest.segments and manifest.covered_through == manifest.removed_through == through:
        await archive.delete([keys.manifest_key(execution_id)])


async def _buried(archive: Reader, old: Manifest | None, removal: Removal) -> Manifest:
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


async def _covered(archive: Reader, manifest: Manifest, removal: Removal) -> list[str]:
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
