"""What importing a table would take, from a sample of its first rows."""

import time
from dataclasses import dataclass
from functools import partial

from ebbtide.domain.records import Record, join_records, make_record
from ebbtide.domain.times import format_time
from ebbtide.importers.table.catalog import Table, estimate_rows
from ebbtide.importers.table.database import Database
from ebbtide.importers.table.mapper import TableMapper
from ebbtide.importers.table.scanner import every_row
from ebbtide.parts.format import compress

_SAMPLE_ROWS = 50_000
_SAMPLE_BYTES = 32 * 1024 * 1024
_FRAME_BYTES = 128 * 1024
_INDEX_BYTES_EACH = 50
_MANIFEST_BYTES_EACH = 1100
"""With the date reference."""
_REQUESTS_EACH = 7


@dataclass(frozen=True, slots=True)
class Estimate:
    """What the import of a whole table would take."""

    rows: int
    sampled_rows: int
    executions: int
    finished: int
    hot_bytes: int
    archive_bytes: int
    store_requests: int
    seconds: float


def estimate(database: Database, table: Table, mapper: TableMapper, max_rate: float | None) -> Estimate:
    total = database.read(partial(estimate_rows, table=table))
    histories: dict[str, list[Record]] = {}
    finished: set[str] = set()
    sampled = size = 0
    started, received_at = time.monotonic(), format_time(time.time_ns() // 1000).encode()
    for rows in every_row(database, table):
        for event, line in filter(None, mapper.page(rows)):
            size += len(line)
            histories.setdefault(event.execution_id, []).append(make_record(event, size // 256, received_at))
            finished.update([event.execution_id] if event.outcome else [])
        sampled += len(rows)
        if sampled >= _SAMPLE_ROWS or size >= _SAMPLE_BYTES:
            break
    else:
        total = sampled
    scale = max(total, sampled) / max(sampled, 1)
    seconds = max((time.monotonic() - started) * scale, total / max_rate if max_rate else 0)
    lines = b"".join(map(join_records, histories.values()))
    packed = sum(len(compress(lines[at : at + _FRAME_BYTES])) for at in range(0, len(lines), _FRAME_BYTES))
    archived = sum(len(join_records(histories[key])) + _MANIFEST_BYTES_EACH for key in finished)
    return Estimate(
        rows=max(total, sampled),
        sampled_rows=sampled,
        executions=round(len(histories) * scale),
        finished=round(len(finished) * scale),
        hot_bytes=round((packed + _INDEX_BYTES_EACH * len(histories)) * scale),
        archive_bytes=round(archived * scale),
        store_requests=round(len(finished) * scale) * _REQUESTS_EACH,
        seconds=seconds,
    )
