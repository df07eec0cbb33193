"""The files that this user has imported, each with its options."""

import sqlite3
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path

from ebbtide.domain.errors import EbbtideError
from ebbtide.importers.files.staged_file import StagedFile

_SCHEMA = "CREATE TABLE IF NOT EXISTS imports (file, log, events, options, PRIMARY KEY (file, log, events))"


class Ledger:
    """Remembers imports, since options that change a file's ids leave no trace under the new ids."""

    def __init__(self, environ: Mapping[str, str]) -> None:
        state = Path(environ.get("XDG_STATE_HOME") or "~/.local/state")
        self._path = state / "ebbtide/imports/files.db"

    def other_imports(self, staged: StagedFile) -> dict[str, str]:
        """Return the earlier options for each log that has had this file, but only as other events."""
        query = "SELECT log, max(options) FROM imports WHERE file = ? GROUP BY log HAVING NOT max(events = ?)"
        with self._open() as database:
            return dict(database.execute(query, (staged.file_digest, staged.events_digest)))

    def record(self, staged: StagedFile, log: str, options: str) -> None:
        row = (staged.file_digest, log, staged.events_digest, options.encode(errors="replace").decode())
        with self._open() as database, database:
            database.execute("INSERT OR IGNORE INTO imports VALUES (?, ?, ?, ?)", row)

    @contextmanager
    def _open(self) -> Iterator[sqlite3.Connection]:
        try:
            path = self._path.expanduser()
            path.parent.mkdir(parents=True, exist_ok=True)
            with closing(sqlite3.connect(path)) as database:
                database.execute("PRAGMA synchronous = OFF")
                database.execute(_SCHEMA)
                yield database
        except (OSError, RuntimeError, sqlite3.Error) as error:
            raise EbbtideError(f"{self._path}: {error}; XDG_STATE_HOME names another place") from None
