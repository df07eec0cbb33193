"""The part file: zstd frames of JSON lines grouped by execution, then an index in a skippable frame.

    frame ... frame | 0x184D2A5E, length | zstd(JSON index) | index length, index CRC-32, version, "EBBT"

Small executions share a frame, which compresses far better than a frame each.
"""

import struct
import zlib
from itertools import pairwise

import msgspec
import zstandard

from ebbtide.domain.errors import EbbtideError, NewerFormat
from ebbtide.domain.ranges import Range
from ebbtide.domain.records import END_OF_LOG, Record, read_records
from ebbtide.domain.summary import Summary
from ebbtide.domain.times import is_instant

FORMAT_VERSION = 1
MAX_DECOMPRESSED_BYTES = 256 * 1024 * 1024
# On frames of JSON lines, level 3 takes half as long again and saves about 1%.
FRAME_LEVEL = 1

_INDEX_LEVEL = 3
_SKIPPABLE = struct.Struct("<II")
_SKIPPABLE_MAGIC = 0x184D2A5E
_TRAILER = struct.Struct("<III4s")
_MAGIC = b"EBBT"
TRAILER_BYTES = _TRAILER.size
_MALFORMED = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)


class PartDamaged(EbbtideError):
    """A part's bytes fail a check."""

    code = "part_damaged"


class Frame(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """Where one compressed frame lies in a part."""

    offset: int
    length: int
    crc32: int


class Span(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """Consecutive records of one execution, within a decompressed frame."""

    frame: int
    offset: int
    length: int
    record_count: int
    min_sequence: int
    max_sequence: int


class Entry(msgspec.Struct, array_like=True, gc=False):
    """One execution in a part's index."""

    spans: list[Span]
    packed_summary: msgspec.Raw

    @property
    def summary(self) -> Summary:
        try:
            summary = msgspec.json.decode(self.packed_summary, type=Summary)
        except _MALFORMED as error:
            raise PartDamaged(f"a summary in its index is malformed ({error})") from None
        possible = is_instant(summary.started_at) and is_instant(summary.last_received_at)
        possible &= is_instant(summary.last_start or 0)
        for ending in summary.endings:
            possible &= is_instant(ending.time) and is_instant(ending.received_at)
            possible &= 0 <= ending.sequence <= END_OF_LOG
        if not possible:
            raise PartDamaged("a summary in its index has an impossible time or sequence")
        return summary

    @property
    def record_count(self) -> int:
        return sum(span.record_count for span in self.spans)

    @property
    def raw_bytes(self) -> int:
        return sum(span.length for span in self.spans)

    @property
    def min_sequence(self) -> int:
        return self.spans[0].min_sequence

    @property
    def max_sequence(self) -> int:
        return self.spans[-1].max_sequence


class Index(msgspec.Struct, kw_only=True):
    """A part's table of contents."""

    name: str
    shard: int
    tail_ranges: list[Range]
    inputs: list[str]
    oldest_received_at: int
    frames: list[Frame]
    executions: dict[str, Entry]

    @property
    def record_count(self) -> int:
        return sum(entry.record_count for entry in self.executions.values())


def compressor(level: int = FRAME_LEVEL) -> zstandard.ZstdCompressor:
    return zstandard.ZstdCompressor(level=level, write_checksum=True)


def compress(data: bytes, level: int = FRAME_LEVEL) -> bytes:
    return compressor(level).compress(data)


def encode_index(index: Index) -> bytes:
    packed = compress(msgspec.json.encode(index), _INDEX_LEVEL)
    trailer = _TRAILER.pack(len(packed), _checksum(packed, FORMAT_VERSION), FORMAT_VERSION, _MAGIC)
    return _SKIPPABLE.pack(_SKIPPABLE_MAGIC, len(packed) + len(trailer)) + packed + trailer


def index_bytes(ending: bytes) -> int:
    """Return how much of a part's end `decode_index` needs, given at least its trailer."""
    if len(ending) < TRAILER_BYTES or not ending.endswith(_MAGIC):
        raise PartDamaged("it does not end with an index")
    return int(_TRAILER.unpack(ending[-TRAILER_BYTES:])[0]) + TRAILER_BYTES


def decode_index(ending: bytes, name: str) -> Index:
    needed = index_bytes(ending)
    _, checksum, version, _ = _TRAILER.unpack(ending[-TRAILER_BYTES:])
    packed = ending[-needed:-TRAILER_BYTES]
    if needed > len(ending) or _checksum(packed, version) != checksum:
        raise PartDamaged("its index does not match its checksum")
    if version > FORMAT_VERSION:
        raise NewerFormat(f"part {name} has format {version}; this release reads {FORMAT_VERSION}. Upgrade.")
    try:
        index = msgspec.json.decode(_decompress(packed), type=Index)
    except _MALFORMED as error:
        raise PartDamaged(f"its index is malformed ({error})") from None
    if index.name != name:
        raise PartDamaged(f"the file holds another part, {index.name}")
    if not _is_possible(index):
        raise PartDamaged("its index lists what no part can hold")
    return index


def _is_possible(index: Index) -> bool:
    """A checksum shows that these are the bytes that were written, not that their writer was sound."""
    end = 0
    for frame in index.frames:
        if frame.offset != end or not 0 < frame.length <= MAX_DECOMPRESSED_BYTES:
            return False
        end += frame.length
    for entry in index.executions.values():
        if not entry.spans:
            return False
        for span in entry.spans:
            if not (
                0 <= span.frame < len(index.frames)
                and 0 <= span.offset <= MAX_DECOMPRESSED_BYTES - span.length
                and 0 < span.record_count <= span.length
                and 0 <= span.min_sequence <= span.max_sequence <= END_OF_LOG
            ):
                return False
    return is_instant(index.oldest_received_at) and all(
        0 <= bound <= END_OF_LOG for bounds in index.tail_ranges for bound in bounds
    )


def check_whole(data: bytes, name: str) -> Index:
    """Prove every byte of a part whose digest is not known, by its own checksums."""
    index = decode_index(data, name)
    end = 0
    for frame in index.frames:
        decode_frame(data[end : end + frame.length], frame)
        end += frame.length
    ending = index_bytes(data)
    if data[end:-ending] != _SKIPPABLE.pack(_SKIPPABLE_MAGIC, ending):
        raise PartDamaged("its frames do not lead up to its index")
    return index


def decode_frame(data: bytes, frame: Frame) -> bytes:
    if len(data) != frame.length or zlib.crc32(data) != frame.crc32:
        raise PartDamaged(f"the frame at byte {frame.offset} does not match its checksum")
    return _decompress(data)


def decode_span(frame: bytes, span: Span) -> list[Record]:
    try:
        records = read_records(frame[span.offset : span.offset + span.length])
    except _MALFORMED as error:
        raise PartDamaged(f"a record is malformed ({error})") from None
    found = (len(records), records[0].sequence, records[-1].sequence) if records else None
    if found != (span.record_count, span.min_sequence, span.max_sequence):
        raise PartDamaged("a frame does not hold the records that the index lists")
    if any(one.sequence >= other.sequence for one, other in pairwise(records)):
        raise PartDamaged("a frame holds records out of order")
    return records


def _checksum(packed: bytes, version: int) -> int:
    # The version is covered, so that a flipped bit in it reads as damage and not as a newer format.
    return zlib.crc32(packed, version)


def _decompress(data: bytes) -> bytes:
    try:
        if not 0 <= zstandard.frame_content_size(data) <= MAX_DECOMPRESSED_BYTES:
            raise PartDamaged("a frame states an impossible size")
        return zstandard.ZstdDecompressor().decompress(data, allow_extra_data=False)
    except zstandard.ZstdError as error:
        raise PartDamaged(f"a frame does not decompress ({error})") from None
