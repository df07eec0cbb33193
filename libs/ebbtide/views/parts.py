"""Queries about parts."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from sqlalchemy import ColumnElement, Connection, Select, and_, bindparam, exists, func, or_, select, true

from ebbtide.domain.parts import PartInfo, PartRef, PartState
from ebbtide.domain.traits import Stretch, Traits
from ebbtide.views.batch import in_lists
from ebbtide.views.log import decode_ranges
from ebbtide.views.tables import copies, executions, extents, parts, shards
from ebbtide.views.windows import shifted

_p, _e = parts.c, executions.c
NEEDED = and_(
    extents.c.max_sequence > _e.removed_through,
    or_(extents.c.max_sequence > _e.archived_through, _e.damage.is_not(None)),
)
"""Of extents joined to executions: the archive is not known to stand in for these records."""


class _PartsWhere:
    """A query for the parts that meet one condition."""

    def __init__(self, condition: ColumnElement[bool]) -> None:
        self._copies = select(copies).join(parts, _p.name == copies.c.part).where(condition)
        self._parts = select(parts).where(condition).order_by(_p.shard, _p.min_sequence, _p.name)

    def __call__(self, connection: Connection, **values: object) -> list[PartInfo]:
        found = [row._asdict() for row in connection.execute(self._parts, values)]
        held: defaultdict[str, set[str]] = defaultdict(set)
        for part, replica in connection.execute(self._copies, values) if found else ():
            held[part].add(replica)
        for fields in found:
            fields["state"] = PartState(fields["state"])
            fields["tail_ranges"] = decode_ranges(fields["tail_ranges"])
        return [PartInfo(**fields, copies=frozenset(held[fields["name"]])) for fields in found]


def _in_parts(*columns: ColumnElement[Any]) -> Select[*tuple[Any, ...]]:
    joined = select(*columns).join_from(extents, executions, extents.c.execution_id == _e.execution_id)
    return joined.where(extents.c.part.in_(bindparam("names", expanding=True)))


_copy = copies.alias()
_ON_REPLICA = exists().where(_copy.c.part == _p.name, _copy.c.replica == bindparam("replica"))
_IS_RETIRED = _p.state.in_([PartState.PRUNED, PartState.COMPACTED])
_TRIMMED_THROUGH = select(shards.c.trimmed_through).where(shards.c.shard == _p.shard).scalar_subquery()
_current = _PartsWhere(
    or_(
        _p.state == PartState.LIVE, _p.state == PartState.SET_ASIDE, _p.local, _p.tail_last > _TRIMMED_THROUGH
    )
)
_retired_on = _PartsWhere(and_(_ON_REPLICA, _IS_RETIRED))
_lossless_on = _PartsWhere(and_(_ON_REPLICA, _p.state == PartState.COMPACTED, _p.dropped_records == 0))
_all = _PartsWhere(true())
_evicted = _PartsWhere(and_(_p.state == PartState.LIVE, _p.evicted_to.is_not(None)))
_retired_overlapping = _PartsWhere(
    and_(
        _IS_RETIRED,
        _p.shard == bindparam("shard"),
        _p.min_sequence <= bindparam("last"),
        _p.max_sequence >= bindparam("first"),
    )
)
_ANNOUNCED = (
    select(extents, _p.size_bytes, _p.sha256, _p.evicted_to, _p.oldest_received_at)
    .join(parts, _p.name == extents.c.part)
    .where(extents.c.execution_id.in_(bindparam("ids", expanding=True)), _p.state == PartState.LIVE)
)
_SETTLED = _in_parts(_e.execution_id, _e.archived_through, _e.removed_through, _e.damage)
_FIRST_NEEDED = (
    _in_parts(_e.execution_id, extents.c.min_sequence, _e.status, _e.first_received_at, _e.last_received_at)
    .where(NEEDED)
    .order_by(extents.c.min_sequence)
    .limit(1)
)

Announced = dict[PartRef, dict[str, Stretch]]
"""For each live part, where some executions' records lie in it. The stretches have no traits."""


@dataclass(frozen=True, slots=True)
class Blocker:
    """The execution that holds the floor back."""

    execution_id: str
    sequence: int
    part: str
    status: str
    first_received_at: int
    last_received_at: int


def current_parts(connection: Connection, shard: int | None = None) -> list[PartInfo]:
    """Return, oldest first, the parts that are live, still on the hot volume, or still in the tail."""
    found = [part for part in _current(connection) if shard in (None, part.shard)]
    if (windows := shifted(connection)).any_shift:
        waiting = {part.name: part for part in found if part.latest_end is not None}
        query = _in_parts(extents.c.part, func.max(windows.waits_since)).where(NEEDED, _e.failures == 0)
        for some in in_lists(waiting):
            for name, latest_end in connection.execute(query.group_by(extents.c.part), {"names": some}):
                waiting[name].latest_end = waiting[name].latest_end if latest_end is None else latest_end
    return found


def retired_parts_on(connection: Connection, replica: str, *, lossless_only: bool) -> list[PartInfo]:
    """Return the pruned and compacted parts of which a replica holds a copy."""
    return (_lossless_on if lossless_only else _retired_on)(connection, replica=replica)


def all_parts(connection: Connection) -> list[PartInfo]:
    """Return every part of which some store is known to hold a file."""
    return _all(connection)


def retired_overlapping(connection: Connection, shard: int, first: int, last: int) -> list[PartInfo]:
    return _retired_overlapping(connection, shard=shard, first=first, last=last)


def extents_of(connection: Connection, name: str) -> dict[str, tuple[int, int, int]] | None:
    """Return each execution's count and bounds in a part; None if the part is no longer live."""
    if connection.scalar(select(_p.state).where(_p.name == name)) != PartState.LIVE:
        return None
    rows = connection.execute(select(extents).where(extents.c.part == name))
    return {row.execution_id: (row.record_count, row.min_sequence, row.max_sequence) for row in rows}


def evicted_parts(connection: Connection) -> list[PartInfo]:
    return _evicted(connection)


def announced_for(connection: Connection, ids: Iterable[str]) -> Announced:
    found: Announced = {}
    for some in in_lists(ids):
        for row in connection.execute(_ANNOUNCED, {"ids": some}):
            ref = PartRef(row.part, row.size_bytes, row.sha256, row.evicted_to is not None)
            stretch = Stretch(row.min_sequence, row.max_sequence, Traits(), row.oldest_received_at)
            found.setdefault(ref, {})[row.execution_id] = stretch
    return found


def settled_in(connection: Connection, names: list[str]) -> dict[str, int]:
    """Return, for executions in these parts, the sequence through which they are archived or removed."""
    settled = {}
    for some in in_lists(names):
        for row in connection.execute(_SETTLED, {"names": some}):
            settled[row.execution_id] = max(row.removed_through, 0 if row.damage else row.archived_through)
    return settled


def within_window_in(connection: Connection, names: list[str], due_before: int | None) -> list[str]:
    """Return the finished executions in these parts that are not due yet, the first to end first.

    Without `due_before`, return all that wait and have not been asked for.
    """
    found: set[tuple[int, str]] = set()
    query = _in_parts(_e.waits_since, _e.execution_id).where(
        _e.waits_since.is_not(None) & ~_e.requested
        if due_before is None
        else shifted(connection).waits_since > due_before
    )
    for some in in_lists(names):
        found.update(
            (row.waits_since, row.execution_id) for row in connection.execute(query, {"names": some})
        )
    return [execution_id for _, execution_id in sorted(found)]


def holders_of(connection: Connection, name: str, limit: int) -> list[str]:
    """Return executions that keep a part, those that have not ended first."""
    query = (
        _in_parts(_e.execution_id).where(NEEDED).order_by(_e.ended_at.is_not(None), extents.c.min_sequence)
    )
    return list(connection.scalars(query.limit(limit), {"names": [name]}))


def find_blocker(connection: Connection, live: list[PartInfo]) -> Blocker | None:
    """Return the execution with the lowest hot sequence that the archive does not hold."""
    found: Blocker | None = None
    for part in sorted((part for part in live if part.needed_bytes), key=lambda part: part.min_sequence):
        if found and found.sequence < part.min_sequence:
            break
        row = connection.execute(_FIRST_NEEDED, {"names": [part.name]}).first()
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
