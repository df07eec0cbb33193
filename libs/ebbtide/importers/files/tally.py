"""What a file says of its rows and executions, kept on disk."""

import zlib
from collections.abc import Iterator
from typing import NamedTuple

from ebbtide.domain.events import Event
from ebbtide.domain.summary import START_TYPE
from ebbtide.domain.times import DAY, format_time
from ebbtide.importers.scratch import scratch_database

# Less its "Z", a normalised time sorts as text in the order of its instant. No time stands for now.
_NO_TIME = "~"
_FIRST_SET_TIME = format_time(DAY)[:-1]
_SCHEMA = """
CREATE TABLE contents (digest BLOB PRIMARY KEY, seen INTEGER) WITHOUT ROWID;
CREATE TABLE executions (
    id TEXT PRIMARY KEY, workflow, named, also_named, first, ended, started
) WITHOUT ROWID;
"""
_NOTE = """
INSERT INTO executions VALUES (?, ?, ?, NULL, ?, ?, ?) ON CONFLICT DO UPDATE SET
    workflow = coalesce(workflow, excluded.workflow),
    named = coalesce(named, excluded.named),
    also_named = coalesce(also_named, CASE WHEN named != excluded.named THEN excluded.named END),
    first = min(first, excluded.first),
    ended = max(ended, excluded.ended),
    started = max(started, excluded.started)
"""
_FINISHED = "ended != '' AND NOT (first < ended AND ended < started)"


class Outline(NamedTuple):
    """What tells an execution from another of the same id."""

    execution_id: str
    workflow: str | None
    started_at: str | None
    completed_at: str | None


class Tally:
    """Counts a file's executions and times, and how often each content has occurred."""

    def __init__(self, default_workflow: str | None) -> None:
        self._database = scratch_database(_SCHEMA, cache_mib=48)
        self._database.create_function("scattered", 1, lambda name: zlib.crc32(name.encode()))
        self._execute = self._database.cursor().execute
        self._default_workflow = default_workflow
        self._earliest, self._latest = _NO_TIME, ""
        self.events = self.blank_times = self.unset_times = 0

    def occurrence(self, digest: bytes) -> int:
        """Return 1 the first time that a digest is given, 2 the next, and so on."""
        if self._execute("INSERT OR IGNORE INTO contents VALUES (?, 1)", (digest,)).rowcount:
            return 1
        self._execute("UPDATE contents SET seen = seen + 1 WHERE digest = ?", (digest,))
        return int(self._execute("SELECT seen FROM contents WHERE digest = ?", (digest,)).fetchone()[0])

    def note(self, event: Event) -> None:
        self.events += 1
        time = event.time[:-1] if event.time else _NO_TIME
        if not event.time:
            self.blank_times += 1
        elif time < _FIRST_SET_TIME:
            self.unset_times += 1
        else:
            self._earliest, self._latest = min(self._earliest, time), max(self._latest, time)
        named = None if event.workflow == self._default_workflow else event.workflow
        starts = event.event_type == START_TYPE and event.time and not event.outcome
        times = (time, time if event.outcome else "", time if starts else "")
        self._execute(_NOTE, (event.execution_id, event.workflow, named, *times))

    @property
    def span(self) -> tuple[str, str] | None:
        """The earliest and the latest of the times that are set."""
        return (f"{self._earliest}Z", f"{self._latest}Z") if self._latest else None

    def executions(self) -> tuple[int, int]:
        """Return how many there are, and how many of them finished."""
        total, finished = self._execute(f"SELECT count(*), total({_FINISHED}) FROM executions").fetchone()
        return total, int(finished)

    def ids(self) -> Iterator[str]:
        return (name for (name,) in self._database.execute("SELECT id FROM executions"))

    def with_two_workflows(self) -> Iterator[tuple[str, str, str]]:
        return self._database.execute(
            "SELECT id, named, also_named FROM executions WHERE also_named NOT NULL"
        )

    def sample(self, size: int) -> list[Outline]:
        """Return executions from all over the file. Files that share ids tend to give the same ones."""
        query = (
            f"SELECT id, workflow, first, ended, {_FINISHED} FROM executions ORDER BY scattered(id) LIMIT ?"
        )
        return [
            Outline(name, workflow, _spelt(first), _spelt(ended) if finished else None)
            for name, workflow, first, ended, finished in self._execute(query, (size,))
        ]

    def close(self) -> None:
        self._database.close()


def _spelt(time: str) -> str | None:
    return None if time == _NO_TIME else f"{time}Z"
