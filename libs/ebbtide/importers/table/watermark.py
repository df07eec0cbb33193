"""Knowing below which cursor no row can still appear, from the database's own word and no guessed delay.

A row takes its cursor inside its transaction. So once every transaction that was open when a cursor was
seen has ended, all rows below that cursor are there to be read.
"""

from collections import deque
from dataclasses import dataclass

from ebbtide.importers.table.database import Connection

_MOST_MARKS = 1000

# A snapshot lists only transactions that have written. One that has merely begun has taken its `now()`
# already, and shows only by the lock that it holds on its own virtual id.
_OPEN = """
SELECT pg_snapshot_xmin(s)::text, pg_snapshot_xmax(s)::text,
    ARRAY(SELECT l.pid || '/' || l.virtualxid FROM pg_locks l JOIN pg_stat_activity a USING (pid)
          WHERE l.locktype = 'virtualxid' AND l.granted AND l.pid <> pg_backend_pid()
            AND a.datname = current_database() AND a.usesysid IS NOT NULL)
FROM pg_current_snapshot() s
"""
_PREPARED = "SELECT 'prepared/' || transaction FROM pg_prepared_xacts WHERE database = current_database()"


@dataclass(frozen=True, slots=True)
class Activity:
    """The transactions that are open in the database at one moment."""

    xmin: int
    xmax: int
    open: frozenset[str]
    prepared: frozenset[str]


@dataclass(slots=True)
class _Mark:
    """A cursor that was seen, and the transactions that may still write below it."""

    cursor: str
    xmax: int
    open: frozenset[str]
    prepared: frozenset[str]


def read_activity(connection: Connection) -> Activity:
    xmin, xmax, running = connection.execute(_OPEN).fetchone() or (0, 0, [])
    # After the open ones, since a transaction leaves that list for this one.
    prepared = frozenset(row[0] for row in connection.execute(_PREPARED))
    return Activity(int(xmin), int(xmax), frozenset(running), prepared)


class Watermark:
    """Tracks the cursor below which no row can still appear."""

    def __init__(self) -> None:
        self._marks: deque[_Mark] = deque()
        self.settled: str | None = None

    @property
    def waiting_for(self) -> int:
        """How many transactions hold back the oldest cursor that is not settled."""
        return max(len(self._marks[0].open | self._marks[0].prepared), 1) if self._marks else 0

    def observe(self, newest_cursor: str | None, activity: Activity) -> None:
        """`activity` must have been read after `newest_cursor` was."""
        if newest_cursor not in (None, self._marks[-1].cursor if self._marks else self.settled):
            if len(self._marks) == _MOST_MARKS:
                self._marks.pop()
            self._marks.append(_Mark(newest_cursor or "", activity.xmax, activity.open, activity.prepared))
        for mark in self._marks:
            # One of its open transactions may have become any of the prepared ones.
            mark.prepared = activity.prepared if mark.open else mark.prepared & activity.prepared
            mark.open &= activity.open
        while (
            self._marks
            and not (oldest := self._marks[0]).open
            and not oldest.prepared
            and oldest.xmax <= activity.xmin
        ):
            self.settled = self._marks.popleft().cursor
