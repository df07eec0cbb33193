"""The peer: an event table in a PostgreSQL of its own, durable, and tuned as its owner would tune it."""

import json
import tempfile
from contextlib import contextmanager
from pathlib import Path

import psycopg

from tests.support.postgres import LocalPostgres, find_programs

SETTINGS = {
    "fsync": "on",
    "synchronous_commit": "on",
    "shared_buffers": "2GB",
    "wal_buffers": "64MB",
    # No checkpoint falls inside a measurement, and so no full-page writes follow one.
    "max_wal_size": "16GB",
    "min_wal_size": "2GB",
    "checkpoint_timeout": "1h",
    "max_connections": "300",
    "jit": "off",
}
COLUMNS = ("execution_id", "event_type", "event_id", "time", "outcome", "workflow", "body")
_NAMES = ", ".join(COLUMNS)
COPY = f"COPY events ({_NAMES}) FROM STDIN"
INSERT = f"INSERT INTO events ({_NAMES}) VALUES ($1, $2, $3, $4, $5, $6, $7)"
HISTORY = f"SELECT global_sequence, {_NAMES} FROM events WHERE execution_id = %s ORDER BY global_sequence"
_ESCAPES = str.maketrans({"\\": "\\\\", "\t": "\\t", "\n": "\\n", "\r": "\\r"})


@contextmanager
def peer_database(folder):
    """Start a server with its data under `folder`, and yield the URL of a database with an empty table."""
    programs = find_programs()
    if programs is None:
        raise SystemExit("the benchmark needs PostgreSQL's server programs (initdb, postgres)")
    folder.chmod(0o711)  # Started by root, the server runs as another user.
    with tempfile.TemporaryDirectory(prefix="postgres-", dir=folder) as data:
        server = LocalPostgres(programs, Path(data), SETTINGS)
        try:
            server.start()
            url = server.new_url()
            with psycopg.connect(url, autocommit=True) as connection:
                for name in ("fsync", "synchronous_commit"):
                    assert connection.execute(f"SHOW {name}").fetchone() == ("on",), f"{name} is off"
                create_table(connection)
            yield url
        finally:
            server.kill()


def create_table(connection, compression="lz4"):
    """Replace the table with an empty one. Of large bodies, lz4 is the faster and pglz the smaller."""
    connection.execute("DROP TABLE IF EXISTS events")
    connection.execute(f"""
        CREATE TABLE events (
            global_sequence bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
            time timestamptz,
            execution_id text NOT NULL,
            event_type text NOT NULL,
            event_id text,
            outcome text,
            workflow text,
            body jsonb COMPRESSION {compression}
        )""")
    connection.execute("CREATE INDEX events_by_execution ON events (execution_id, global_sequence)")


def values_of(event):
    """An event's values as text, in the order of COLUMNS."""
    body = json.dumps(event["body"], separators=(",", ":")) if "body" in event else None
    return [*(event.get(name) for name in COLUMNS[:-1]), body]


def copy_data(events):
    """Events in COPY's text format, so that encoding them is not on the peer's clock."""
    rows = (
        "\t".join("\\N" if value is None else value.translate(_ESCAPES) for value in values_of(event))
        for event in events
    )
    return "".join(f"{row}\n" for row in rows).encode()


def copy_in(connection, data):
    """One COPY; on a connection in autocommit, one durable commit."""
    with connection.cursor() as cursor, cursor.copy(COPY) as copy:
        copy.write(data)


def row_count(connection):
    return connection.execute("SELECT count(*) FROM events").fetchone()[0]


def table_bytes(connection):
    """The table with its indexes and TOAST; not the write-ahead log."""
    return connection.execute("SELECT pg_total_relation_size('events')").fetchone()[0]
