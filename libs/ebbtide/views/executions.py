"""Queries about executions."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

import msgspec
from sqlalchemy import (
    ColumnElement,
    Connection,
    Row,
    Select,
    and_,
    bindparam,
    func,
    literal_column,
    select,
    tuple_,
)

from ebbtide.domain.executions import ExecutionInfo, ExtentInfo, Failure
from ebbtide.domain.manifest import Segment
from ebbtide.domain.parts import PartRef, PartState
from ebbtide.views.batch import in_lists
from ebbtide.views.governance import find_removals
from ebbtide.views.lookups import Lookup
from ebbtide.views.summaries import read_summary
from ebbtide.views.tables import executions, extents, parts
from ebbtide.views.windows import shifted

_e = executions.c
# Spelt as in the partial index, with a literal, or the database would not use that index.
FRESH = and_(_e.waits_since.is_not(None), _e.failures == literal_column("0"))
_decode_segments = msgspec.json.Decoder(list[Segment]).decode


class _ByIds:
    """The queries that load executions by id."""

    def __init__(self, statement: Select[*tuple[Any, ...]], key: ColumnElement[str]) -> None:
        self._one = Lookup(statement.where(key == bindparam("id")))
        self._many = statement.where(key.in_(bindparam("ids", expanding=True)))

    def __call__(self, connection: Connection, ids: Sequence[str]) -> Iterable[Row[Any]]:
        if len(ids) == 1:
            return self._one(connection, id=ids[0])
        return connection.execute(self._many, {"ids": ids})


_executions_of = _ByIds(select(executions), _e.execution_id)
_extents_of = _ByIds(
    select(extents, parts.c.size_bytes, parts.c.sha256, parts.c.evicted_to, parts.c.state)
    .join(parts, parts.c.name == extents.c.part)
    .order_by(extents.c.min_sequence),
    extents.c.execution_id,
)
_children_of = _ByIds(
    select(_e.parent_id, func.count().label("children")).group_by(_e.parent_id), _e.parent_id
)


def count_children(connection: Connection, ids: Iterable[str]) -> Counter[str]:
    rows = (row for some in in_lists(ids) for row in _children_of(connection, some))
    return Counter({row.parent_id: row.children for row in rows})


def find_executions(connection: Connection, ids: Iterable[str]) -> dict[str, ExecutionInfo]:
    """Return the executions that the views know, each with its extents."""
    found: dict[str, ExecutionInfo] = {}
    for some in in_lists(ids):
        found |= {row.execution_id: info_of(row) for row in _executions_of(connection, some)}
        if removed := [key for key in some if key in found and found[key].removed_through]:
            for key, removal in find_removals(connection, removed).items():
                found[key].tombstone = removal.tombstone
        if (
            any(found[key].waits_since is not None for key in some if key in found)
            and (windows := shifted(connection)).any_shift
        ):
            for key, since in connection.execute(
                select(_e.execution_id, windows.waits_since).where(_e.execution_id.in_(some))
            ):
                found[key].waits_since = since
        for row in _extents_of(connection, some):
            part = PartRef(row.part, row.size_bytes, row.sha256, row.evicted_to is not None)
            found[row.execution_id].extents.append(
                ExtentInfo(
                    part,
                    row.min_sequence,
                    row.max_sequence,
                    row.record_count,
                    row.raw_bytes,
                    row.state == PartState.SET_ASIDE,
                )
            )
    return found


def unindexed(dialect: str, column: ColumnElement[str]) -> ColumnElement[str]:
    """SQLite has no statistics here, and would as soon start from an index that spans all of history."""
    return column.concat(literal_column("''")) if dialect == "sqlite" else column


def first_sequence_of(connection: Connection, execution_id: str) -> int:
    return connection.scalar(select(_e.first_sequence).where(_e.execution_id == execution_id)) or 0


def failed_ids(connection: Connection) -> list[str]:
    return list(connection.scalars(select(_e.execution_id).where(_e.retry_at.is_not(None))))


def stale_ids(connection: Connection, begun_before: int) -> list[str]:
    return list(connection.scalars(select(_e.execution_id).where(FRESH, _e.claimed_at <= begun_before)))


def failing_executions(
    connection: Connection, limit: int, workflow: str | None = None
) -> list[ExecutionInfo]:
    query = select(executions).where(_e.retry_at.is_not(None)).order_by(_e.retry_at).limit(limit)
    if workflow is not None:
        query = query.where(unindexed(connection.dialect.name, _e.workflow) == workflow)
    return [info_of(row) for row in connection.execute(query)]


def archived_ids(connection: Connection, after: str, limit: int) -> list[str]:
    """Return those in the per-execution layout."""
    query = select(_e.execution_id).where(
        _e.execution_id > after, _e.archived_through > _e.removed_through, _e.packed_records.is_(None)
    )
    return list(connection.scalars(query.order_by(_e.execution_id).limit(limit)))


def packed_executions(
    connection: Connection, after: tuple[int, str], limit: int
) -> list[tuple[int, str, int]]:
    """Return how far each is archived, its id and its count of records, much in the order of the packs."""
    order = (_e.archived_through, _e.execution_id)
    query = select(*order, _e.packed_records).where(_e.packed_records.is_not(None), tuple_(*order) > after)
    return [(row[0], row[1], row[2]) for row in connection.execute(query.order_by(*order).limit(limit))]


def longest_silent(
    connection: Connection, after: tuple[int, str] | None, limit: int
) -> list[tuple[int, str]]:
    """Return running executions, each after the time when its last sealed event came, earliest first."""
    order = (_e.last_received_at, _e.execution_id)
    query = select(*order).where(_e.ended_at.is_(None), _e.source != literal_column("'removed'"))
    if after is not None:
        query = query.where(tuple_(*order) > after)
    return [(row[0], row[1]) for row in connection.execute(query.order_by(*order).limit(limit))]


def info_of(row: Row[Any]) -> ExecutionInfo:
    return ExecutionInfo(
        execution_id=row.execution_id,
        shard=row.shard,
        summary=read_summary(row) if row.summary else None,
        last_sequence=row.last_sequence,
        left_hot_through=row.left_hot_through,
        archived_through=row.archived_through,
        archived_at=row.archived_at,
        packed_records=row.packed_records,
        sequence_sum=row.sequence_sum,
        segments=_decode_segments(row.segments),
        date_references=msgspec.json.decode(row.date_references),
        removed_through=row.removed_through,
        incomplete=row.incomplete,
        waits_since=row.waits_since,
        started=row.started,
        damage=row.damage,
        failures=row.failures,
        failure=msgspec.json.decode(row.failure, type=Failure) if row.failure else None,
        retry_at=row.retry_at,
    )
