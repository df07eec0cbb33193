"""Which running executions take up the hot store."""

from dataclasses import dataclass

from sqlalchemy import Connection, Float, and_, cast, func, literal_column, select

from ebbtide.domain.parts import PartState
from ebbtide.views.tables import executions, extents, parts

_e, _p = executions.c, parts.c
# An execution's share of a part's file, by the size of its records.
_BYTES = (
    select(func.sum(cast(extents.c.raw_bytes, Float) * _p.size_bytes / _p.raw_bytes))
    .join_from(extents, parts, _p.name == extents.c.part)
    .where(extents.c.execution_id == _e.execution_id, _p.state == PartState.LIVE, _p.local, _p.raw_bytes > 0)
    .scalar_subquery()
)
# Spelt as in the partial index, so that the cost never follows the archive's size.
_RUNNING = and_(_e.ended_at.is_(None), _e.source != literal_column("'removed'"))


@dataclass(frozen=True, slots=True)
class Largest:
    """The largest of some running executions, and the count and bytes of them all."""

    execution_id: str
    size_bytes: int
    last_received_at: int
    count: int
    total_bytes: int


def largest_running(connection: Connection, heard_before: int) -> Largest | None:
    each = (
        select(_e.execution_id, func.coalesce(_BYTES, 0).label("size"), _e.last_received_at)
        .where(_RUNNING, _e.last_received_at <= heard_before)
        .subquery()
    )
    query = select(each, func.count().over(), func.sum(each.c.size).over())
    row = connection.execute(query.order_by(each.c.size.desc(), each.c.execution_id).limit(1)).first()
    return Largest(row[0], round(row[1]), row[2], row[3], round(row[4])) if row and row[1] else None
