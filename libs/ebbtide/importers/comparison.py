"""Comparing a source with Ebbtide, execution by execution, by count and content."""

import hashlib
import time
from collections import Counter, deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from itertools import groupby
from operator import itemgetter

import msgspec

from ebbtide.client.api import Api
from ebbtide.client.connection import Refused
from ebbtide.domain.events import Event
from ebbtide.domain.records import fingerprint
from ebbtide.importers.scratch import scratch_database

_SCHEMA = """
CREATE TABLE events (execution_id TEXT, fingerprint BLOB, event_id TEXT, digest INTEGER);
CREATE TABLE unsafe (execution_id TEXT PRIMARY KEY);
"""
_CONCURRENCY = 6
_CATCH_UP_SECONDS = 2.0
_decode_event = msgspec.json.Decoder(Event).decode


@dataclass(slots=True)
class SourceExecution:
    """One execution of the source."""

    execution_id: str
    events: dict[bytes, str | None] = field(default_factory=dict)
    """Each event's id, by its fingerprint."""
    rows: int = 0
    row_digest: int = 0
    unfit_rows: int = 0
    """Rows that can't be events, or that Ebbtide could not tell from another row."""
    unsafe: bool = False
    """Deleting its rows would reach data that was not archived."""


@dataclass(frozen=True, slots=True)
class Comparison:
    """What Ebbtide lacks of one execution of the source."""

    expected: SourceExecution
    missing: list[str]
    differing: list[str]
    archived: bool = False
    error: str | None = None

    @property
    def present(self) -> bool:
        return not (self.missing or self.differing or self.error or self.expected.unfit_rows)


def row_digest(json: str) -> int:
    """Return what `('x' || left(md5(row), 15))::bit(60)::bigint` does in PostgreSQL."""
    return int(hashlib.md5(json.encode(), usedforsecurity=False).hexdigest()[:15], 16)


class SourceEvents:
    """The source's events, on disk, since their executions come interleaved."""

    def __init__(self, *, rows_are_distinct: bool) -> None:
        """In files, an event that comes twice is an overlap. In a table it is a second row, not stored."""
        self._rows_are_distinct = rows_are_distinct
        self._database = scratch_database(_SCHEMA, cache_mib=32)

    def add(self, events: Iterable[tuple[Event, int]]) -> None:
        rows = ((event.execution_id, fingerprint(event), event.event_id, digest) for event, digest in events)
        self._database.executemany("INSERT INTO events VALUES (?, ?, ?, ?)", rows)

    def mark_unsafe(self, execution_ids: Iterable[str]) -> None:
        self._database.executemany("INSERT OR IGNORE INTO unsafe VALUES (?)", zip(execution_ids))

    def mark_all_unsafe(self) -> None:
        self._database.execute("INSERT OR IGNORE INTO unsafe SELECT execution_id FROM events")

    def count_executions(self) -> int:
        return int(self._database.execute("SELECT count(DISTINCT execution_id) FROM events").fetchone()[0])

    def executions(self) -> Iterator[SourceExecution]:
        ordered = self._database.execute(
            "SELECT execution_id, execution_id IN unsafe, fingerprint, event_id, digest "
            "FROM events ORDER BY execution_id"
        )
        for (execution_id, unsafe), rows in groupby(ordered, itemgetter(0, 1)):
            expected = SourceExecution(execution_id, unsafe=bool(unsafe))
            for _, _, mark, event_id, digest in rows:
                expected.unfit_rows += self._rows_are_distinct and mark in expected.events
                expected.events[mark] = event_id
                expected.rows, expected.row_digest = expected.rows + 1, expected.row_digest + digest
            yield expected

    def close(self) -> None:
        self._database.close()


def compare_all(
    api: Api, executions: Iterable[SourceExecution], *, in_archive: bool, live: bool
) -> Iterator[Comparison]:
    """With a `live` source, what is missing at first gets until a moment after the start to arrive."""
    patient_until = time.monotonic() + (_CATCH_UP_SECONDS if live else 0)

    def compare(expected: SourceExecution) -> Comparison:
        while True:
            last_try = time.monotonic() >= patient_until
            comparison = _compare(api, expected, in_archive)
            if last_try or not comparison.missing:
                return comparison
            time.sleep(max(patient_until - time.monotonic(), 0))

    waiting: deque[Future[Comparison]] = deque()
    with ThreadPoolExecutor(_CONCURRENCY) as pool:
        for expected in executions:
            waiting.append(pool.submit(compare, expected))
            if len(waiting) > 2 * _CONCURRENCY:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()


def _compare(api: Api, expected: SourceExecution, in_archive: bool) -> Comparison:
    if in_archive:
        try:
            with api.archived(expected.execution_id) as history:
                if not _unmatched(expected, history.records)[0]:
                    return Comparison(expected, [], [], archived=True)
        except Refused as error:
            if error.status not in (404, 410, 500):
                raise
    try:
        with api.history(expected.execution_id) as history:
            left, others = _unmatched(expected, history.records)
    except Refused as error:
        if error.status not in (404, 410, 500):
            raise
        if error.status != 404:
            return Comparison(expected, [], [], error=str(error))
        left, others = expected.events, Counter()
    ids = sorted(event_id or "" for event_id in left.values())
    return Comparison(expected, [key for key in ids if not others[key]], [key for key in ids if others[key]])


def _unmatched(
    expected: SourceExecution, records: Iterable[bytes]
) -> tuple[dict[bytes, str | None], Counter[str]]:
    """Return the source's events that no record equals, and the ids that records of other content share."""
    left, ids = dict(expected.events), set(expected.events.values())
    others: Counter[str] = Counter()
    for event in map(_decode_event, records):
        if (mark := fingerprint(event)) in left:
            del left[mark]
        elif event.event_id is not None and event.event_id in ids:
            others[event.event_id] += 1
    return left, others
