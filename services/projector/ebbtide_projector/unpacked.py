"""The running totals of what the archive holds in the per-execution layout, which is too large to list."""

import msgspec
from sqlalchemy import Connection, select, update

from ebbtide.domain.manifest import Segment
from ebbtide.views.batch import Row
from ebbtide.views.reset import lock_position
from ebbtide.views.tables import executions, progress

_decode_segments = msgspec.json.Decoder(list[Segment]).decode
_UNPACKED = select(executions.c.segments, executions.c.date_references).where(executions.c.segments != "[]")


def count_change(totals: Row, old: Row | None, new: Row | None) -> None:
    before, after = ((row["segments"], row["date_references"]) if row else ("[]", "[]") for row in (old, new))
    if before != after and totals["unpacked_objects"] is not None:
        _add(totals, -1, *before)
        _add(totals, 1, *after)


def count_all(connection: Connection) -> None:
    """For views that have no totals yet: new ones, and those that release 0.1.0 wrote or snapshotted."""
    lock_position(connection)
    totals = {"unpacked_objects": 0, "unpacked_bytes": 0}
    for segments, date_references in connection.execute(_UNPACKED.execution_options(yield_per=5000)):
        _add(totals, 1, segments, date_references)
    connection.execute(update(progress).values(totals))


def _add(totals: Row, sign: int, stored_segments: str, date_references: str) -> None:
    if segments := _decode_segments(stored_segments):
        manifests = 1
        objects = len(segments) + manifests + len(msgspec.json.decode(date_references))
        totals["unpacked_objects"] += sign * objects
        totals["unpacked_bytes"] += sign * sum(segment.size_bytes for segment in segments)
