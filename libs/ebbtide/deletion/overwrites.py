"""Putting right bytes over an object that is damaged or out of date, where nothing is lost by it."""

import hashlib
from collections.abc import Awaitable, Callable
from contextlib import suppress

from msgspec.structs import replace

from ebbtide.archive.audit import is_sound
from ebbtide.archive.codec import (
    ArchiveCorrupt,
    date_reference,
    decode_manifest,
    encode_manifest,
    segment_records,
)
from ebbtide.archive.keys import manifest_key
from ebbtide.archive.objects import read_manifest, segment_chunks
from ebbtide.deletion.gate import by_execution
from ebbtide.domain.destruction import keeps_history
from ebbtide.domain.errors import EbbtideError
from ebbtide.domain.leftovers import adds_events, leftovers
from ebbtide.domain.manifest import Manifest
from ebbtide.domain.merge import SequenceConflict, merge
from ebbtide.domain.parts import PartRef
from ebbtide.parts.format import PartDamaged, check_whole
from ebbtide.parts.quarantine import entries_in
from ebbtide.parts.shelf import LoadedPart, RemainsOfPart
from ebbtide.stores.base import Stored, Writer
from ebbtide.stores.destructive import unlock
from ebbtide.stores.proven import read_back


class WouldLose(EbbtideError):
    """The overwrite was refused, since it would lose something."""

    code = "overwrite_refused"

    def __init__(self, store: Writer, key: str) -> None:
        super().__init__(f"{key} in {store.name} holds what its replacement lacks, and is left as it is")


async def put_part(store: Writer, ref: PartRef, data: bytes) -> None:
    """The new file must be whole, and hold every record that can be read in the old."""

    async def loses_nothing(old: bytes) -> bool:
        check_whole(data, ref.name)
        try:
            held = by_execution([RemainsOfPart(ref.name, old)])
        except PartDamaged:
            return True
        new = LoadedPart(ref.name, data)
        return not any([await leftovers(chunks, new.chunks(key), 0) for key, chunks in held.items()])

    await _put(store, ref.key, data, loses_nothing)


async def put_quarantine_file(hot: Writer, key: str, data: bytes) -> None:
    """The new file must have each entry of the old, by its sequence and its time of receipt."""

    async def loses_nothing(old: bytes) -> bool:
        return entries_in(old).keys() <= entries_in(data).keys()

    await _put(hot, key, data, loses_nothing)


async def put_audit_entry(store: Writer, key: str, data: bytes) -> None:
    """The new bytes must match the digest in the key, which no others can."""

    async def loses_nothing(old: bytes) -> bool:
        return is_sound(key, data)

    await _put(store, key, data, loses_nothing)


async def put_segment(archive: Writer, execution_id: str, key: str, data: bytes) -> None:
    """If the manifest lists the key, the new bytes must match the digest there. If not, they must hold
    each event that can be read in the old, since a manifest that is lost may have listed it.
    """

    async def loses_nothing(old: bytes) -> bool:
        manifest = None
        with suppress(ArchiveCorrupt):
            manifest = await read_manifest(archive, execution_id)
        listed = {
            each.data_sha256 for each in (manifest.segments if manifest else []) if each.data_key == key
        }
        if listed:
            return listed == {hashlib.sha256(data).hexdigest()}
        new = segment_records(data, key)
        try:
            return len(merge(segment_records(old, key), new)) == len(merge(new))
        except (ArchiveCorrupt, SequenceConflict):
            return True  # It has rotted.

    await _put(archive, key, data, loses_nothing)


async def put_date_reference(archive: Writer, manifest: Manifest) -> None:
    """It only repeats the manifest, so any may be overwritten."""

    async def loses_nothing(old: bytes) -> bool:
        return True

    if reference := date_reference(manifest):
        await _put(archive, *reference, loses_nothing)


async def put_manifest(archive: Writer, new: Manifest, stored: Stored | None) -> bool:
    """Return False if the manifest is no longer `stored`. It can't place a tombstone: that is a removal."""
    key, data = manifest_key(new.execution_id), encode_manifest(new)
    if stored is None:
        return await archive.create(key, data)
    old = None
    with suppress(ArchiveCorrupt):
        old = decode_manifest(stored.data, key)
    if old and not (new.removed_through == old.removed_through and await _holds_all(archive, new, old)):
        raise WouldLose(archive, key)
    return await unlock(archive).replace(key, data, stored.version)


async def _holds_all(archive: Writer, new: Manifest, old: Manifest) -> bool:
    """A segment may be dropped only if the new ones, as read now, hold each of its events."""
    if keeps_history(old, new):
        return True
    going, staying = segment_chunks(archive, old.segments), segment_chunks(archive, new.segments)
    return keeps_history(replace(old, segments=[]), new) and not await adds_events(going, staying)


async def _put(
    store: Writer, key: str, data: bytes, loses_nothing: Callable[[bytes], Awaitable[bool]]
) -> None:
    if not await store.create(key, data) and (stored := await store.get(key)):
        if stored.data == data:
            return
        if not await loses_nothing(stored.data):
            raise WouldLose(store, key)
        await unlock(store).replace(key, data, stored.version)
    await read_back(store, key, data)
