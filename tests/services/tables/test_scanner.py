"""What the scanner yields, with nothing behind it to drop a repeat."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from functools import partial

import psycopg
import pytest

from ebbtide.importers.table.catalog import describe_table
from ebbtide.importers.table.checkpoint import Position
from ebbtide.importers.table.database import Database, SourceError
from ebbtide.importers.table.pages import Stretch, lesser_cursor, read_page
from ebbtide.importers.table.scanner import TableScanner

ADD = "INSERT INTO events (execution_id, created_at) VALUES ('a', now())"


class Reader:
    def __init__(self, database, table, cursor):
        self.database, self.position = database, Position()
        self.table = database.read(partial(describe_table, name=table, cursor_name=cursor, id_name=None))
        self.restart()

    def restart(self):
        self._scanner = TableScanner(self.database, self.table, self.position, page_rows=3)

    def poll(self):
        found = []
        for rows, self.position in self._scanner.catch_up(thoroughly=True):  # noqa: B020
            found += [row.identity for row in rows]
        return found


@pytest.fixture
def stack():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def reader(db, postgres_url, stack, monkeypatch):
    monkeypatch.setattr("ebbtide.importers.table.scanner._POLL_SECONDS", 0)
    database = stack.enter_context(closing(Database(postgres_url, 0, print)))
    return lambda cursor="id", table="events": Reader(database, table, cursor)


@pytest.fixture
def slow(postgres_url, stack):
    return stack.enter_context(closing(psycopg.connect(postgres_url)))


@pytest.mark.parametrize("restarts", [False, True])
@pytest.mark.parametrize(
    ("cursor", "before", "after", "late"),
    [
        ("id", [ADD], [], "2"),
        ("id", ["SAVEPOINT s", ADD, "RELEASE s"], [], "2"),
        ("created_at", ["SELECT now()"], [ADD], "9"),
    ],
    ids=["written", "in a savepoint", "only begun"],
)
def test_a_row_that_commits_behind_the_cursor_is_found(
    db, reader, slow, cursor, before, after, late, restarts
):
    db.execute(ADD)
    for statement in before:
        slow.execute(statement)
    scanner, seen = reader(cursor), []
    for _ in range(7):
        db.execute(ADD)
        seen += scanner.poll()
        if restarts:
            scanner.restart()
    assert late not in seen
    for statement in after:
        slow.execute(statement)
    slow.commit()
    seen += scanner.poll()
    assert set(seen) == set(map(str, range(1, 10)))
    assert restarts or len(seen) == 9
    assert scanner.poll() == []


def test_ties_larger_than_a_page_lose_nothing_even_when_one_comes_later(db, reader):
    db.execute("INSERT INTO events (id, execution_id) SELECT n, 'a' FROM generate_series(11, 30) n")
    scanner = reader("created_at")
    assert scanner.poll() == list(map(str, range(11, 31)))
    assert scanner.poll() == []
    db.execute("INSERT INTO events (id, execution_id) VALUES (1, 'a')")
    scanner.restart()
    assert scanner.poll() == ["1"]


def test_a_table_that_is_being_rewritten_does_not_look_empty(db, reader, slow):
    db.execute(ADD)
    scanner = reader()
    slow.execute("ALTER TABLE events ALTER payload TYPE json")
    with ThreadPoolExecutor(1) as pool:
        page = pool.submit(scanner.database.read, partial(read_page, table=scanner.table, stretch=Stretch()))
        while not (page.done() or db.execute("SELECT 1 FROM pg_locks WHERE NOT granted").fetchone()):
            time.sleep(0.01)
        slow.commit()
        assert len(page.result().rows) == 1


def test_a_table_that_takes_the_name_is_not_read_from_the_old_position(db, reader):
    scanner = reader()
    db.execute("ALTER TABLE events RENAME TO old; CREATE TABLE events (LIKE old)")
    with pytest.raises(SourceError, match="replaced"):
        scanner.poll()


def test_cursors_compare_in_the_collation_of_their_column(db, reader):
    if not db.execute("SELECT 1 FROM pg_collation WHERE collname = 'und-x-icu'").fetchone():
        pytest.skip("This PostgreSQL has no ICU")
    db.execute('CREATE TABLE named (id text COLLATE "und-x-icu" PRIMARY KEY)')
    scanner = reader(table="named")
    assert scanner.database.read(partial(lesser_cursor, table=scanner.table, one="B", other="a")) == "a"


def test_a_cached_sequence_is_warned_of(db, reader):
    assert reader().table.warnings == []
    db.execute("ALTER SEQUENCE events_id_seq CACHE 20")
    assert "ALTER SEQUENCE events_id_seq CACHE 1" in reader().table.warnings[0]


@pytest.mark.parametrize(
    ("made", "warning"),
    [
        ("CREATE TABLE t (id bigint PRIMARY KEY DEFAULT nextval('loose'))", "sessions cache values of id"),
        ("CREATE TABLE t (id bigint PRIMARY KEY)", "if id comes from the sequence named here"),
        ("CREATE TABLE t (id bigint PRIMARY KEY GENERATED ALWAYS AS IDENTITY (CACHE 5))", "t_id_seq CACHE 1"),
        (
            "CREATE TABLE t (id bigint PRIMARY KEY) PARTITION BY RANGE (id);"
            "CREATE TABLE u PARTITION OF t (id DEFAULT nextval('loose')) DEFAULT",
            "ALTER SEQUENCE loose CACHE 1",
        ),
        ("CREATE TABLE t (id bigserial PRIMARY KEY)", None),
        ("CREATE TABLE t (id bigint PRIMARY KEY, other bigint DEFAULT nextval('loose'))", None),
        ("CREATE TABLE t (id timestamptz PRIMARY KEY)", None),
    ],
)
def test_a_cached_sequence_is_warned_of_however_it_fills_the_cursor(db, reader, made, warning):
    db.execute(f"CREATE SEQUENCE loose CACHE 20; {made}")
    assert [warning in each for each in reader(table="t").table.warnings] == ([True] if warning else [])


@pytest.mark.parametrize(
    ("encoding", "stored", "is_text"),
    [("LATIN1", r"caf\351", True), ("SQL_ASCII", r"caf\303\251", True), ("SQL_ASCII", r"caf\351", False)],
)
def test_text_of_another_encoding_is_read_right_or_refused(postgres_server, stack, encoding, stored, is_text):
    url = postgres_server.new_url(encoding)
    with psycopg.connect(url) as connection:
        connection.execute(f"CREATE TABLE t (id text PRIMARY KEY); INSERT INTO t VALUES (E'{stored}')")
    read = Reader(stack.enter_context(closing(Database(url, 0, print))), "t", "id").poll
    if is_text:
        assert read() == ["café"]
    else:
        with pytest.raises(SourceError, match=r"0xe9.*convert_from"):
            read()
