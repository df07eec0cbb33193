"""What a clean-up deletes from a followed table, what it must leave, and what comes back."""

import asyncio
import shutil

import psycopg
import pytest

from ebbtide.bus.commands import CommandFailed
from ebbtide.domain.errors import UsageError
from ebbtide.sources.cleaning import source as cleaned
from ebbtide.sources.kind import open_source
from ebbtide.sources.table import sweep
from ebbtide.stores.base import StoreError
from tests.services.pipeline.governed import OLD_GO, SERVICES, confirm
from tests.support.engines import Collected, all_rows, run_sql

COLUMNS = """id bigserial PRIMARY KEY, execution_id text, event_type text,
    time timestamptz DEFAULT '2020-01-01Z', parent_id text, cause bigint, payload jsonb"""
PARTITIONED = f"""CREATE TABLE events ({COLUMNS}) PARTITION BY HASH (id);
    CREATE TABLE even PARTITION OF events FOR VALUES WITH (MODULUS 2, REMAINDER 0);
    CREATE TABLE odd PARTITION OF events FOR VALUES WITH (MODULUS 2, REMAINDER 1)"""
NOTHING = "CREATE FUNCTION nothing() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN OLD; END'"


def add(table, *rows):
    for row in rows:
        run_sql(table.url, "INSERT INTO events (execution_id, event_type) VALUES (%s, %s)", *row.split(":"))


def left(table):
    return "".join(name for (name,) in run_sql(table.url, "SELECT execution_id FROM events ORDER BY 1"))


@pytest.fixture
def make(rig, postgres_url):
    """Each of the executions a, b and c has two rows."""

    async def made(definition=f"CREATE TABLE events ({COLUMNS})", rows="abc", **settings):
        run_sql(postgres_url, definition)
        table = await Collected.open(rig, "table", postgres_url, **settings)
        add(table, *(f"{name}:{step}" for step in ("begun", "done") for name in rows))
        return table

    return made


async def test_rows_go_once_archived_as_planned_are_audited_and_come_back(make, monkeypatch):
    table = await make(PARTITIONED, archive_layout="packed", archive_interval_secs=0.001)
    add(table, "running:begun", "y:done")
    run_sql(table.url, "UPDATE events SET time = now() WHERE execution_id = 'y'")
    before = all_rows(table.url)
    assert (await table.clean_up(after_days=1))["kept"] == {"not_archived": 3, "unfinished": 1}
    await table.log.settle()
    monkeypatch.setattr(sweep, "KEYS_AT_ONCE", 2)
    monkeypatch.setattr("ebbtide.engines.event_table.KEYS_AT_ONCE", 2)
    plan = await table.log.command("collector", "sources-plan", name="etl")
    monkeypatch.setattr(cleaned, "_PLAN_PAGE_SECONDS", 0)
    first = await table.plan()
    assert (first["runs"], (await table.plan(after=first["next"]))["runs"]) == (2, 1)
    assert (all_rows(table.url), await table.audit()) == (before, [])

    status = await table.clean_up(after_days=1, batch_runs=1)
    assert left(table) == "runningy"
    assert (status["runs"], status["rows"], status["kept"]) == (3, 6, {"unfinished": 1})
    assert (plan["runs"], plan["rows"], plan["bytes"]) == (3, 6, status["bytes"])
    assert len(table.log.files("archive/clean-ups/*/*")) == 3
    entries = [(e["action"], e["execution_id"], e["source"], e["rows"]) for e in await table.audit()]
    assert sorted(entries) == [("clean_up", name, "etl", {"public.events": 2}) for name in "abc"]

    for name in "abc":
        assert await table.put_back(name) == {"rows": 2, "notes": []}
    assert (await table.put_back("a"))["rows"] == 0
    assert (await table.clean_up(after_days=1))["kept"] == {"put_back": 3, "unfinished": 1}
    assert all_rows(table.url) == before
    assert [entry["action"] for entry in await table.audit()].count("put_back") == 3


async def test_rows_that_change_or_arrive_late_go_only_once_they_are_archived_too(make):
    table = await make()

    async def meddle(call):
        add(table, "a:late")
        run_sql(table.url, """UPDATE events SET payload = '{"n": 1}' WHERE id = 2""")
        return await call.proceed()

    await table.archive()
    table.log.hook(meddle, service="collector", containing="/events-", times=1)
    assert (await table.clean_up())["kept"] == {"changed": 2}
    await table.log.settle()
    # Back to its first form, whose event is a repeat; and a row of an execution that has gone.
    run_sql(table.url, "UPDATE events SET payload = NULL")
    add(table, "c:later")
    before = run_sql(table.url, "SELECT * FROM events WHERE execution_id = 'b' ORDER BY id")
    assert (await table.clean_up())["kept"] == {"changed": 2}
    assert left(table) == "bbc"
    await table.log.settle()
    assert (await table.clean_up())["runs"] == 2
    await table.put_back("b")
    assert run_sql(table.url, "SELECT * FROM events ORDER BY id") == before
    assert (await table.put_back("c"))["rows"] == 3


async def test_compared_rows_are_locked_and_a_row_that_arrives_meanwhile_stays(make):
    table, refused = await make(rows="a"), []

    async def meddle(call):
        for query in (
            "UPDATE events SET cause = 1",
            "CREATE TABLE mine (id bigint REFERENCES events ON DELETE CASCADE)",
        ):
            with pytest.raises(psycopg.errors.LockNotAvailable):
                await asyncio.to_thread(run_sql, table.url, f"SET lock_timeout = 10; {query}")
            refused.append(query)
        add(table, "a:late")
        return await call.proceed()

    await table.archive()
    table.log.hook(meddle, method="create", containing="clean-ups/")
    await table.clean_up()
    assert (len(refused), run_sql(table.url, "SELECT event_type FROM events")) == (2, [("late",)])


async def test_what_is_held_damaged_erased_locked_or_unaudited_stays(make):
    table = await make(rows="abcdef")
    await table.archive()
    await table.log.command(
        "expirer", "hold-place", reason="a case", by="counsel", on="execution", target="a"
    )
    await table.log.command("expirer", "erase", execution_id="b", reason="asked", by="operator")
    (segment,) = table.log.files("archive/execution_id=c/events-*")
    segment.write_bytes(segment.read_bytes()[:-1])
    shutil.rmtree(table.log.folder / "archive/execution_id=d")
    table.log.fail(StoreError("the store is away"), containing="clean-ups/", times=1)
    assert "the store is away" in (await table.clean_up())["last_error"]
    with psycopg.connect(table.url) as engine:
        engine.execute("LOCK events IN SHARE MODE")
        assert "is locked" in (await table.clean_up(lock_timeout_seconds=0.01))["last_error"]
        engine.rollback()
        assert left(table) == "aabbccddeeff"
        engine.execute("SELECT FROM events WHERE id = 5 FOR KEY SHARE")
        kept = (await table.clean_up(lock_timeout_seconds=0.01))["kept"]
    assert kept == {"legal_hold": 1, "removed": 1, "archive_unreadable": 1, "not_archived": 1, "busy": 1}
    assert left(table) == "aabbccddee"


@pytest.mark.slow
async def test_a_late_row_does_not_bring_expired_rows_back(make, tmp_path):
    (tmp_path / "policy.yaml").write_text(OLD_GO)
    table = await make(rows="a", policy_file=tmp_path / "policy.yaml")
    await table.archive()
    await confirm(table.log)
    await table.log.settle(*SERVICES)
    add(table, "a:done")
    await table.archive()
    assert (await table.clean_up())["kept"] == {"removed": 1}
    assert [event["event_id"] for event in await table.log.history("a")] == ["3"]


async def test_whatever_would_reach_other_rows_stops_all_deletion_and_is_named(make):
    table = await make(f"{PARTITIONED}; {NOTHING}")
    await table.archive()
    for named, change, undo in (
        ("public.mine refers", "CREATE TABLE mine (id bigint REFERENCES events)", "DROP TABLE mine"),
        (
            "trigger mine on public.odd",
            "CREATE TRIGGER mine AFTER DELETE ON odd FOR EACH ROW EXECUTE FUNCTION nothing()",
            "DROP TRIGGER mine ON odd",
        ),
        ("rule mine", "CREATE RULE mine AS ON DELETE TO events DO ALSO NOTIFY x", "DROP RULE mine ON events"),
        ("columns changed", "ALTER TABLE events ADD more text", "ALTER TABLE events DROP more"),
    ):

        async def meddle(call, change=change):
            run_sql(table.url, change)
            return await call.proceed()

        table.log.hook(meddle, service="collector", containing="/events-", times=1)
        assert named in (await table.clean_up())["last_error"]
        assert left(table) == "aabbcc"
        run_sql(table.url, undo)
    await table.configure(completed_on="begun")
    assert "other column options" in (await table.clean_up())["last_error"]


async def test_what_the_engine_may_need_stays(make):
    table = await make(rows="abcdef")
    add(table, "p:begun", "q:begun")
    run_sql(
        table.url,
        """ALTER TABLE events ADD FOREIGN KEY (cause) REFERENCES events ON DELETE CASCADE;
        UPDATE events SET cause = id - 6 WHERE event_type = 'done';
        UPDATE events SET parent_id = 'p' WHERE id = 1; UPDATE events SET parent_id = 'b' WHERE id = 14;
        UPDATE events SET cause = 3 WHERE id = 13;
        UPDATE events SET cause = 4, parent_id = 'd' WHERE id = 5;
        UPDATE events SET time = now() WHERE id = 6""",
    )
    await table.archive()
    kept = (await table.clean_up(after_days=1))["kept"]
    assert kept == {"live_relative": 2, "referred_to": 1, "recent_row": 1, "unfinished": 2}
    assert left(table) == "aabbccffpq"


async def test_dropped_fields_go_only_with_consent_and_excluded_workflows_never(make):
    table = await make()
    run_sql(
        table.url,
        """UPDATE events SET payload = jsonb_build_object('flow', execution_id, 'token', 'hush') WHERE id < 4;
        ALTER TABLE events ADD secret json DEFAULT ' "hush"'""",
    )
    await table.archive(
        workflow_column="payload.flow", exclude_workflows="a", drop_fields=["token", "secret"]
    )
    await table.configure(exclude_workflows=["a", "b"])
    assert (await table.plan())["kept"] == {"fields_lost": 1, "excluded": 2}
    with pytest.raises(UsageError, match="lose_fields: true"):
        await table.clean_up()
    await table.clean_up(lose_fields=True)
    assert left(table) == "aabb"
    assert "hush" not in str(await table.log.history("c"))
    await table.put_back("c")
    assert run_sql(table.url, "SELECT payload, secret FROM events WHERE id = 3") == [({"flow": "c"}, "hush")]


TYPES = {
    "smallint": ["-32768"],
    "bigint": ["9223372036854775807"],
    "numeric": ["1.10", "NaN", "123456789012345678901234567890.000000000000000000001"],
    "real": ["1.1", "-Infinity"],
    "double precision": ["-0", "1e-300", "0.1234567890123456789"],
    "money": ["12.34"],
    "boolean": ["t", "f"],
    "text": ["", "null", 'it\'s \\ "50%" {x} \n\t\u2028 é 😀', '{"a":  1}'],
    "char(4)": ["a"],
    "varchar(3)": ["abc"],
    "bytea": ["\\x00ff5c", ""],
    "date": ["0044-03-15 BC", "infinity"],
    "timestamp": ["2020-01-01 00:00:00.000001"],
    "timestamptz": ["1900-01-01 00:00+05:45", "-infinity"],
    "timetz": ["24:00+05:45"],
    "interval": ["-1 year 2 days -00:00:00.5"],
    "uuid": ["a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"],
    "inet": ["127.0.0.1", "::1/64"],
    "bit(3)": ["010"],
    "point": ["(0.1,2)"],
    "tstzrange": ["[2020-01-01,)", "empty"],
    "tsvector": ["a:1 b"],
    "mood": ["so so"],
    "required": ["x"],
    "json": ["null", ' {"b": 1,\n "a": 1.0, "a": "\\u0000"} ', '"text"', '{"b":1,  "a":2}', "1e5"],
    "jsonb": ["null", '"null"', '{"a": [null, 1.10]}', "[]"],
    "document": ["null", '"{}"'],
    "text[]": ['{NULL,"NULL",""}', "{}", "[0:1]={a,b}"],
    "integer[]": ["{{1,2},{3,NULL}}"],
    "mood[]": ['{"so so"}'],
    "box[]": ["{(1,1),(0,0);(2,2),(1,1)}"],
    "jsonb[]": ['{"null",NULL,"[1]"}'],
    "pair": ["(,)", '(1,"null")'],
}


async def test_every_value_comes_back_as_it_was(make):
    columns = ", ".join(f'"{kind} %s {{}}" {kind}' for kind in TYPES)
    table = await make(
        f"""CREATE TYPE mood AS ENUM ('so so'); CREATE TYPE pair AS (n int, more jsonb);
        CREATE DOMAIN document AS jsonb; CREATE DOMAIN required AS text NOT NULL DEFAULT 'y';
        CREATE TABLE events (id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY, execution_id text,
            event_type text, t int GENERATED ALWAYS AS (id * 2) STORED, {columns})""",
        rows=["it's"],
    )
    for kind, values in TYPES.items():
        for value in values:
            query = f"""INSERT INTO events (execution_id, event_type, "{kind} %%s {{}}")
                VALUES ('it''s', 'step', %s)"""
            run_sql(table.url, query, value)
    before = run_sql(table.url, "SELECT events::text FROM events ORDER BY id")
    await table.archive()
    assert (await table.clean_up())["kept"] == {"inexact": 1}
    await table.log.settle()
    assert (await table.clean_up())["rows"] == len(before)
    assert await table.put_back("it's") == {"rows": len(before), "notes": []}
    assert run_sql(table.url, "SELECT events::text FROM events ORDER BY id") == before


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "execution_id"),
    [
        ({"execution_column": "dag+run"}, "a%2Fb/7"),
        ({"execution_column": "payload.run.id", "parent_column": "run"}, "x"),
        ({"execution_column": "note.id", "id_column": "step", "time_column": "seconds"}, "y"),
        ({"execution_column": "run", "parent_column": "seconds"}, "7"),
    ],
)
async def test_an_execution_is_found_wherever_its_rows_name_it(make, options, execution_id):
    table = await make(
        """CREATE TABLE events (id int, step int, type text, dag text, run bigint, seconds bigint,
            payload json, note text, PRIMARY KEY (id, step));
        INSERT INTO events SELECT n, n % 2, CASE n WHEN 1 THEN 'done' ELSE 'begun' END, 'a/b', 7 + n / 2,
            1600000000, json_build_object('run', json_build_object('id', chr(120 + n / 2))),
            json_build_object('id', chr(121 + n / 2)) FROM generate_series(0, 2) n""",
        rows="",
    )
    before = all_rows(table.url)
    await table.archive(**options)
    status = await table.clean_up()
    assert (status["last_error"], status["rows"], status["kept"]) == (None, 2, {"unfinished": 1})
    assert (await table.put_back(execution_id))["rows"] == 2
    assert all_rows(table.url) == before


@pytest.mark.slow
async def test_bad_large_abandoned_and_missed_executions_hold_up_no_other(make):
    table = await make(rows="abc")
    add(table, "a:", " :done", "stuck:begun")
    run_sql(table.url, "UPDATE events SET payload = to_json(repeat('x', 3000)) WHERE id = 2")
    await table.archive(skip_bad_rows=True, max_run_mb=0.002)
    await table.log.seal([{"execution_id": "stuck", "event_type": "given up", "outcome": "abandoned"}])
    await table.log.settle()
    run_sql(table.url, "INSERT INTO events (id, execution_id, event_type) VALUES (-1, 'missed', 'done')")
    kept = {"bad_row": 2, "too_large": 1, "unfinished": 1}
    assert (await table.clean_up())["kept"] == kept | {"not_archived": 1}
    running = await table.log.service("collector")
    source = open_source(running.worker._standings[0].options)
    for _ in range(2):
        await source.clean_up(running.context)
        table.log.advance(hours=2)
    await source.close()
    await table.log.seal()
    await table.log.settle()
    assert (await table.clean_up())["kept"] == kept
    assert "missed" not in left(table)


@pytest.mark.slow
async def test_a_put_back_names_what_it_cannot_give_back_and_a_view_is_refused(make):
    table = await make()
    await table.archive()
    await table.log.seal([{"execution_id": "a", "event_type": "note", "event_id": "1", "body": {"id": 1}}])
    await table.log.settle()
    await table.clean_up()
    run_sql(table.url, "ALTER TABLE events ADD more int DEFAULT 5, ALTER id TYPE text")
    assert await table.put_back("a") == {
        "rows": 2,
        "notes": ["a trigger or a changed type has given other values to id"],
    }
    run_sql(table.url, "ALTER TABLE events ADD CHECK (id <> '5')")
    with pytest.raises(CommandFailed, match="check constraint"):
        await table.put_back("b")
    run_sql(table.url, "ALTER TABLE events DROP cause; CREATE VIEW seen AS TABLE events")
    with pytest.raises(CommandFailed, match="does not have: cause"):
        await table.put_back("c")
    assert left(table) == "aa"
    await table.configure(table="seen", id_column="id")
    assert "is a view" in (await table.clean_up())["last_error"]
