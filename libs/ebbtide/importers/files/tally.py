"""The counts of a file's rows and executions, kept on disk."""

from ebbtide.importers.scratch import scratch_database

_SCHEMA = """
CREATE TABLE contents (digest BLOB PRIMARY KEY, seen INTEGER) WITHOUT ROWID;
CREATE TABLE executions (id TEXT PRIMARY KEY, finished INTEGER) WITHOUT ROWID;
"""


class Tally:
    """Counts a file's executions, and how often each content has occurred."""

    def __init__(self) -> None:
        self._database = scratch_database(_SCHEMA, cache_mib=48)
        self._execute = self._database.cursor().execute
        self._last_execution_id: str | None = None

    def occurrence(self, digest: bytes) -> int:
        """Return 1 the first time that a digest is given, 2 the next, and so on."""
        if self._execute("INSERT OR IGNORE INTO contents VALUES (?, 1)", (digest,)).rowcount:
            return 1
        self._execute("UPDATE contents SET seen = seen + 1 WHERE digest = ?", (digest,))
        return int(self._execute("SELECT seen FROM contents WHERE digest = ?", (digest,)).fetchone()[0])

    def note_execution(self, execution_id: str, *, finished: bool) -> None:
        if finished:
            self._execute("INSERT OR REPLACE INTO executions VALUES (?, 1)", (execution_id,))
        elif execution_id != self._last_execution_id:
            self._execute("INSERT OR IGNORE INTO executions VALUES (?, 0)", (execution_id,))
        self._last_execution_id = execution_id

    def executions(self) -> tuple[int, int]:
        """Return how many there are, and how many of them finished."""
        total, finished = self._execute("SELECT count(*), total(finished) FROM executions").fetchone()
        return total, int(finished)

    def close(self) -> None:
        self._database.close()
