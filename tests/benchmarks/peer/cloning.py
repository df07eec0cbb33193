"""Growing stopped views to any number of archived executions, by copying really archived ones in SQL."""

import sqlite3
from contextlib import closing

_MINUTE = 60_000_000


def clone_executions(path, prefix, total):
    """The real ids begin with `prefix`. Each round of copies has ids of its own, and is a minute older.

    Only the views grow: a copy's objects are not in the archive, so its history can't be read.
    """
    with closing(sqlite3.connect(path, isolation_level=None)) as views:
        [[real, pruned]] = views.execute("SELECT count(*), sum(source = 'archive') FROM executions")
        assert real == pruned > 0
        assert total % real == 0
        rounds = total // real
        views.executescript("""
            PRAGMA journal_mode=OFF; PRAGMA synchronous=OFF; PRAGMA cache_size=-1000000;
            CREATE TEMP TABLE copy (n INTEGER PRIMARY KEY);
            BEGIN""")
        views.executemany("INSERT INTO copy VALUES (?)", ([n] for n in range(1, rounds)))
        for table in ("executions", "labels", "pointers"):
            columns = [row[1:3] for row in views.execute(f"PRAGMA table_info({table})")]
            values = ", ".join(_copied(name, kind, prefix) for name, kind in columns)
            views.execute(f"CREATE TEMP TABLE real AS SELECT * FROM {table}")
            views.execute(f"INSERT INTO {table} SELECT {values} FROM copy CROSS JOIN real ORDER BY n DESC")
            views.execute("DROP TABLE real")
        totals = f"executions = executions * {rounds}, archived = archived * {rounds}"
        views.execute(f"UPDATE workflows SET {totals}")
        views.execute(f"UPDATE progress SET {totals}, archived_bytes = archived_bytes * {rounds}")
        views.execute("COMMIT")
        views.execute("PRAGMA journal_mode=WAL")
        assert views.execute("SELECT count(*) FROM executions").fetchone() == (total,)


def _copied(name, kind, prefix):
    if name == "summary":
        moved = f"json_set(summary, '$.started_at', started_at - n * {_MINUTE})"
        return _renamed(moved, prefix)
    if name in ("started_at", "ended_at"):
        return f"{name} - n * {_MINUTE}"
    return _renamed(f'"{name}"', prefix) if kind == "TEXT" else f'"{name}"'


def _renamed(text, prefix):
    """An id appears in keys, labels and pointers too."""
    return f"replace({text}, '{prefix}', printf('%0{len(prefix)}x', n))"
