"""What a clean-up deletes from a database that DBOS has filled, and what it must leave."""

import asyncio
import json
import shutil

import psycopg
import pytest

from ebbtide.stores.base import StoreError
from tests.support.engines import Collected, all_rows, run_sql, workflow_ids

EVERY = {"ok", "failed", "retried", "parent", "parent-child"}
NOTHING = "CREATE FUNCTION nothing() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN OLD; END';"


async def test_rows_go_only_once_archived_as_the_plan_said_and_each_run_is_audited(dbos):
    before = all_rows(dbos.url)
    assert (await dbos.clean_up())["kept"] == {"not_archived": 5}
    await dbos.log.settle()
    assert (await dbos.clean_up(after_days=1))["runs"] == 0
    plan = await dbos.plan()
    assert all_rows(dbos.url) == before
    assert await dbos.audit() == []

    status = await dbos.clean_up(batch_runs=2)
    gone = before - all_rows(dbos.url)
    assert {table for table, _ in all_rows(dbos.url)} == {"dbos_migrations", "application_versions"}
    assert (status["runs"], status["rows"], status["kept"]) == (5, gone.total(), {})
    assert (plan["runs"], plan["rows"], plan["bytes"]) == (5, status["rows"], status["bytes"])
    assert 0.5 < status["bytes"] / sum(len(text) for _, text in gone) < 2
    entries = {entry["execution_id"]: entry for entry in await dbos.audit()}
    assert entries.keys() == EVERY
    assert len(dbos.log.files("archive/clean-ups/*/*")) == 3
    assert sum(sum(entry["rows"].values()) for entry in entries.values()) == gone.total()
    assert (entries["ok"]["action"], entries["ok"]["source"], entries["ok"]["by"]) == (
        "clean_up",
        "etl",
        "collector",
    )
    assert entries["ok"]["digest"] == (await dbos.log.history("ok"))[-1]["body"]["digest"]
    assert ":" not in entries["ok"]["reason"].partition("//")[2].partition("127.")[0]


async def test_a_run_that_changed_stays_until_the_change_is_archived(dbos):
    await dbos.archive()
    run_sql(
        dbos.url,
        """UPDATE operation_outputs SET output = 'other' WHERE workflow_uuid = 'retried';
        INSERT INTO notifications (destination_uuid, message) VALUES ('ok', 'late');
        UPDATE workflow_status SET status = 'ENQUEUED' WHERE workflow_uuid = 'failed'""",
    )
    assert (await dbos.clean_up())["kept"] == {"changed": 2}
    assert workflow_ids(dbos.url) == {"ok", "retried", "failed"}
    await dbos.log.settle()
    assert (await dbos.clean_up())["runs"] == 2
    assert workflow_ids(dbos.url) == {"failed"}
    assert "late" in [event.get("body", {}).get("message") for event in await dbos.log.history("ok")]


async def test_what_happens_after_the_archive_was_read_is_seen_by_the_transaction(dbos):
    async def meddle(call):
        run_sql(
            dbos.url,
            """UPDATE workflow_status SET status = 'PENDING' WHERE workflow_uuid = 'parent';
            UPDATE workflow_status SET completed_at = completed_at + 1e9 WHERE workflow_uuid = 'failed';
            INSERT INTO streams VALUES ('ok', 'progress', 'more', 1, 9)""",
        )
        return await call.proceed()

    await dbos.archive()
    dbos.log.hook(meddle, service="collector", containing="/events-", times=1)
    assert (await dbos.clean_up())["kept"] == {"changed": 3, "live_relative": 1}
    assert workflow_ids(dbos.url) == EVERY - {"retried"}


async def test_compared_rows_are_locked_until_they_have_gone(dbos):
    refused = []

    async def meddle(call):
        for query in (
            "INSERT INTO notifications (destination_uuid, message) VALUES ('ok', 'late')",
            "UPDATE workflow_input SET inputs = 'other'",
            "CREATE TABLE mine (id text REFERENCES workflow_status ON DELETE CASCADE)",
        ):
            with pytest.raises(psycopg.errors.LockNotAvailable):
                await asyncio.to_thread(run_sql, dbos.url, f"SET lock_timeout = 10; {query}")
            refused.append(query)
        run_sql(dbos.url, "SET lock_timeout = 10; INSERT INTO workflow_status (workflow_uuid) VALUES ('new')")
        return await call.proceed()

    await dbos.archive()
    dbos.log.hook(meddle, method="create", containing="clean-ups/")
    await dbos.clean_up()
    assert len(refused) == 3
    assert workflow_ids(dbos.url) == {"new"}


async def test_a_run_whose_copy_is_damaged_missing_or_erased_stays(dbos):
    await dbos.archive()
    await dbos.log.command("expirer", "erase", execution_id="retried", reason="asked", by="operator")
    (segment,) = dbos.log.files("archive/execution_id=ok/events-*")
    segment.write_bytes(segment.read_bytes()[:-1])
    shutil.rmtree(dbos.log.folder / "archive/execution_id=failed")
    assert (await dbos.clean_up())["kept"] == {"archive_unreadable": 1, "not_archived": 1, "removed": 1}
    assert workflow_ids(dbos.url) == {"ok", "failed", "retried"}


@pytest.mark.parametrize("mistake", ["unmarked", "older", "later"])
async def test_an_archive_that_is_not_the_logs_own_proves_nothing(dbos, mistake):
    await dbos.archive()
    archive = dbos.log.folder / "archive"
    if mistake == "unmarked":
        (archive / "ebbtide.json").unlink()
    else:
        (path,) = archive.glob("notes/position*")
        note = json.loads(path.read_text())
        path.write_text(json.dumps(note | {"fact": 10**6})) if mistake == "later" else path.unlink()
    assert (await dbos.clean_up())["failing"]
    assert workflow_ids(dbos.url) == EVERY


async def test_whatever_would_reach_other_rows_stops_all_deletion_and_is_named(dbos):
    await dbos.archive()
    run_sql(dbos.url, NOTHING)
    for named, change, undo in (
        (
            "public.mine(id) -> workflow_status",
            "CREATE TABLE public.mine (id text REFERENCES workflow_status ON DELETE CASCADE)",
            "DROP TABLE mine",
        ),
        (
            "mine(id) -> workflow_input",
            "CREATE TABLE mine (id text REFERENCES workflow_input ON DELETE SET NULL)",
            "DROP TABLE mine",
        ),
        (
            "trigger mine on streams",
            "CREATE TRIGGER mine AFTER DELETE ON streams FOR EACH ROW EXECUTE FUNCTION nothing()",
            "DROP TRIGGER mine ON streams",
        ),
        (
            "rule mine on streams",
            "CREATE RULE mine AS ON DELETE TO streams DO ALSO DELETE FROM queues",
            "DROP RULE mine ON streams",
        ),
        (
            "streams is not a plain table",
            "CREATE TABLE mine (more text) INHERITS (streams)",
            "DROP TABLE mine",
        ),
    ):
        run_sql(dbos.url, change)
        assert named in (await dbos.clean_up())["last_error"]
        assert workflow_ids(dbos.url) == EVERY
        run_sql(dbos.url, undo)
    assert (await dbos.clean_up())["runs"] == 5


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ("CREATE TABLE mine (id text REFERENCES workflow_status ON DELETE CASCADE)", "mine(id)"),
        ("UPDATE dbos_migrations SET version = 9999", "9999"),
    ],
)
async def test_the_tables_are_checked_again_inside_the_transaction(dbos, change, named):
    async def meddle(call):
        run_sql(dbos.url, change)
        return await call.proceed()

    await dbos.archive()
    dbos.log.hook(meddle, service="collector", containing="/events-", times=1)
    assert named in (await dbos.clean_up())["last_error"]
    assert workflow_ids(dbos.url) == EVERY


async def test_a_run_that_the_engine_has_locked_stays_and_holds_up_no_other(dbos):
    await dbos.archive()
    with psycopg.connect(dbos.url) as engine:
        engine.execute("LOCK dbos.streams IN SHARE MODE")
        assert "tables are locked" in (await dbos.clean_up(lock_timeout_seconds=0.01))["last_error"]
        engine.rollback()
        engine.execute("SELECT FROM dbos.workflow_status WHERE workflow_uuid = 'ok' FOR KEY SHARE")
        engine.execute("SELECT FROM dbos.workflow_output WHERE workflow_uuid = 'retried' FOR UPDATE")
        assert (await dbos.clean_up(lock_timeout_seconds=0.01))["kept"] == {"busy": 2}
    assert workflow_ids(dbos.url) == {"ok", "retried"}


async def test_the_archive_is_read_again_after_a_wait_for_a_lock(dbos):
    async def damage(call):
        for segment in dbos.log.files("archive/execution_id=*/events-*"):
            segment.write_bytes(b"")
        return await call.proceed()

    await dbos.archive()
    dbos.log.hook(damage, method="create", containing="clean-ups/", times=1)
    with psycopg.connect(dbos.url) as engine:
        engine.execute("SELECT FROM dbos.workflow_output WHERE workflow_uuid = 'parent' FOR UPDATE")
        status = await dbos.clean_up(lock_timeout_seconds=0.01)
    assert (status["runs"], status["kept"]) == (2, {"archive_unreadable": 3})
    assert workflow_ids(dbos.url) == EVERY - {"ok", "failed"}


async def test_a_pack_that_an_earlier_batch_read_proves_nothing_once_it_is_damaged(rig, dbos_url):
    async def damage(call):
        for pack in dbos.log.files("archive/packs/events/*.parquet"):
            pack.write_bytes(bytes(pack.stat().st_size))
        return await call.proceed()

    dbos = await Collected.open(rig, "dbos", dbos_url, archive_layout="packed", archive_interval_secs=0.001)
    await dbos.archive()
    dbos.log.hook(damage, method="create", containing="clean-ups/", times=1)
    assert (await dbos.clean_up(batch_runs=1))["kept"] == {"archive_unreadable": 4}
    assert workflow_ids(dbos.url) == EVERY - {"ok"}


async def test_a_run_under_a_legal_hold_stays_until_it_is_released(dbos):
    await dbos.archive()
    holds = [
        {"on": "workflow", "target": "fail*"},
        {"on": "execution", "target": "parent", "descendants": True},
    ]
    for hold in holds:
        await dbos.log.command("expirer", "hold-place", reason="a case", by="counsel", **hold)
    assert (await dbos.plan())["kept"] == (await dbos.clean_up())["kept"] == {"legal_hold": 3}
    assert workflow_ids(dbos.url) == {"failed", "parent", "parent-child"}
    await dbos.log.command("expirer", "hold-release", reason="over", by="counsel", **holds[0])
    await dbos.clean_up()
    assert workflow_ids(dbos.url) == {"parent", "parent-child"}


async def test_a_user_who_may_not_delete_or_see_every_row_is_told_what_is_needed(dbos):
    await dbos.archive()
    user = dbos.url.rpartition("/")[2]
    run_sql(
        dbos.url,
        f"""CREATE ROLE {user} LOGIN PASSWORD 'secret'; GRANT USAGE ON SCHEMA dbos TO {user};
        GRANT SELECT ON ALL TABLES IN SCHEMA dbos TO {user}""",
    )
    await dbos.configure(url=f"postgresql://{user}:secret@{dbos.url.partition('@')[2]}")
    assert "a clean-up DELETE and UPDATE" in (await dbos.clean_up())["last_error"]
    run_sql(
        dbos.url,
        f"GRANT ALL ON ALL TABLES IN SCHEMA dbos TO {user}; ALTER TABLE streams ENABLE ROW LEVEL SECURITY",
    )
    assert "row-level security" in (await dbos.clean_up())["last_error"]
    assert workflow_ids(dbos.url) == EVERY


async def test_nothing_goes_without_its_audit_entry(dbos):
    await dbos.archive()
    before = all_rows(dbos.url)
    for after in (False, True):
        dbos.log.fail(StoreError("the store is away"), after=after, containing="clean-ups/", times=1)
        assert "the store is away" in (await dbos.clean_up())["last_error"]
        assert all_rows(dbos.url) == before
    assert (await dbos.clean_up())["runs"] == 5


async def test_what_the_engine_needs_and_what_is_excluded_stays(dbos):
    run_sql(
        dbos.url,
        """INSERT INTO external_objects VALUES ('key', 'bucket', 'ok', 0);
        UPDATE workflow_status SET archive_pending = true WHERE workflow_uuid = 'retried';
        UPDATE workflow_status SET completed_at = completed_at + 1e9 WHERE workflow_uuid = 'parent'""",
    )
    await dbos.archive()
    await dbos.configure(exclude_workflows="fail*")
    kept = (await dbos.clean_up())["kept"]
    assert kept == {"outside_payload": 1, "work_pending": 1, "recent_parent": 1, "excluded": 1}
    run_sql(
        dbos.url,
        """INSERT INTO workflow_status (workflow_uuid, status, parent_workflow_id)
            VALUES ('late', 'PENDING', 'ok');
        INSERT INTO operation_outputs (workflow_uuid, function_id, child_workflow_id)
            VALUES ('late', 1, 'retried')""",
    )
    assert (await dbos.clean_up())["kept"]["live_relative"] == 2
    assert workflow_ids(dbos.url) == EVERY | {"late"}


async def test_dropped_fields_go_only_with_consent(rig, dbos_url):
    dbos = await Collected.open(rig, "dbos", dbos_url, archive_layout="packed", archive_interval_secs=0.001)
    await dbos.archive(drop_fields="output", hash_fields="email")
    assert (await dbos.plan())["kept"] == {"fields_lost": 5}
    with pytest.raises(Exception, match=r"line 1.*lose_fields: true"):
        await dbos.clean_up()
    assert (await dbos.clean_up(lose_fields=True))["runs"] == 5
    await dbos.put_back("ok")
    assert run_sql(dbos.url, "SELECT output FROM workflow_output") == [(None,)]
