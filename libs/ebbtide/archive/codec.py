"""The bytes of manifests, date references and segments. All of them are deterministic."""

import gzip
import hashlib
import io
import zlib
from typing import Any

import msgspec
import zstandard

from ebbtide.archive import keys
from ebbtide.domain.errors import EbbtideError, NewerFormat
from ebbtide.domain.manifest import SCHEMA_VERSION, Manifest, Segment
from ebbtide.domain.records import Record, join_records, read_records

FOREIGN_SCHEMA = 0
"""Stands as `schema_version` in a manifest that NoETL's server wrote."""
MAX_SEGMENT_BYTES = 256 * 1024 * 1024
_BLOCK_BYTES = 128 * 1024
_CHECKSUM = "manifest_sha256"


class ArchiveCorrupt(EbbtideError):
    """An object of the archive is missing, or is not as it was written."""

    code = "archive_corrupt"

    def __init__(self, key: str, problem: str) -> None:
        super().__init__(f"the archive object {key} {problem}")
        self.key = key


def encode_manifest(manifest: Manifest) -> bytes:
    fields = msgspec.to_builtins(manifest)
    del fields["pack"]
    fields["labels"] = dict(sorted(manifest.labels.items()))
    if len(manifest.segments) == 1:
        fields["data_key"] = manifest.segments[0].data_key
        fields["data_sha256"] = manifest.segments[0].data_sha256
    fields[_CHECKSUM] = _checksum(fields)
    return msgspec.json.encode(fields) + b"\n"


def decode_manifest(data: bytes, key: str) -> Manifest:
    try:
        fields = msgspec.json.decode(data, type=dict[str, Any])
        version = fields.get("schema_version")
        # Before the checksum, which a later schema may compute differently: we must never "heal" it.
        if isinstance(version, int) and version > SCHEMA_VERSION:
            raise NewerFormat(f"{key} has schema {version}; this release reads {SCHEMA_VERSION}. Upgrade.")
        if _CHECKSUM in fields and fields[_CHECKSUM] != _checksum(fields):
            raise ArchiveCorrupt(key, "does not match its checksum")
        if not fields.keys() & {"segments", "covered_through", _CHECKSUM}:
            fields = _from_noetl(fields)
        manifest = msgspec.convert(fields | {"pack": ""}, Manifest)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise ArchiveCorrupt(key, f"is not a manifest ({error})") from None
    if keys.manifest_key(manifest.execution_id) != key:
        raise ArchiveCorrupt(key, "is the manifest of another execution")
    if sum(segment.record_count for segment in manifest.segments) != manifest.record_count:
        raise ArchiveCorrupt(key, "lists segments that do not add up to its record count")
    if not all(keys.belongs_to(segment.data_key, manifest.execution_id) for segment in manifest.segments):
        raise ArchiveCorrupt(key, "lists a segment outside its own folder")
    # NoETL's manifests are only read, so no key is ever made of their start.
    reference = None if manifest.schema_version == FOREIGN_SCHEMA else _reference_key(manifest)
    if reference and not keys.encoded_id_of_date_reference(reference):
        raise ArchiveCorrupt(key, "has a start that is not a time")
    return manifest


def date_reference(manifest: Manifest) -> tuple[str, bytes] | None:
    """Return the key and bytes of the execution's current date reference; none without records."""
    if (key := _reference_key(manifest)) is None:
        return None
    names = (
        "execution_id",
        "status",
        "started_at",
        "completed_at",
        "record_count",
        "data_key",
        "archived_at",
    )
    data = msgspec.json.encode({name: getattr(manifest, name) for name in names}) + b"\n"
    return key, data


def _reference_key(manifest: Manifest) -> str | None:
    if manifest.started_at is None or not manifest.segments:
        return None
    return keys.date_reference_key(manifest.started_at[:10], manifest.execution_id)


def encode_segment(execution_id: str, records: list[Record], compression: str) -> tuple[Segment, bytes]:
    data = join_records(records)
    if compression == "gzip":
        data = gzip.compress(data, compresslevel=6, mtime=0)
    elif compression == "zstd":
        data = zstandard.ZstdCompressor(level=3).compress(data)
    first, last = records[0].sequence, records[-1].sequence
    key = keys.segment_key(execution_id, first, last, compression)
    return Segment(key, hashlib.sha256(data).hexdigest(), len(records), first, last, len(data)), data


def decode_segment(data: bytes | None, segment: Segment) -> list[Record]:
    """Return a segment's records, proved against its digest, count and bounds."""
    key = segment.data_key
    if data is None:
        raise ArchiveCorrupt(key, "is missing")
    if hashlib.sha256(data).hexdigest() != segment.data_sha256:
        raise ArchiveCorrupt(key, "does not match its digest")
    records = segment_records(data, key)
    if len(records) != segment.record_count:
        raise ArchiveCorrupt(key, f"holds {len(records)} of {segment.record_count} records")
    if not all(segment.min_sequence <= record.sequence <= segment.max_sequence for record in records):
        raise ArchiveCorrupt(key, "holds records outside its sequence range")
    return records


def segment_records(data: bytes, key: str) -> list[Record]:
    """Return whatever records the bytes hold, with nothing to prove them against."""
    try:
        return read_records(_decompress(data, key), archived=True)
    except (
        msgspec.DecodeError,
        UnicodeDecodeError,
        RecursionError,
        zstandard.ZstdError,
        zlib.error,
        OSError,
        EOFError,
    ) as error:
        raise ArchiveCorrupt(key, f"does not hold records ({error})") from None


def equal_segment(data: bytes, segment: Segment, records: list[Record]) -> Segment | None:
    """Return the entry for `data` if it holds these very records, however it was compressed."""
    theirs = msgspec.structs.replace(
        segment, data_sha256=hashlib.sha256(data).hexdigest(), size_bytes=len(data)
    )
    try:
        return theirs if join_records(decode_segment(data, theirs)) == join_records(records) else None
    except ArchiveCorrupt:
        return None


def _decompress(data: bytes, key: str) -> bytes:
    compression, packed, plain = keys.compression_of(key), io.BytesIO(data), io.BytesIO()
    if compression == "none":
        return data
    # zstd's one-shot `decompress` would silently stop after the first frame.
    with (
        gzip.GzipFile(fileobj=packed)
        if compression == "gzip"
        else zstandard.ZstdDecompressor().stream_reader(packed, read_across_frames=True)
    ) as stream:
        while block := stream.read(_BLOCK_BYTES):
            plain.write(block)
            if plain.tell() > MAX_SEGMENT_BYTES:
                raise ArchiveCorrupt(key, f"unpacks to more than {MAX_SEGMENT_BYTES:,} bytes")
    return plain.getvalue()


def _checksum(fields: dict[str, Any]) -> str:
    covered = {name: value for name, value in fields.items() if name != _CHECKSUM}
    return hashlib.sha256(msgspec.json.encode(covered, order="sorted")).hexdigest()


def _from_noetl(fields: dict[str, Any]) -> dict[str, Any]:
    segment = {name: fields.get(name) for name in Segment.__struct_fields__ if name != "size_bytes"}
    return fields | {
        "schema_version": FOREIGN_SCHEMA,
        "execution_id": str(fields.get("execution_id")),
        "status": str(fields.get("status")).lower(),
        "covered_through": fields.get("max_sequence"),
        "segments": [segment],
    }
