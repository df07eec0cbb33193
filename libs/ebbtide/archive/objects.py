"""Reading the archive. Nothing is returned that was not checked against its digest."""

from dataclasses import dataclass
from functools import partial

import msgspec

from ebbtide.archive import keys
from ebbtide.archive.codec import date_reference, decode_manifest, decode_segment
from ebbtide.domain.chunks import Chunk
from ebbtide.domain.errors import UsageError
from ebbtide.domain.manifest import Manifest, Segment
from ebbtide.domain.records import Record
from ebbtide.stores.base import Reader


@dataclass(frozen=True, slots=True)
class DatePage:
    """Some of the executions that started on one date."""

    execution_ids: list[str]
    keys_seen: int
    unrecognised: int
    next: str | None
    """Where the next page starts, if there is one."""


class _Reference(msgspec.Struct):
    """The part of a date reference that names its execution."""

    execution_id: str


async def read_manifest(archive: Reader, execution_id: str) -> Manifest | None:
    key = keys.manifest_key(execution_id)
    stored = await archive.get(key)
    return None if stored is None else decode_manifest(stored.data, key)


async def read_segment(archive: Reader, segment: Segment) -> list[Record]:
    stored = await archive.get(segment.data_key)
    return decode_segment(stored.data if stored else None, segment)


def segment_chunks(archive: Reader, segments: list[Segment]) -> list[Chunk]:
    return [Chunk(s.min_sequence, s.max_sequence, partial(read_segment, archive, s)) for s in segments]


async def date_reference_matches(archive: Reader, manifest: Manifest) -> bool:
    expected = date_reference(manifest)
    if expected is None:
        return False
    stored = await archive.get(expected[0])
    return stored is not None and stored.data == expected[1]


async def list_date(archive: Reader, date: str, after: str, limit: int) -> DatePage:
    if after and not after.startswith(keys.date_prefix(date)):
        raise UsageError("`cursor` belongs to another date")
    ids: list[str] = []
    seen = 0
    async for entry in archive.list(keys.date_prefix(date), after):
        if seen == limit:
            return DatePage(ids, seen, seen - len(ids), after)
        seen, after = seen + 1, entry.key
        if (execution_id := await _referenced_id(archive, entry.key)) is not None:
            ids.append(execution_id)
    return DatePage(ids, seen, seen - len(ids), None)


async def _referenced_id(archive: Reader, key: str) -> str | None:
    encoded = keys.encoded_id_of_date_reference(key)
    if encoded is None or "~" not in encoded:
        return encoded and keys.decode_id(encoded)
    return await _id_inside(archive, key, encoded)


async def _id_inside(archive: Reader, key: str, encoded: str) -> str | None:
    stored = await archive.get(key)
    try:
        execution_id = msgspec.json.decode(stored.data if stored else b"", type=_Reference).execution_id
    except (msgspec.DecodeError, UnicodeDecodeError):
        return None
    return execution_id if keys.encode_id(execution_id) == encoded else None


async def owner_of(archive: Reader, key: str) -> str | None:
    """Return the execution that a key is named after, if that can be told."""
    if not key.startswith(keys.EXECUTIONS_PREFIX):
        return await _referenced_id(archive, key)
    encoded = key.removeprefix(keys.EXECUTIONS_PREFIX).partition("/")[0]
    if "~" not in encoded:
        return keys.decode_id(encoded)
    return await _id_inside(archive, f"{keys.EXECUTIONS_PREFIX}{encoded}/{keys.MANIFEST_NAME}", encoded)
