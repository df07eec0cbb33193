"""Pages of executions, at a cost that does not follow the archive's size."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from math import isqrt
from typing import Any

from sqlalchemy import Connection

from ebbtide.domain.events import OUTCOMES
from ebbtide.domain.filters import Filters, Order
from ebbtide.domain.summary import RUNNING
from ebbtide.views.keys import DURATION, ENDED, states
from ebbtide.views.log import stored_progress
from ebbtide.views.matching import (
    BY_DURATION,
    BY_END,
    BY_START,
    OF_KIND,
    OF_LABEL,
    OF_PARENT,
    OF_WORKFLOW,
    Matching,
    Way,
    matchings,
)

Place = tuple[int, str] | tuple[int, int, str]
"""Where an execution stands in an order: its start and id, or its end or duration, first sequence and id."""

_BULK = set(states(["completed"], "archive"))
_MORE_TO_SORT_IF_FAR = 8


@dataclass(frozen=True, slots=True)
class _Sort:
    """The keys of one order, and the indexes that hold executions in it: the last holds them all."""

    keys: tuple[str, ...]
    indexes: tuple[str, ...]


# A sequence parts ties in a quarter of an id's bytes. Only those of different shards can be equal.
_SORTS = {
    "started": _Sort(("started_at", "execution_id"), (OF_PARENT, OF_LABEL, OF_WORKFLOW, OF_KIND, BY_START)),
    "ended": _Sort((ENDED, "first_sequence", "execution_id"), (BY_END,)),
    "duration": _Sort((DURATION, "first_sequence", "execution_id"), (BY_DURATION,)),
}


def list_places(
    connection: Connection, filters: Filters, order: Order, after: Place | None, limit: int
) -> list[Place]:
    """Return the next matches in order. With no end to sort by, running ones come last, by their start."""
    if order.by == "started":
        return _page(connection, filters, order, after, limit)
    found: list[Place] = []
    wanted = filters.statuses or (RUNNING, *OUTCOMES)
    if (ended := tuple(each for each in wanted if each != RUNNING)) and (after is None or len(after) == 3):
        found, after = _page(connection, replace(filters, statuses=ended), order, after, limit), None
    if RUNNING in wanted and len(found) < limit:
        running, by_start = replace(filters, statuses=(RUNNING,)), replace(order, by="started")
        found += _page(connection, running, by_start, after if after and len(after) == 2 else None, limit)
    return found[:limit]


def list_places_of_any(
    connection: Connection, choices: Iterable[Filters], order: Order, after: Place | None, limit: int
) -> list[Place]:
    """Return the next that match any of the choices, each once."""
    found = {place for filters in choices for place in list_places(connection, filters, order, after, limit)}
    # The second sort is stable, and puts those last that have no end to sort by.
    return sorted(sorted(found, key=_comparable, reverse=not order.ascending), key=len, reverse=True)[:limit]


def _comparable(place: Place) -> tuple[int, Place]:
    return len(place), place


def _page(
    connection: Connection, filters: Filters, order: Order, after: Place | None, limit: int
) -> list[Place]:
    sort = _SORTS[order.by]
    found: list[Any] = []
    for matching in matchings(connection, filters):
        way, in_order = _choose(matching, sort, order.ascending, limit)
        if after is not None:
            _go_on(matching, sort, order.ascending, after)
        found += matching.run(_statement(matching, way, in_order, sort, order.ascending), limit=limit)
    return sorted(map(tuple, found), reverse=not order.ascending)[:limit]


def _choose(matching: Matching, sort: _Sort, ascending: bool, limit: int) -> tuple[Way, bool]:
    """Sort a filter's matches if they are few. If all have many, a walk in order soon meets enough."""
    whole = sort.indexes[-1]
    ways = [way for way in matching.ways if way.index != whole]
    own = next((way for way in matching.ways if way.index == whole), Way(whole))
    ordered = [way for index in sort.indexes for way in ways if way.index == index] + [own]
    if not ways:
        return own, True
    if len(ways) == 1 and ways[0] in ordered and (ways[0].by_state or _BULK & set(matching.states)):
        return ways[0], True
    # At this many matches, sorting them all costs what a walk to the page's end does.
    cap = isqrt(limit * stored_progress(matching.connection).executions) + limit
    ways = [*ways, own] if _BULK & set(matching.states) else [own, *ways]
    way = matching.narrowest(ways, cap, enough=limit)
    glance = cap // 4  # Matches that were spread evenly would put a quarter of a page within it.
    if way is None and ordered[0] is own and _begins_far_off(matching, own, sort.keys[0], ascending, glance):
        way = matching.narrowest(ways, cap * _MORE_TO_SORT_IF_FAR)
    way = way or ordered[0]
    return way, way in ordered


def _begins_far_off(matching: Matching, walk: Way, key: str, ascending: bool, steps: int) -> bool:
    """Whether a walk's first steps meet no match, as with an old prefix of ids that begin with a time."""
    state, (direction, sign) = matching.states[0], ("ASC", "<=") if ascending else ("DESC", ">=")
    walked = replace(matching, conditions=list(walk.conditions)).rows(walk, state)
    last_step = f"SELECT {key} {walked} ORDER BY 1 {direction} LIMIT 1 OFFSET :steps"
    if (edge := matching.run(last_step, steps=steps).scalar()) is None:
        return False
    near = replace(matching, conditions=[f"{key} {sign} :edge", *matching.conditions]).rows(walk, state)
    return matching.run(f"SELECT {key} {near} ORDER BY 1 {direction} LIMIT 1", edge=edge).first() is None


def _go_on(matching: Matching, sort: _Sort, ascending: bool, after: Place) -> None:
    sign, names = ">" if ascending else "<", [f"after_{n}" for n in range(len(after))]
    whole = f"({', '.join(sort.keys)}) {sign} ({', '.join(f':{name}' for name in names)})"
    # SQLite seeks by a row of columns, but not by one with an expression. First, so that it is the bound.
    matching.conditions[:0] = [whole] if len(after) == 2 else [f"{sort.keys[0]} {sign}= :after_0", whole]
    matching.values |= dict(zip(names, after, strict=True))


def _statement(matching: Matching, way: Way, in_order: bool, sort: _Sort, ascending: bool) -> str:
    """An index by state is in order only within each, so the first of each are merged."""
    columns = ", ".join(f"{key} AS key_{n}" for n, key in enumerate(sort.keys))
    order = ", ".join(f"key_{n} {'ASC' if ascending else 'DESC'}" for n in range(len(sort.keys)))
    first = f"ORDER BY {order} LIMIT :limit"
    if not (in_order and way.by_state):
        return f"SELECT {columns} {matching.rows(way)} {first}"
    ranges = (
        f"SELECT * FROM (SELECT {columns} {matching.rows(way, state)} {first}) AS of_{state}"
        for state in matching.states
    )
    return f"SELECT * FROM ({' UNION ALL '.join(ranges)}) AS merged {first}"
