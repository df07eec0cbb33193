"""Queries about parts."""

from collections import defaultdict
from dataclasses import dataclass

import msgspec
from sqlalchemy import ColumnElement, Connection, and_, exists, or_, select

from ebbtide.domain.parts import PartInfo
from ebbtide.domain.ranges import Range
from ebbtide.views.tables import copies, executions, extents, parts, shards

_p, _e = parts.c, executions.c
NEEDED = and_(
    extents.c.max_sequence > _e.removed_through,
    or_(extents.c.max_sequence > _e.archived_through, _e.damage.is_not(None)),
)
"""Of extents joined to executions: the archive is not known to stand in for these records."""


@dataclass(frozen=True, slots=True)
class Blocker:
    execution_id: str
    sequence: int
    part: str
    status: str
    first_received_at: int


def current_parts(connection: Connection, shard: int | None = None) -> list[PartInfo]:
    """Return, oldest first, the parts that are live, still on the hot volume, or still in the tail."""
    trimmed_through = select(shards.c.trimmed_through).where(shards.c.shard == _p.shard).scalar_subquery()
    current = or_(_p.state.in_(["live", "set_aside"]), _p.local, _p.tail_last > trimmed_through)
    return _parts(connection, current if shard is None else and_(current, _p.shard == shard))


def retired_parts_on(connection: Connection, replica: str, *, lossless_only: bool) -> list[PartInfo]:
    """Return the pruned and compacted parts of which a replica holds a copy."""
    copy = copies.alias()
    held = exists().where(copy.c.part == _p.name, copy.c.replica == replica)
    lossless = and_(_p.state == "compacted", _p.dropped_records == 0)
    return _parts(
        connection, and_(held, lossless if lossless_only else _p.state.in_(["pruned", "compacted"]))
    )


def find_blocker(connection: Connection, live: list[PartInfo]) -> Blocker | None:
    """Return the execution with the lowest hot sequence that the archive does not hold."""
    found: Blocker | None = None
    for part in sorted((part for part in live if part.needed_bytes), key=lambda part: part.min_sequence):
        if found and found.sequence < part.min_sequence:
            break
        row = connection.execute(
            select(_e.execution_id, extents.c.min_sequence, _e.status, _e.first_received_at)
            .join_from(extents, executions, extents.c.execution_id == _e.execution_id)
            .where(extents.c.part == part.name, NEEDED)
            .order_by(extents.c.min_sequence)
            .limit(1)
        ).first()
        if row and (found is None or row.min_sequence < found.sequence):
            found = Blocker(row.execution_id, row.min_sequence, part.name, row.status, row.first_received_at)
    return found


def _parts(connection: Connection, condition: ColumnElement[bool]) -> list[PartInfo]:
    held: defaultdict[str, set[str]] = defaultdict(set)
    for copy in connection.execute(select(copies).join(parts, _p.name == copies.c.part).where(condition)):
        held[copy.part].add(copy.replica)
    query = select(parts).where(condition).order_by(_p.shard, _p.min_sequence, _p.name)
    found = [dict(row) for row in connection.execute(query).mappings()]
    for fields in found:
        fields["tail_ranges"] = msgspec.json.decode(fields["tail_ranges"], type=list[Range])
    return [PartInfo(**fields, copies=frozenset(held[fields["name"]])) for fields in found]
