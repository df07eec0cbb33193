"""A pack's events, as Parquet. A record reads back byte for byte."""

import hashlib
import io
import mmap
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

import msgspec
import pyarrow as pa
import pyarrow.parquet as pq
from msgspec.structs import astuple

from ebbtide.archive.packs.layout import EventsLayout, Stretch
from ebbtide.archive.packs.parquet import (
    INSTANT,
    LABELS,
    NUMBER,
    REFS,
    TEXT,
    columns_in,
    open_writer,
    table_of,
)
from ebbtide.domain.events import NO_BODY
from ebbtide.domain.records import Received, Record, lines_from
from ebbtide.domain.time_columns import format_times, parse_times

GROUP_RAW_BYTES = 256 * 1024
_FIELDS = {
    "execution_id": TEXT,
    "global_sequence": NUMBER,
    "received_at": INSTANT,
    "event_type": TEXT,
    "event_id": TEXT,
    "time": INSTANT,
    "time_text": TEXT,
    "outcome": TEXT,
    "workflow": TEXT,
    "kind": TEXT,
    "parent_id": TEXT,
    "refs": REFS,
    "labels": LABELS,
    "body": TEXT,
    "line": pa.binary(),
}
SCHEMA = pa.schema(_FIELDS)
_REPEATING = ("execution_id", "event_type", "outcome", "workflow", "kind")
_FOOTER_END_BYTES = 8


class EventsWriter:
    """Holds one row group, and the compressed file so far."""

    def __init__(self) -> None:
        self._sink = io.BytesIO()
        self._writer = open_writer(self._sink, SCHEMA, _REPEATING, ("execution_id", "time"))
        self._waiting: list[tuple[Record, Received]] = []
        self._raw_bytes = 0

    @property
    def stored_bytes(self) -> int:
        return self._sink.tell()

    def add(self, records: list[tuple[Record, Received]]) -> None:
        """A segment that fits in one row group is never cut."""
        if self._raw_bytes + sum(len(record.line) for record, _ in records) > GROUP_RAW_BYTES:
            self._flush()
        for record, received in records:
            if self._raw_bytes >= GROUP_RAW_BYTES:
                self._flush()
            self._waiting.append((record, received))
            self._raw_bytes += len(record.line)

    def finish(self) -> tuple[bytes, EventsLayout]:
        self._flush()
        self._writer.close()
        data = self._sink.getvalue()
        footer = len(data) - _FOOTER_END_BYTES - int.from_bytes(data[-_FOOTER_END_BYTES:-4], "little")
        metadata = read_footer(data[footer:])
        groups = [metadata.row_group(n) for n in range(metadata.num_row_groups)]
        starts = [g.column(0).dictionary_page_offset or g.column(0).data_page_offset for g in groups]

        def stretch(start: int, end: int, records: int = 0) -> Stretch:
            return Stretch(
                start, end - start, records, hashlib.sha256(memoryview(data)[start:end]).hexdigest()
            )

        return data, EventsLayout(
            stretch(0, len(data), metadata.num_rows),
            stretch(footer, len(data)),
            [stretch(*ends, g.num_rows) for ends, g in zip(pairwise([*starts, footer]), groups, strict=True)],
        )

    def _flush(self) -> None:
        if self._waiting:
            self._writer.write_table(table_of(SCHEMA, _columns_of(self._waiting)))
        self._waiting, self._raw_bytes = [], 0


def read_footer(data: bytes) -> Any:
    return pq.read_metadata(pa.BufferReader(data))


def read_group(footer: Any, number: int, place: Stretch, data: bytes, first: int, count: int) -> list[Record]:
    """Return some records of a row group, given only that group's bytes."""
    # Parquet's offsets count from the start of the file. Pages that are never touched take no memory.
    file = mmap.mmap(-1, place.offset + place.length, access=mmap.ACCESS_COPY)
    file[place.offset :] = data
    reader = pq.ParquetFile(pa.BufferReader(file), metadata=footer, pre_buffer=False)
    table = reader.read_row_group(number, use_threads=False)
    return _records_of(columns_in(_FIELDS, table.slice(first, count)))


def read_alone(data: bytes) -> Iterator[list[tuple[str, Record]]]:
    """Yield each row group of a file that has no index, checked by Parquet's own page checksums."""
    file = pq.ParquetFile(pa.BufferReader(data), page_checksum_verification=True)
    # No checksum covers the footer, and a damaged count there would hide records.
    if file.metadata.num_rows != sum(file.metadata.row_group(n).num_rows for n in range(file.num_row_groups)):
        raise ValueError("its counts differ")
    for number in range(file.num_row_groups):
        columns = columns_in(_FIELDS, file.read_row_group(number, use_threads=False))
        yield list(zip(columns[0], _records_of(columns), strict=True))


def _columns_of(records: list[tuple[Record, Received]]) -> list[Sequence[Any]]:
    events = [received.event for _, received in records]
    ids, types, event_ids, texts, *described, labels, bodies = zip(*map(astuple, events), strict=True)
    times = parse_times(list(texts))
    columns = [
        ids,
        [record.sequence for record, _ in records],
        [received.received_at for _, received in records],
        types,
        event_ids,
        times,
        [None if text == usual else text for text, usual in zip(texts, format_times(times), strict=True)],
        *described,
        [None if each is None else list(each.items()) for each in labels],
        [str(body, "utf-8", "replace") or None for body in bodies],
    ]
    # No record that Ebbtide writes today needs `line`. It keeps any other whole.
    read_back = zip(records, _lines_of(columns), strict=True)
    return [*columns, [None if back == record.line else record.line for (record, _), back in read_back]]


def _records_of(columns: Sequence[Sequence[Any]]) -> list[Record]:
    _, sequences, _, _, event_ids, *_, whole = columns
    return [
        Record(sequence, event_id, line if kept is None else kept, True)
        for sequence, event_id, line, kept in zip(
            sequences, event_ids, _lines_of(columns[:-1]), whole, strict=True
        )
    ]


def _lines_of(columns: Sequence[Sequence[Any]]) -> list[bytes]:
    ids, sequences, received, types, event_ids, times, texts, *described, labels, bodies = columns
    receipts = list(set(received))
    return lines_from(
        sequences,
        map(dict(zip(receipts, format_times(receipts), strict=True)).get, received),
        ids,
        types,
        event_ids,
        [text or usual for text, usual in zip(texts, format_times(times), strict=True)],
        *described,
        [None if each is None else dict(each) for each in labels],
        [NO_BODY if body is None else msgspec.Raw(body) for body in bodies],
    )
