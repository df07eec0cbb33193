"""How far requests to erase have come, as the api and `ebbtide erasures` tell it."""

from collections.abc import Sequence
from typing import Any

import msgspec
from sqlalchemy import Connection, func, select, tuple_

from ebbtide.domain.times import format_time
from ebbtide.domain.versions import locked_until
from ebbtide.views.erasures import Request, find_request, request_of, undecided_requests, waiting_ids
from ebbtide.views.governance import live_parts_holding
from ebbtide.views.tables import erasure_requests, removals

Json = dict[str, Any]
_REASONS_SHOWN = 3
_WITHOUT_WHO_AND_WHY = ("request_id", "requested_at", "undecided", "erased", "pending", "remaining")
_q, _r = erasure_requests.c, removals.c


def describe_request(connection: Connection, request_id: str) -> Json | None:
    request = find_request(connection, request_id)
    return _describe(connection, request) if request else None


def list_requests(
    connection: Connection, before: str, limit: int, filters: Sequence[str] = ()
) -> tuple[list[Json], str | None]:
    """Return the newest that have these filters, and the id to go on `before` if there are more."""
    query = select(erasure_requests).order_by(_q.requested_at.desc(), _q.request_id.desc()).limit(limit + 1)
    if before:
        start = connection.scalar(select(_q.requested_at).where(_q.request_id == before)) or 0
        query = query.where(tuple_(_q.requested_at, _q.request_id) < (start, before))
    spelt = (msgspec.json.encode(each).decode() for each in filters)
    rows = connection.execute(
        query.where(*(_q.filters.contains(each, autoescape=True) for each in spelt))
    ).all()
    page = [_describe(connection, request_of(row)) for row in rows[:limit]]
    return page, page[-1]["request_id"] if len(rows) > limit else None


def unfinished_requests(connection: Connection, limit: int) -> tuple[int, list[Json]]:
    """Return how many there are; and the oldest, each with an execution that is left and a part of that."""
    removing = select(_r.request_id).where(_r.pending_since.is_not(None), _r.request_id.is_not(None))
    ids = {*connection.scalars(removing.distinct()), *(r.request_id for r in undecided_requests(connection))}
    found = []
    # A request's id begins with its date.
    for request in filter(None, (describe_request(connection, each) for each in sorted(ids)[:limit])):
        left = select(_r.execution_id).where(
            _r.request_id == request["request_id"], _r.pending_since.is_not(None)
        )
        example = list(connection.scalars(left.limit(1))) or waiting_ids(connection, request["request_id"], 1)
        shown = {name: request[name] for name in _WITHOUT_WHO_AND_WHY}
        part = next(iter(live_parts_holding(connection, example).values()), None)
        found.append(shown | {"execution_id": next(iter(example), None), "part": part})
    return len(ids), found


def _describe(connection: Connection, request: Request) -> Json:
    pending, places = _left(connection, request.request_id)
    state = _state(request, pending)
    return {
        "request_id": request.request_id,
        "state": state,
        "requested_at": format_time(request.requested_at),
        "by": request.requested_by,
        "reason": request.reason,
        "filters": request.filters,
        "descendants": request.descendants,
        "undecided": request.waiting,
        "erased": request.erased,
        "skipped": request.skipped,
        "pending": pending,
        "remaining": places,
        "completed_at": format_time(request.completed_at or 0) if state == "complete" else None,
    }


def _state(request: Request, pending: int) -> str:
    if not request.is_whole:
        return "partial"
    if request.waiting:
        return "deciding"
    return "removing" if pending or request.confirmed_at is None else "complete"


def _left(connection: Connection, request_id: str) -> tuple[int, dict[str, Json]]:
    """Return how many executions some place still holds; and for each place, how many and some reasons."""
    query = select(_r.remaining, func.count()).where(
        _r.request_id == request_id, _r.pending_since.is_not(None)
    )
    pending, places = 0, dict[str, Json]()
    for remaining, count in connection.execute(query.group_by(_r.remaining).order_by(_r.remaining)):
        pending += count
        for name, why in msgspec.json.decode(remaining).items():
            place = places.setdefault(name, {"executions": 0, "reasons": []})
            place["executions"] += count
            # The lock that ends last comes first: the request waits for that one.
            reasons = sorted(dict.fromkeys([*place["reasons"], why]), key=locked_until, reverse=True)
            place["reasons"] = reasons[:_REASONS_SHOWN]
    return pending, places
