"""Filters as SQL, and the choice of the index to start from.

SQLite has no statistics here, so we count each filter's matches in its own index, up to a cap, and tell it
which to use. The statements are text, since building them as objects takes longer than running them. Only
constants go into that text: what a user wrote is always a parameter.
"""

import re
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from sqlalchemy import Connection, CursorResult, text

from ebbtide.domain.events import DEFAULT_KIND, OUTCOMES
from ebbtide.domain.filters import STATUSES, Filters
from ebbtide.views.holds import PLAIN_WORKFLOW, covered, like_a_hold
from ebbtide.views.keys import DURATION, ENDED, OTHER_KIND, STATE, WORKFLOW, states

Found = CursorResult[*tuple[Any, ...]]
BY_START, BY_END, BY_DURATION = "executions_by_start", "executions_by_end", "executions_by_duration"
OF_WORKFLOW, OF_KIND, OF_PARENT = "executions_of_workflow", "executions_of_kind", "executions_of_parent"
BY_ID, OF_LABEL = "id", "label"
_HELD_IDS = "SELECT execution_id FROM covered"
_MOST_WORKFLOWS = 1000
"""Beyond this, looking into each costs more than passing over the executions of the others."""
_MOST_IDS = 1000
"""Where more ids hold some words, a walk in order soon meets enough of them."""


@dataclass(frozen=True, slots=True)
class Way:
    """An index that leads to every match, and the conditions that it answers by a range."""

    index: str
    conditions: Sequence[str] = ()

    @property
    def by_state(self) -> bool:
        return self.index in (BY_START, BY_END, BY_DURATION, OF_WORKFLOW)


@dataclass(slots=True)
class Matching:
    """The executions that meet some conditions, and the ways to find them."""

    connection: Connection
    states: list[int]
    conditions: list[str] = field(default_factory=list)
    ways: list[Way] = field(default_factory=list)
    """Those that tend to be narrowest come first."""
    values: dict[str, Any] = field(default_factory=dict)
    tables: list[str] = field(default_factory=list)
    """Common table expressions that the conditions read."""

    @property
    def prelude(self) -> str:
        return f"WITH RECURSIVE {', '.join(self.tables)} " if self.tables else ""

    def narrow(self, index: str | None, *conditions: str, **values: Any) -> None:
        self.values |= values
        self.conditions += conditions
        self.ways += [Way(index, conditions)] if index and conditions else []

    def within(self, index: str, key: str, low: int | None, high: int | None) -> None:
        bounds = {f"{index}_low": (">=", low), f"{index}_high": ("<=", high)}
        given = {name: value for name, (_, value) in bounds.items() if value is not None}
        self.narrow(index, *(f"{key} {bounds[name][0]} :{name}" for name in given), **given)

    def run(self, statement: str, **values: Any) -> Found:
        return self.connection.execute(text(self.prelude + statement), self.values | values)

    def stream(self, statement: str) -> Found:
        return self.connection.execute(
            text(self.prelude + statement).execution_options(yield_per=5000), self.values
        )

    def rows(self, way: Way | None, state: int | None = None) -> str:
        """Return FROM and WHERE for the matches, or those of one state. With no way, the table is read."""
        conditions = [self._in(state), *self.conditions]
        if way and way.index == OF_LABEL:
            # A cross join fixes SQLite's order. With USING, the start and the id are the label's.
            join = "CROSS JOIN" if self.on_sqlite else "JOIN"
            source = f"labels {join} {self._table(Way(BY_ID))} USING (started_at, execution_id)"
            conditions = [*way.conditions, *(c for c in conditions if c != _has_label(*way.conditions))]
        else:
            source = self._table(way)
        return f"FROM {source} WHERE {' AND '.join(conditions)}"

    def narrowest(self, ways: Sequence[Way], cap: int, enough: int = 0) -> Way | None:
        """Return the way with the fewest entries, unless all have `cap` or more."""
        best = None
        for way in ways:
            table = "labels" if way.index == OF_LABEL else self._table(way)
            where = " AND ".join([*way.conditions, *[self._in(None)] * way.by_state])
            some = f"SELECT 1 FROM {table} WHERE {where} LIMIT :cap"
            if (count := self.run(f"SELECT count(*) FROM ({some}) AS found", cap=cap).scalar_one()) < cap:
                best, cap = way, count
            if best and cap <= enough:
                break
        return best

    @property
    def on_sqlite(self) -> bool:
        return self.connection.dialect.name == "sqlite"

    def _in(self, state: int | None) -> str:
        return f"{STATE} IN ({', '.join(map(str, self.states))})" if state is None else f"{STATE} = {state}"

    def _table(self, way: Way | None) -> str:
        if not self.on_sqlite:
            return "executions"
        if way is None:
            return "executions NOT INDEXED"
        return f"executions INDEXED BY {'sqlite_autoindex_executions_1' if way.index == BY_ID else way.index}"


def matchings(connection: Connection, filters: Filters) -> list[Matching]:
    """Return what the filters choose, as sets that share no execution."""
    statuses = set(filters.statuses or STATUSES)
    if (filters.ended_from, filters.ended_to, filters.shortest, filters.longest) != (None,) * 4:
        statuses &= set(OUTCOMES)
    if not (possible := states(statuses, filters.source, filters.kind)):
        return []
    like = like_a_hold(connection, "workflows.workflow", "target")
    held_by_workflow = f"EXISTS (SELECT 1 FROM holds WHERE {PLAIN_WORKFLOW} AND {like})"
    # Each is a condition on the workflow, and one on the id.
    cases: list[tuple[str, str]] = {
        None: [("", "")],
        False: [(f"NOT {held_by_workflow}", "NOT IN")],
        True: [("", "IN"), (held_by_workflow, "NOT IN")],
    }[filters.held]
    found = []
    for of_workflow, among_held in cases:
        matching = Matching(connection, possible)
        if among_held:
            matching.tables.append(covered(connection, f"NOT {PLAIN_WORKFLOW}"))
            matching.narrow(BY_ID if among_held == "IN" else None, f"execution_id {among_held} ({_HELD_IDS})")
        _narrow(matching, filters)
        if _narrow_workflows(matching, filters, of_workflow) and _narrow_ids(matching, filters.id_words):
            found.append(matching)
    return found


def _narrow(matching: Matching, filters: Filters) -> None:
    if filters.parent_id is not None:
        matching.narrow(OF_PARENT, "parent_id = :parent_id", parent_id=filters.parent_id)
    for number, pair in enumerate(filters.labels):
        wanted = f"pair = :label_{number}"
        matching.narrow(None, _has_label(wanted), **{f"label_{number}": pair})
        matching.ways.append(Way(OF_LABEL, [wanted]))
    if filters.id_prefix is not None:
        beyond = _beyond(filters.id_prefix)
        bounds = ["execution_id >= :prefix", *["execution_id < :beyond"] * bool(beyond)]
        matching.ways.append(Way(BY_ID, bounds))
        # With BETWEEN, a walk reads each id once, and not for each bound.
        walked = "execution_id BETWEEN :prefix AND :beyond AND execution_id != :beyond"
        matching.narrow(None, walked if beyond else bounds[0], prefix=filters.id_prefix, beyond=beyond)
    if not filters.versions:
        matching.narrow(None, "kind NOT IN ('job_version', 'dataset_version')")
    if filters.kind not in (None, DEFAULT_KIND):
        matching.narrow(OF_KIND, OTHER_KIND, "kind = :kind", kind=filters.kind)
    # Nothing ends before it starts. Saying so spares a walk through what lies wholly on the wrong side.
    latest_start = min((at for at in (filters.started_to, filters.ended_to) if at is not None), default=None)
    matching.within(BY_START, "started_at", filters.started_from, latest_start)
    earliest_end = max(
        (at for at in (filters.started_from, filters.ended_from) if at is not None), default=None
    )
    if set(matching.states) <= set(states(OUTCOMES)):
        matching.within(BY_END, ENDED, earliest_end, filters.ended_to)
    matching.within(BY_DURATION, DURATION, filters.shortest, filters.longest)


def _narrow_workflows(matching: Matching, filters: Filters, condition: str) -> bool:
    """Return whether any workflow is left."""
    conditions = [condition] if condition else []
    if filters.workflow_like is not None:
        like, pattern = _like(matching, filters.workflow_like)
        conditions.append(like)
        matching.values["pattern"] = pattern
    if filters.workflow_words:
        conditions.append(_has_words(matching, "workflow", filters.workflow_words))
    if filters.workflow is not None:
        matching.narrow(OF_WORKFLOW, f"{WORKFLOW} = :workflow", workflow=filters.workflow)
        one = " AND ".join(["workflow = :workflow", *conditions])
        return not conditions or matching.run(f"SELECT 1 FROM workflows WHERE {one}").first() is not None
    if not conditions:
        return True
    matching.tables.append(f"named AS (SELECT workflow FROM workflows WHERE {' AND '.join(conditions)})")
    count, every = matching.run("SELECT count(*), (SELECT count(*) FROM workflows) FROM named").one()
    if count < every:
        index = OF_WORKFLOW if count <= _MOST_WORKFLOWS else None
        # SQLite seeks in an index on an expression only for what is an expression too.
        matching.narrow(index, f"{WORKFLOW} IN (SELECT workflow || '' FROM named)")
    return bool(count)


def _narrow_ids(matching: Matching, words: Sequence[str]) -> bool:
    """Return whether any id is left. One pass over the ids alone spares a walk that reads every row."""
    if not words:
        return True
    condition = _has_words(matching, "execution_id", words)
    some = f"SELECT execution_id FROM executions WHERE {condition} LIMIT {_MOST_IDS + 1}"
    ids = {f"id_{number}": key for number, key in enumerate(matching.run(some).scalars())}
    if len(ids) > _MOST_IDS:
        matching.narrow(None, condition)
    elif ids:
        matching.narrow(BY_ID, f"execution_id IN ({', '.join(f':{name}' for name in ids)})", **ids)
    return bool(ids)


def _has_label(wanted: str) -> str:
    same = "own.started_at = executions.started_at AND own.execution_id = executions.execution_id"
    return f"EXISTS (SELECT 1 FROM labels AS own WHERE own.{wanted} AND {same})"


def _like(matching: Matching, pattern: str) -> tuple[str, str]:
    """Only `*` is special. SQLite's LIKE would ignore case."""
    if matching.on_sqlite:
        return "workflow GLOB :pattern", re.sub(r"[\[?]", r"[\g<0>]", pattern)
    return "workflow LIKE :pattern ESCAPE '!'", re.sub(r"[!%_]", r"!\g<0>", pattern).replace("*", "%")


def _has_words(matching: Matching, column: str, words: Sequence[str]) -> str:
    """Each database ignores the case of ASCII letters alone, so any other letter is spelt both ways."""
    name = f"{column}_words"
    if all(word.isascii() for word in words):
        escaped = (re.sub(r"[!%_]", r"!\g<0>", word) for word in words)
        matching.values[name] = f"%{'%'.join(escaped)}%"
        return f"{column} {'LIKE' if matching.on_sqlite else 'ILIKE'} :{name} ESCAPE '!'"
    literal = partial(re.sub, r"[\[?*]", r"[\g<0>]") if matching.on_sqlite else re.escape

    def either_case(letter: str) -> str:
        cases = sorted({each for each in (letter, letter.lower(), letter.upper()) if len(each) == 1})
        return f"[{''.join(cases)}]" if len(cases) > 1 else literal(letter)

    spelt = ("".join(map(either_case, word)) for word in words)
    matching.values[name] = f"*{'*'.join(spelt)}*" if matching.on_sqlite else ".*".join(spelt)
    return f"{column} {'GLOB' if matching.on_sqlite else '~'} :{name}"


def _beyond(prefix: str) -> str:
    """Return the first text after all that begin so, or nothing if there is none."""
    if not (stem := prefix.rstrip(chr(sys.maxunicode))):
        return ""
    after = ord(stem[-1]) + 1
    return stem[:-1] + chr(0xE000 if after == 0xD800 else after)
