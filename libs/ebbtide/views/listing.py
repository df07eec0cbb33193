"""Listing executions, newest first, at a cost that does not follow the archive's size."""

from dataclasses import dataclass, field
from functools import lru_cache
from itertools import product
from typing import Any

from sqlalchemy import (
    BigInteger,
    ColumnElement,
    Connection,
    FromClause,
    Integer,
    Select,
    and_,
    bindparam,
    exists,
    select,
    tuple_,
    union_all,
)

from ebbtide.domain.events import OUTCOMES
from ebbtide.domain.executions import ExecutionInfo
from ebbtide.domain.summary import RUNNING
from ebbtide.views.executions import info_of, unindexed
from ebbtide.views.tables import TEXT, executions, labels

Query = Select[*tuple[Any, ...]]
_e = executions.c
_EQUALS = ("workflow", "status", "parent_id", "source")
_EVERY = {"status": (RUNNING, *OUTCOMES), "source": ("hot", "archive")}
_LIMIT = bindparam("limit", type_=Integer)


@dataclass(frozen=True, slots=True, kw_only=True)
class Listing:
    """The filters of a listing, and which page of it is wanted."""

    workflow: str | None = None
    status: str | None = None
    labels: list[str] = field(default_factory=list)
    parent_id: str | None = None
    source: str | None = None
    started_from: int | None = None
    started_to: int | None = None
    before: tuple[int, str] | None = None
    limit: int = 100


@dataclass(frozen=True, slots=True)
class _Shape:
    """All that a statement depends on. Building one takes longer than running it."""

    dialect: str
    given: frozenset[str]
    label_count: int
    leading: tuple[str, ...]


def list_executions(connection: Connection, listing: Listing) -> list[ExecutionInfo]:
    """Return a page, newest first."""
    values = {name: getattr(listing, name) for name in (*_EQUALS, "started_from", "started_to", "limit")}
    values = {name: value for name, value in values.items() if value is not None}
    values |= {f"label_{position}": pair for position, pair in enumerate(listing.labels)}
    if listing.before is not None:
        values["before_start"], values["before_id"] = listing.before
    shape = _Shape(connection.dialect.name, frozenset(values), len(listing.labels), _leading_filters(listing))
    return [info_of(row) for row in connection.execute(_statement(shape), values)]


def _leading_filters(listing: Listing) -> tuple[str, ...]:
    """Return the columns of the index to start from: the one that grows least with the archive."""
    if listing.parent_id is not None:
        return ("parent_id",)
    if listing.labels and listing.status != RUNNING:
        return ("label",)
    if listing.workflow is None or (listing.source == "hot" and listing.status != RUNNING):
        return ("status", "source")
    return ("workflow", "status")


@lru_cache(maxsize=256)
def _statement(shape: _Shape) -> Query:
    """Where a leading column is not filtered by, merge the newest of each value that it can have."""
    open_columns = [name for name in shape.leading if name in _EVERY and name not in shape.given]
    if not open_columns:
        return _newest(select(executions), shape)
    ranges = [
        select(_e.started_at, _e.execution_id).where(
            *(_e[name] == value for name, value in zip(open_columns, values, strict=True))
        )
        for values in product(*(_EVERY[name] for name in open_columns))
    ]
    merged = union_all(*(select(_newest(each, shape).subquery()) for each in ranges)).subquery()
    page = _first_page(select(merged), merged).subquery()
    query = select(executions).join_from(page, executions, _e.execution_id == page.c.execution_id)
    return _first_page(query, page)


def _newest(query: Query, shape: _Shape) -> Query:
    order: FromClause = executions
    for position in range(shape.label_count):
        label = labels.alias()
        same = and_(label.c.execution_id == _e.execution_id, label.c.started_at == _e.started_at)
        wanted = label.c.pair == bindparam(f"label_{position}")
        if position == 0 and "label" in shape.leading:
            query, order = query.join(label, same).where(wanted), label
        else:
            query = query.where(exists().where(same, wanted))
    for name in _EQUALS:
        if name in shape.given:
            column = _e[name] if name in shape.leading else unindexed(shape.dialect, _e[name])
            query = query.where(column == bindparam(name))
    if "source" not in shape.leading:
        query = query.where(_e.source != "removed")
    return _first_page(query.where(*_bounds(order, shape)), order)


def _bounds(order: FromClause, shape: _Shape) -> list[ColumnElement[bool]]:
    started_at = order.c.started_at
    before = tuple_(bindparam("before_start", type_=BigInteger), bindparam("before_id", type_=TEXT))
    bounds = {
        "started_from": started_at >= bindparam("started_from"),
        "started_to": started_at <= bindparam("started_to"),
        "before_id": tuple_(started_at, order.c.execution_id) < before,
    }
    return [bound for name, bound in bounds.items() if name in shape.given]


def _first_page(query: Query, order: FromClause) -> Query:
    return query.order_by(order.c.started_at.desc(), order.c.execution_id.desc()).limit(_LIMIT)
