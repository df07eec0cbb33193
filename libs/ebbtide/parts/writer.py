"""Building a part. Only the compressed result and one open frame are held in memory."""

import hashlib
import zlib
from dataclasses import dataclass

import msgspec

from ebbtide.domain.parts import PartRef
from ebbtide.domain.ranges import Range
from ebbtide.domain.records import Record
from ebbtide.domain.summary import Summary
from ebbtide.lifecycle.convert import pack_summary, stamp
from ebbtide.lifecycle.v1 import facts_pb2 as pb
from ebbtide.parts.format import Entry, Frame, Index, Span, compressor, encode_index

_SHARED_FRAME_BYTES = 128 * 1024
_FRAME_BYTES = 1024 * 1024


@dataclass(frozen=True, slots=True)
class BuiltPart:
    """A finished part, in memory."""

    ref: PartRef
    index: Index
    data: bytes


class PartWriter:
    """Builds one part.

    Call `add` with an execution's records in order, then `close_execution`, and so on; then `finish`.
    """

    def __init__(self) -> None:
        self._compress = compressor().compress
        self._compressed: list[bytes] = []
        self._frames: list[Frame] = []
        self._entries: dict[str, Entry] = {}
        self._spans: list[Span] = []
        self._open = bytearray()
        self._offset = 0

    def add(self, records: list[Record]) -> None:
        start, size = 0, len(self._open)
        for position, record in enumerate(records, 1):
            size += len(record.line) + 1
            if size >= _FRAME_BYTES:
                self._add_span(records[start:position])
                self._close_frame()
                start, size = position, 0
        if start < len(records):
            self._add_span(records[start:])

    def close_execution(self, execution_id: str, summary: Summary) -> None:
        if self._spans:
            self._entries[execution_id] = Entry(self._spans, msgspec.Raw(msgspec.json.encode(summary)))
            self._spans = []
        if len(self._open) >= _SHARED_FRAME_BYTES:
            self._close_frame()

    def finish(
        self, *, name: str, shard: int, tail_ranges: list[Range], inputs: list[str], oldest_received_at: int
    ) -> BuiltPart:
        if self._open:
            self._close_frame()
        index = Index(
            name=name,
            shard=shard,
            tail_ranges=tail_ranges,
            inputs=inputs,
            oldest_received_at=oldest_received_at,
            frames=self._frames,
            executions=self._entries,
        )
        data = b"".join([*self._compressed, encode_index(index)])
        return BuiltPart(PartRef(name, len(data), hashlib.sha256(data).hexdigest()), index, data)

    def _add_span(self, records: list[Record]) -> None:
        start = len(self._open)
        self._open += b"\n".join([record.line for record in records])
        self._open += b"\n"
        first, last = records[0].sequence, records[-1].sequence
        self._spans.append(Span(len(self._frames), start, len(self._open) - start, len(records), first, last))

    def _close_frame(self) -> None:
        data = self._compress(self._open)
        self._frames.append(Frame(self._offset, len(data), zlib.crc32(data)))
        self._compressed.append(data)
        self._offset += len(data)
        self._open.clear()


def describe_part(ref: PartRef, index: Index, *, summaries: bool) -> pb.Part:
    """Return a part as its announcement carries it."""
    return pb.Part(
        name=ref.name,
        size_bytes=ref.size_bytes,
        sha256=ref.sha256,
        record_count=index.record_count,
        tail_ranges=[pb.TailRange(first=first, last=last) for first, last in index.tail_ranges],
        oldest_received_at=stamp(index.oldest_received_at),
        executions=[
            pb.Extent(
                execution_id=execution_id,
                record_count=entry.record_count,
                raw_bytes=entry.raw_bytes,
                min_sequence=entry.min_sequence,
                max_sequence=entry.max_sequence,
                summary=pack_summary(entry.summary) if summaries else None,
            )
            for execution_id, entry in index.executions.items()
        ],
    )
