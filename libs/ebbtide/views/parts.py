"""Queries about parts."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import msgspec
from sqlalchemy import ColumnElement, Connection, Select, and_, exists, func, or_, select, true

from ebbtide.domain.parts import PartInfo
from ebbtide.domain.ranges import Range
from ebbtide.views.batch import in_lists
from ebbtide.views.tables import copies, executions, extents, parts, shards
from ebbtide.views.windows import shifted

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
    last_received_at: int


def current_parts(connection: Connection, shard: int | None = None) -> list[PartInfo]:
    """Return, oldest first, the parts that are live, still on the hot volume, or still in the tail."""
    trimmed_through = select(shards.c.trimmed_through).where(shards.c.shard == _p.shard).scalar_subquery()
    current = or_(_p.state.in_(["live", "set_aside"]), _p.local, _p.tail_last > trimmed_through)
    found = _parts(connection, current if shard is None else and_(current, _p.shard == shard))
    if (windows := shifted(connection)).any_shift:
        waiting = {part.name: part for part in found if part.latest_end is not None}
        for some in in_lists(waiting):
            query = _in_parts(some, extents.c.part, func.max(windows.waits_since)).where(
                NEEDED, _e.failures == 0
            )
            for name, latest_end in connection.execute(query.group_by(extents.c.part)):
                waiting[name].latest_end = waiting[name].latest_end if latest_end is None else latest_end
    return found


def retired_parts_on(connection: Connection, replica: str, *, lossless_only: bool) -> list[PartInfo]:
    """Return the pruned and compacted parts of which a replica holds a copy."""
    copy = copies.alias()
    held = exists().where(copy.c.part == _p.name, copy.c.replica == replica)
    lossless = and_(_p.state == "compacted", _p.dropped_records == 0)
    return _parts(
        connection, and_(held, lossless if lossless_only else _p.state.in_(["pruned", "compacted"]))
    )


def all_parts(connection: Connection) -> list[PartInfo]:
    """Return every part of which some store is known to hold a file."""
    return _parts(connection, true())


def retired_overlapping(connection: Connection, shard: int, first: int, last: int) -> list[PartInfo]:
    retired = and_(_p.state.in_(["pruned", "compacted"]), _p.shard == shard)
    return _parts(connection, and_(retired, _p.min_sequence <= last, _p.max_sequence >= first))


def extents_of(connection: Connection, name: str) -> dict[str, tuple[int, int, int]] | None:
    """Return each execution's count and bounds in a part; None if the part is no longer live."""
    if connection.scalar(select(_p.state).where(_p.name == name)) != "live":
        return None
    rows = connection.execute(select(extents).where(extents.c.part == name))
    return {row.execution_id: (row.record_count, row.min_sequence, row.max_sequence) for row in rows}


def evicted_parts(connection: Connection) -> list[PartInfo]:
    return _parts(connection, and_(_p.state == "live", _p.evicted_to.is_not(None)))


def settled_in(connection: Connection, names: list[str]) -> dict[str, int]:
    """Return, for executions in these parts, the sequence through which they are archived or removed."""
    settled = {}
    for some in in_lists(names):
        query = _in_parts(some, _e.execution_id, _e.archived_through, _e.removed_through, _e.damage)
        for row in connection.execute(query):
            settled[row.execution_id] = max(row.removed_through, 0 if row.damage else row.archived_through)
    return settled


def within_window_in(connection: Connection, names: list[str], due_before: int) -> list[str]:
    """Return the finished executions in these parts that are not due yet, the first to end first."""
    found: set[tuple[int, str]] = set()
    for some in in_lists(names):
        query = _in_parts(some, _e.waits_since, _e.execution_id).where(
            shifted(connection).waits_since > due_before
        )
        found.update((row.waits_since, row.execution_id) for row in connection.execute(query))
    return [execution_id for _, execution_id in sorted(found)]


def holders_of(connection: Connection, name: str, limit: int) -> list[str]:
    """Return executions that keep a part, those that have not ended first."""
    query = _in_parts([name], _e.execution_id).where(NEEDED)
    return list(
        connection.scalars(query.order_by(_e.ended_at.is_not(None), extents.c.min_sequence).limit(limit))
    )


def _in_parts(names: Sequence[str], *columns: ColumnElement[Any]) -> Select[*tuple[Any, ...]]:
    joined = select(*columns).join_from(extents, executions, extents.c.execution_id == _e.execution_id)
    return joined.where(extents.c.part.in_(names))


def find_blocker(connection: Connection, live: list[PartInfo]) -> Blocker | None:
    """Return the execution with the lowest hot sequence that the archive does not hold."""
    found: Blocker | None = None
    for part in sorted((part for part in live if part.needed_bytes), key=lambda part: part.min_sequence):
        if found and found.sequence < part.min_sequence:
            break
        row = connection.execute(
            _in_parts(
                [part.name],
                _e.execution_id,
                extents.c.min_sequence,
                _e.status,
                _e.first_received_at,
                _e.last_received_at,
            )
            .where(NEEDED)
            .order_by(extents.c.min_sequence)
            .limit(1)
        ).first()
        if row and (found is None or row.min_sequence < found.sequence):
            found = Blocker(
                row.execution_id,
                row.min_sequence,
                part.name,
                row.status,
                row.first_received_at,
                row.last_received_at,
            )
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
