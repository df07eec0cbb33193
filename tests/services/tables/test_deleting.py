"""`--check` and the manual's delete.sql, on tables whose deletions may go further than the archived rows."""

import asyncio
import re
import subprocess
from pathlib import Path

import psycopg
import pytest
from psycopg import sql

from ebbtide.importers.comparison import row_digest
from tests.support.postgres import find_programs

MANUAL = Path(__file__).parents[3] / "docs/postgresql.md"
COLUMNS = """id bigint PRIMARY KEY, execution_id text, event_type text, time date, parent bigint, tag text,
    list bigint[] GENERATED ALWAYS AS (ARRAY[id]) STORED"""
PLAIN = f"CREATE TABLE log ({COLUMNS});"
PARTITIONED = f"""
CREATE TABLE log ({COLUMNS}) PARTITION BY RANGE (id);
CREATE TABLE early PARTITION OF log FOR VALUES FROM (1) TO (3) PARTITION BY RANGE (id);
CREATE TABLE earliest PARTITION OF early DEFAULT;
CREATE TABLE late PARTITION OF log DEFAULT;
"""
# The executions a, b and c have the rows 1 and 2, 3 and 4, 5 and 6.
ROWS = """
INSERT INTO log SELECT n, chr(96 + (n + 1) / 2), 'step', '2020-01-01',
    CASE n WHEN 4 THEN 3 END, 'tag' || n FROM generate_series(1, 6) n;
UPDATE log SET event_type = 'done' WHERE id % 2 = 0;
CREATE TABLE bystander AS SELECT 1 AS n;
CREATE FUNCTION wipe() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN TRUNCATE bystander; RETURN OLD; END';
"""
RUNNING = "INSERT INTO log VALUES (7, 'running', 'step', '2020-01-01', 1)"
MOVE_A = (
    "WITH a AS (DELETE FROM log WHERE id < 3 RETURNING *) INSERT INTO child SELECT id, execution_id, "
    "event_type, time, parent, tag FROM a;"
    "ALTER TABLE child ADD PRIMARY KEY (id);"
)


def steps(action="CASCADE", of="log", row=1):
    return (
        f"CREATE TABLE steps (event bigint DEFAULT 6 REFERENCES {of} ON DELETE {action});"
        f"INSERT INTO steps VALUES ({row}), (NULL);"
    )


def trigger(on, each="ROW", when="AFTER DELETE"):
    return f"CREATE TRIGGER tidy {when} ON {on} FOR EACH {each} EXECUTE FUNCTION wipe();"


def own_key(action):
    return f"ALTER TABLE log ADD FOREIGN KEY (parent) REFERENCES log ON DELETE {action};"


# The table, what is done to it once it has rows, which executions are then safe, and what must be named.
CASES = {
    "nothing": (PLAIN, "", "abc", ""),
    **{
        action: (PLAIN, steps(action), "bc", "public.steps")
        for action in ("CASCADE", "SET NULL", "SET DEFAULT", "RESTRICT", "NO ACTION DEFERRABLE")
    },
    "key that no row uses": (PLAIN, steps(row="NULL"), "abc", ""),
    "key to another table": (
        PLAIN,
        "CREATE TABLE runs AS SELECT DISTINCT execution_id FROM log; ALTER TABLE runs ADD UNIQUE "
        "(execution_id); ALTER TABLE log ADD FOREIGN KEY (execution_id) REFERENCES runs (execution_id)",
        "abc",
        "",
    ),
    "odd names in another schema": (
        PLAIN,
        '''CREATE SCHEMA "o.'%s"; ALTER TABLE log ADD UNIQUE (tag, id);
        CREATE TABLE "o.'%s"."{} ""t""" ("%" bigint, "a b" text,
            FOREIGN KEY ("a b", "%") REFERENCES log (tag, id) ON DELETE CASCADE);
        INSERT INTO "o.'%s"."{} ""t""" VALUES (1, 'tag1'), (3, NULL)''',
        "bc",
        '''"o.'%s"."{} ""t"""''',
    ),
    "key with an equality of its own": (
        "CREATE SCHEMA apart; CREATE EXTENSION citext SCHEMA apart;"
        + PLAIN.replace("tag text", "tag apart.citext UNIQUE"),
        "CREATE TABLE steps (tag apart.citext REFERENCES log (tag) ON DELETE CASCADE);"
        "INSERT INTO steps VALUES ('TAG1')",
        "bc",
        "public.steps",
    ),
    "key between collations": (
        PLAIN.replace("tag text", 'tag text COLLATE "POSIX" UNIQUE'),
        """CREATE TABLE steps (tag varchar COLLATE "C" REFERENCES log (tag) ON DELETE CASCADE);
        INSERT INTO steps VALUES ('tag1')""",
        "bc",
        "public.steps",
    ),
    "key that ignores case": (
        "CREATE COLLATION loose (provider = icu, locale = 'und-u-ks-level2', deterministic = false);"
        + PLAIN.replace("tag text", "tag text COLLATE loose UNIQUE"),
        "CREATE TABLE steps (tag text REFERENCES log (tag) ON DELETE CASCADE);"
        "INSERT INTO steps VALUES ('TAG1')",
        "bc",
        "public.steps",
    ),
    "own key within an execution": (PLAIN, own_key("CASCADE"), "abc", ""),
    **{
        f"own key from a new execution, {action}": (
            PLAIN,
            own_key(action) + RUNNING,
            "bc",
            "public.log",
        )
        for action in ("CASCADE", "SET NULL")
    },
    "partitions": (PARTITIONED, own_key("CASCADE"), "abc", ""),
    "key to a partitioned table": (PARTITIONED, steps(), "bc", "public.steps"),
    "key to one partition": (PARTITIONED, steps(of="early"), "bc", "public.steps"),
    "key from a partitioned table": (
        PLAIN,
        "CREATE TABLE steps (event bigint REFERENCES log ON DELETE CASCADE) PARTITION BY LIST (event);"
        "CREATE TABLE steps_rest PARTITION OF steps DEFAULT; INSERT INTO steps VALUES (1)",
        "bc",
        "public.steps",
    ),
    "child table": (PLAIN, f"CREATE TABLE child () INHERITS (log); {MOVE_A}", "abc", ""),
    "key to a child table": (
        PLAIN,
        f"CREATE TABLE child () INHERITS (log); {MOVE_A} {steps(of='child')}",
        "bc",
        "public.steps",
    ),
    "child table with more columns": (
        PLAIN,
        f"CREATE TABLE child (more int DEFAULT 1) INHERITS (log); {MOVE_A}",
        "bc",
        "public.child",
    ),
    "key of an enum and an array": (
        "CREATE TYPE kind AS ENUM ('step', 'done');" + PLAIN.replace("event_type text", "event_type kind"),
        """ALTER TABLE log ADD UNIQUE (event_type, list); CREATE TABLE steps (kind kind, list bigint[],
            FOREIGN KEY (kind, list) REFERENCES log (event_type, list) ON DELETE CASCADE);
        INSERT INTO steps VALUES ('step', '{1}')""",
        "bc",
        "public.steps",
    ),
    "foreign partition": (
        PARTITIONED.replace("PRIMARY KEY", "NOT NULL"),
        """CREATE EXTENSION postgres_fdw; ALTER TABLE log DETACH PARTITION early;
        CREATE SERVER same FOREIGN DATA WRAPPER postgres_fdw
            OPTIONS (host '127.0.0.1', port ':port', dbname ':dbname');
        CREATE USER MAPPING FOR PUBLIC SERVER same OPTIONS (user 'ebbtide');
        CREATE FOREIGN TABLE far PARTITION OF log FOR VALUES FROM (1) TO (3)
            SERVER same OPTIONS (table_name 'early')""",
        "bc",
        "public.far",
    ),
    "row trigger": (PLAIN, trigger("log"), "", "tidy"),
    "statement trigger": (PARTITIONED, trigger("log", "STATEMENT", "BEFORE DELETE"), "", "tidy"),
    "trigger on one partition": (PARTITIONED, trigger("early"), "bc", "tidy"),
    "triggers that no deletion fires": (
        PLAIN,
        trigger("log") + "ALTER TABLE log DISABLE TRIGGER tidy;"
        "CREATE TRIGGER other AFTER INSERT OR UPDATE ON log EXECUTE FUNCTION wipe();"
        + steps(row="NULL")
        + trigger("steps"),
        "abc",
        "",
    ),
    "statement trigger behind an unused key": (
        PLAIN,
        steps("SET NULL", row="NULL") + trigger("steps", "STATEMENT", "AFTER UPDATE"),
        "",
        "tidy",
    ),
    "rule": (PLAIN, "CREATE RULE tidy AS ON DELETE TO log DO ALSO DELETE FROM bystander", "", "tidy"),
    "rule behind an unused key": (
        PLAIN,
        steps(row="NULL") + "CREATE RULE tidy AS ON DELETE TO steps DO INSTEAD DELETE FROM bystander",
        "",
        "tidy",
    ),
    "view": (
        PLAIN,
        "ALTER TABLE log RENAME TO base; CREATE VIEW log AS TABLE base; ALTER TABLE base ADD more int",
        "",
        "view",
    ),
}


class Operator:
    """Follows the manual's steps for the table `log`."""

    def __init__(self, db, ebb, folder):
        self.db, self.ebb, self.folder = db, ebb, folder
        (script,) = re.findall(r"```sql\n(.*?)```", MANUAL.read_text(), re.S)
        (folder / "delete.sql").write_text(script.replace("events", "log"))

    async def archive(self, table=PLAIN):
        self.db.execute(table + ROWS)
        self.db.execute(RUNNING)
        await self.ebb.run("--id-column", "id", table="log")
        self.db.execute("DELETE FROM log WHERE id = 7")
        await self.ebb.archive()
        assert (await self.check())[0] == "abc"

    async def check(self, table="log"):
        lists = ("--safe-ids", self.folder / "safe.txt", "--safe-rows", self.folder / "safe.csv")
        said = await self.ebb.run("--check", "--id-column", "id", *lists, table=table)
        safe = (self.folder / "safe.txt").read_text().split()
        assert [line[1] for line in (self.folder / "safe.csv").read_text().split()] == safe
        return "".join(safe), said

    async def delete(self):
        programs = find_programs()
        command = [programs / "psql" if programs else "psql", self.ebb.url, "-X", "-f", "delete.sql"]
        return await asyncio.to_thread(
            subprocess.run, command, cwd=self.folder, capture_output=True, text=True, timeout=60
        )

    def rows(self):
        tables = self.db.execute(
            "SELECT schemaname, relname FROM pg_stat_user_tables WHERE schemaname !~ '^pg_temp'"
        ).fetchall()
        read = sql.SQL("SELECT to_jsonb(t.*) FROM ONLY {} t ORDER BY 1")
        return {
            name[1]: [row for (row,) in self.db.execute(read.format(sql.Identifier(*name)))]
            for name in tables
        }


@pytest.fixture
def operator(db, ebb, tmp_path):
    return Operator(db, ebb, tmp_path)


def without(executions, tables):
    def gone(row):
        return "event_type" in row and row["execution_id"] in list(executions)

    return {name: [row for row in rows if not gone(row)] for name, rows in tables.items()}


async def test_only_rows_without_a_side_effect_are_called_safe_and_deleted(operator, subtests):
    await operator.archive()
    whole_list = (operator.folder / "safe.csv").read_bytes()
    ((port, database),) = operator.db.execute("SELECT current_setting('port'), current_database()")
    for case, (table, change, safe, named) in CASES.items():
        with subtests.test(case):
            # Every case has the same rows, so they are archived once.
            operator.db.execute("DROP SCHEMA public CASCADE; CREATE SCHEMA public;" + table + ROWS)
            operator.db.execute(change.replace(":port", port).replace(":dbname", database))
            before = operator.rows()
            if named:
                (operator.folder / "safe.csv").write_bytes(whole_list)
                stale = await operator.delete()
                assert operator.rows() == before
                assert stale.returncode == 3 and named.removeprefix("public.") in stale.stderr

            listed, said = await operator.check()
            assert listed == safe
            assert named in said.partition("Not safe")[2] and ("Not safe" in said) == bool(named)
            assert ("public.bystander" in said) == (named == "tidy")
            assert ("public.base" in said) == (named == "view")
            done = await operator.delete()
            assert done.returncode == 0, done.stderr
            assert operator.rows() == without(safe, before)


async def test_a_partition_answers_for_the_keys_and_triggers_of_its_parent(operator):
    await operator.archive(PARTITIONED)
    operator.db.execute(steps(row=3))
    listed, said = await operator.check("late")
    assert listed == "c" and "public.steps" in said
    assert "public.steps" in await operator.ebb.run("--check", table="late")
    operator.db.execute(trigger("log"))
    assert (await operator.check("late"))[0] == ""


async def test_the_script_goes_through_many_batches_and_spares_what_changed_after_the_check(operator):
    db = operator.db
    db.execute(f"{PLAIN} INSERT INTO log SELECT n, n, 'done' FROM generate_series(1, 2500) n")
    db.execute(steps(row="NULL"))
    listed = db.execute("SELECT execution_id, to_json(log.*)::text FROM log")
    (operator.folder / "safe.csv").write_text("".join(f"{key},1,{row_digest(row)}\n" for key, row in listed))
    db.execute("UPDATE log SET tag = 'changed' WHERE id = 7; INSERT INTO log VALUES (0, '2400')")
    assert (await operator.delete()).returncode == 0
    assert sorted(row["id"] for row in operator.rows()["log"]) == [0, 7, 2400]


@pytest.mark.parametrize(
    "hiding",
    [
        "REVOKE ALL ON steps FROM PUBLIC",
        "ALTER TABLE steps ENABLE ROW LEVEL SECURITY",
        "CREATE SCHEMA closed; ALTER TABLE steps SET SCHEMA closed",
    ],
)
async def test_a_role_that_cannot_read_the_referring_table_proves_and_takes_nothing(operator, hiding):
    await operator.archive()
    role = operator.db.info.dbname
    operator.db.execute(
        f"{steps()} CREATE ROLE {role} LOGIN PASSWORD 'test-password';"
        f"GRANT SELECT, DELETE ON log, steps TO PUBLIC; {hiding}"
    )
    operator.ebb.url = operator.ebb.url.replace("//ebbtide:", f"//{role}:")
    before = operator.rows()
    stale = await operator.delete()
    assert operator.rows() == before and "steps" in stale.stderr
    listed, said = await operator.check()
    assert listed == "" and re.search(r"\.steps .*can't read", said)


@pytest.mark.parametrize(
    ("before", "during"),
    [("", steps()), ("", trigger("log")), (steps(row="NULL"), "INSERT INTO steps VALUES (1)")],
    ids=["key", "trigger", "referring row"],
)
async def test_what_commits_while_the_script_waits_is_spared(operator, before, during):
    await operator.archive()
    operator.db.execute(before)

    async def waits():
        return operator.db.execute("SELECT count(*) FROM pg_locks WHERE NOT granted").fetchone()[0]

    with psycopg.connect(operator.ebb.url) as other:
        other.execute(during)
        deleting = asyncio.create_task(operator.delete())
        await operator.ebb.until(waits)
    assert (await deleting).returncode == 3
    left = operator.rows()
    assert len(left["log"]) == 6 and left["bystander"]
    assert "steps" not in left or {"event": 1} in left["steps"]


async def test_the_script_deletes_nothing_where_the_server_does_not_count_changes(operator):
    await operator.archive()
    operator.db.execute(f"{steps()} ALTER DATABASE {operator.db.info.dbname} SET track_counts = off")
    before = operator.rows()
    assert "track_counts" in (await operator.delete()).stderr
    assert operator.rows() == before
