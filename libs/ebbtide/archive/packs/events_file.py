"""A pack's events, as Parquet. A record reads back byte for byte."""

import hashlib
import io
import mmap
from collections.abc import Iterator
from functools import lru_cache
from itertools import pairwise
from typing import Any

import msgspec
import pyarrow as pa
import pyarrow.parquet as pq

from ebbtide.archive.packs.layout import EventsLayout, Stretch
from ebbtide.archive.packs.parquet import INSTANT, LABELS, NUMBER, REFS, TEXT, open_writer, rows_in, table_of
from ebbtide.domain.events import NO_BODY, Event
from ebbtide.domain.records import Received, Record, make_record
from ebbtide.domain.times import format_time, parse_time

GROUP_RAW_BYTES = 256 * 1024
SCHEMA = pa.schema(
    {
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
)
_REPEATING = ("execution_id", "event_type", "outcome", "workflow", "kind")
_FOOTER_END_BYTES = 8


class EventsWriter:
    """Holds one row group, and the compressed file so far."""

    def __init__(self) -> None:
        self._sink = io.BytesIO()
        self._writer = open_writer(self._sink, SCHEMA, _REPEATING, ("execution_id", "time"))
        self._rows: list[tuple[Any, ...]] = []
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
            self._rows.append(_row_of(record, received))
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
        if self._rows:
            self._writer.write_table(table_of(SCHEMA, self._rows))
        self._rows, self._raw_bytes = [], 0


def read_footer(data: bytes) -> Any:
    return pq.read_metadata(pa.BufferReader(data))


def read_group(footer: Any, number: int, place: Stretch, data: bytes, first: int, count: int) -> list[Record]:
    """Return some records of a row group, given only that group's bytes."""
    # Parquet's offsets count from the start of the file. Pages that are never touched take no memory.
    file = mmap.mmap(-1, place.offset + place.length)
    file[place.offset :] = data
    table = pq.ParquetFile(pa.BufferReader(file), metadata=footer).read_row_group(number, use_threads=False)
    return [_record_of(*row) for row in rows_in(SCHEMA, table.slice(first, count))]


def read_alone(data: bytes) -> Iterator[list[tuple[str, Record]]]:
    """Yield each row group of a file that has no index, checked by Parquet's own page checksums."""
    file = pq.ParquetFile(pa.BufferReader(data), page_checksum_verification=True)
    # No checksum covers the footer, and a damaged count there would hide records.
    if file.metadata.num_rows != sum(file.metadata.row_group(n).num_rows for n in range(file.num_row_groups)):
        raise ValueError("its counts differ")
    for number in range(file.num_row_groups):
        yield [
            (row[0], _record_of(*row))
            for row in rows_in(SCHEMA, file.read_row_group(number, use_threads=False))
        ]


def _row_of(record: Record, received: Received) -> tuple[Any, ...]:
    event, time = received.event, None if received.event.time is None else parse_time(received.event.time)
    row = (
        event.execution_id,
        record.sequence,
        received.received_at,
        event.event_type,
        event.event_id,
        time,
        None if time is None or _time_text(time) == event.time else event.time,
        event.outcome,
        event.workflow,
        event.kind,
        event.parent_id,
        event.refs,
        None if event.labels is None else list(event.labels.items()),
        bytes(event.body).decode(errors="replace") or None,
    )
    # No record that Ebbtide writes today needs `line`. It keeps any other whole.
    return (*row, None if _record_of(*row, None).line == record.line else record.line)


def _record_of(*row: Any) -> Record:
    (
        execution_id,
        sequence,
        received_at,
        event_type,
        event_id,
        time,
        time_text,
        *described,
        labels,
        body,
        line,
    ) = row
    if line is not None:
        return Record(sequence, event_id, line, archived=True)
    event = Event(
        execution_id,
        event_type,
        event_id,
        time_text or (time if time is None else _time_text(time)),
        *described,
    )
    event.labels = None if labels is None else dict(labels)
    event.body = NO_BODY if body is None else msgspec.Raw(body)
    return Record(
        sequence, event_id, make_record(event, sequence, _time_text(received_at).encode()).line, archived=True
    )


_time_text = lru_cache(maxsize=1024)(format_time)
