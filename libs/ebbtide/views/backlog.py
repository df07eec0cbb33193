"""Queries about the executions that wait for the archive."""

from dataclasses import dataclass
from functools import lru_cache

from sqlalchemy import (
    BigInteger,
    ColumnElement,
    Connection,
    ScalarSelect,
    and_,
    bindparam,
    case,
    func,
    or_,
    select,
)

from ebbtide.domain.packs import CUT_EXECUTIONS, Waiting
from ebbtide.views.executions import FRESH
from ebbtide.views.tables import executions, extents
from ebbtide.views.windows import Shifted, shifted

_e = executions.c
_DUE_BEFORE, _NOW = bindparam("due_before", type_=BigInteger), bindparam("now", type_=BigInteger)
_FAILING = _e.retry_at.is_not(None)
_UNCLAIMED = or_(_e.claimed_by.is_(None), _e.claimed_by.not_in(bindparam("others", expanding=True)))
_WAITING_SPAN = bindparam("failed_before", type_=BigInteger), bindparam("failed_after", type_=BigInteger)
_RETRY_IDS = (
    select(_e.execution_id)
    .where(_FAILING, _UNCLAIMED, or_(_e.retry_at <= _NOW, ~_e.failed_at.between(*_WAITING_SPAN)))
    .order_by(_e.retry_at)
    .limit(bindparam("limit"))
)


@dataclass(frozen=True, slots=True)
class Backlog:
    """How many executions wait for the archive."""

    due: int
    waiting: int
    failing: int


class _Statements:
    """The queries about the backlog."""

    def __init__(self, windows: Shifted) -> None:
        since = windows.waits_since
        due = and_(FRESH, _e.waits_since <= _DUE_BEFORE - windows.least_shift, since <= _DUE_BEFORE)
        waiting = and_(FRESH, since > _DUE_BEFORE)
        self.due_ids = (
            select(_e.execution_id).where(due, _UNCLAIMED).order_by(_e.waits_since).limit(bindparam("limit"))
        )
        self.next_times = select(
            select(func.min(since)).where(waiting).scalar_subquery(),
            select(func.min(_e.retry_at)).where(_FAILING, _e.retry_at > _NOW).scalar_subquery(),
        )
        raw_bytes = select(func.sum(extents.c.raw_bytes)).where(extents.c.execution_id == _e.execution_id)
        some = (
            select(
                since.label("since"),
                _e.last_received_at,
                _e.requested,
                _e.damage,
                raw_bytes.scalar_subquery().label("raw"),
            )
            .where(due, _UNCLAIMED)
            .order_by(_e.waits_since)
            .limit(CUT_EXECUTIONS)
            .subquery()
        )
        due_at = some.c.since + (_NOW - _DUE_BEFORE)
        self.waiting = select(
            func.count(),
            func.sum(some.c.raw),
            func.min(case((due_at > some.c.last_received_at, due_at), else_=some.c.last_received_at)),
            func.max(case((or_(some.c.requested, some.c.damage.is_not(None)), 1), else_=0)),
        )
        self.counts = select(_count(due), _count(waiting), _count(_FAILING))


_statements_for = lru_cache(maxsize=4)(_Statements)


def due_ids(connection: Connection, due_before: int, limit: int, others: list[str]) -> list[str]:
    """Return due executions that have not failed and are not the others', the longest waiting first."""
    query = _statements_for(shifted(connection)).due_ids
    return list(connection.scalars(query, {"due_before": due_before, "limit": limit, "others": others}))


def waiting_for_a_pack(
    connection: Connection, due_before: int, now: int, others: list[str]
) -> Waiting | None:
    query = _statements_for(shifted(connection)).waiting
    count, raw, since, urgent = connection.execute(
        query, {"due_before": due_before, "now": now, "others": others}
    ).one()
    return Waiting(count, int(raw or 0), since, bool(urgent)) if count else None


def retry_ids(
    connection: Connection, now: int, failed_before: int, failed_after: int, limit: int, others: list[str]
) -> list[str]:
    """Return failed executions whose wait is over, and those whose failure is dated outside the two times."""
    span = {"failed_before": failed_before, "failed_after": failed_after}
    return list(connection.scalars(_RETRY_IDS, span | {"now": now, "limit": limit, "others": others}))


def next_due(connection: Connection, due_before: int, now: int) -> int | None:
    """Return how long it is until more work falls due."""
    query = _statements_for(shifted(connection)).next_times
    end, retry = connection.execute(query, {"due_before": due_before, "now": now}).one()
    waits = [at - start for at, start in ((end, due_before), (retry, now)) if at is not None]
    return min(waits, default=None)


def count_backlog(connection: Connection, due_before: int) -> Backlog:
    query = _statements_for(shifted(connection)).counts
    return Backlog(*connection.execute(query, {"due_before": due_before}).one())


def _count(condition: ColumnElement[bool]) -> ScalarSelect[int]:
    return select(func.count()).select_from(executions).where(condition).scalar_subquery()
