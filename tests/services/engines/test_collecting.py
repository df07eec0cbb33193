"""The mechanism behind the presets, on a database that DBOS has filled."""

import asyncio
import json

import pytest

from ebbtide.domain.errors import EbbtideError
from ebbtide.engines import runs
from ebbtide.sources.cleaning import source as cleaned
from ebbtide.sources.engines import follower, kinds, sweep
from tests.support.engines import Collected, all_rows, run_sql, workflow_ids
from tests.support.postgres import pgbouncer

NOW = "(extract(epoch FROM clock_timestamp()) * 1000)::bigint"


def finish(url, name, at=NOW):
    query = f"""INSERT INTO workflow_status
        (workflow_uuid, name, status, created_at, updated_at, completed_at)
        VALUES (%s, 'made', 'SUCCESS', {at}, {at}, {at})"""
    run_sql(url, query, name)


async def test_each_row_is_one_event_and_payloads_stay_as_they_are(dbos):
    assert (await dbos.collect())["runs"] == 5
    history = await dbos.log.history("ok")
    rows = [event for event in history if not event["event_type"].startswith("ebbtide.")]
    assert len(rows) == sum("(ok," in text or ",ok," in text for _, text in all_rows(dbos.url))
    assert (history[0]["event_type"], history[-1]["outcome"]) == ("workflow_status", "completed")
    ((output,),) = run_sql(dbos.url, "SELECT output FROM workflow_output WHERE workflow_uuid = 'ok'")
    assert [row["body"]["output"] for row in rows if row["event_type"] == "workflow_output"] == [output]
    assert (await dbos.collect())["events"] == 0


async def test_fields_and_workflows_that_are_left_out_are_stored_nowhere(dbos):
    await dbos.collect(
        exclude_workflows=["retr*"], drop_fields=["attributes"], hash_fields="application_name"
    )
    stored = json.dumps(await dbos.log.history("ok"))
    assert "buyer@" not in stored
    assert "shop" not in stored
    assert (await dbos.summary("ok"))["labels"]["application_name"].startswith("sha256:")
    assert (await dbos.log.get("retried")).status_code == 404


async def test_the_second_look_finds_a_late_commit_and_a_late_row(dbos):
    # The database is a copy, whose runs may have ended long ago.
    run_sql(dbos.url, f"UPDATE workflow_status SET updated_at = {NOW}, completed_at = {NOW}")
    await dbos.collect()
    finish(dbos.url, "late", f"{NOW} - 60000")
    run_sql(dbos.url, "INSERT INTO notifications (destination_uuid, message) VALUES ('ok', 'late')")
    before = await dbos.log.history("ok"), await dbos.log.history("failed")
    assert (await dbos.collect())["runs"] == 0
    await dbos.collect(recheck_seconds=0)
    assert (await dbos.summary("late"))["status"] == "completed"
    added = (await dbos.log.history("ok"))[len(before[0]) :]
    assert [event["event_type"] for event in added] == ["notifications", "ebbtide.finished"]
    assert await dbos.log.history("failed") == before[1]


async def test_a_clean_up_collects_a_run_that_both_looks_missed(dbos):
    await dbos.archive()
    finish(dbos.url, "imported", "1600000000000")
    await dbos.configure(clean_up={"after_days": 0})
    running = await dbos.log.service("collector")
    source = kinds.Dbos(running.worker._standings[0].options)
    for hours in (0, 2):
        assert (await dbos.log.get("imported")).status_code == 404
        dbos.log.advance(hours)
        assert (await source.clean_up(running.context)).kept == {"not_archived": 1}
    await source.close()
    assert (await dbos.summary("imported"))["status"] == "completed"


@pytest.mark.slow
async def test_pages_lose_no_run_among_those_that_ended_together(dbos, monkeypatch):
    for module in (runs, follower, sweep):
        monkeypatch.setattr(module, "KEYS_AT_ONCE", 4)
    monkeypatch.setattr(cleaned, "_PLAN_PAGE_SECONDS", 0)
    for name in ("a", "B", "é", "", "x" * 600, "new\nline", "'); --%s"):
        finish(dbos.url, name, "1600000000000")
    before = all_rows(dbos.url)
    assert (await dbos.archive(id_prefix="eu/"))["runs"] == 12
    pages = [await dbos.plan()]
    while pages[-1]["next"]:
        pages.append(await dbos.plan(after=pages[-1]["next"]))
    assert [page["runs"] for page in pages] == [4, 4, 4, 0]
    assert (await dbos.clean_up(batch_runs=3))["runs"] == 12
    for entry in await dbos.audit():
        await dbos.put_back(entry["execution_id"])
    assert all_rows(dbos.url) == before


@pytest.mark.slow
async def test_a_run_that_is_too_large_is_named_and_holds_up_no_other(dbos):
    run_sql(dbos.url, "UPDATE workflow_output SET output = repeat('é\"', 1500000) WHERE workflow_uuid = 'ok'")
    before = all_rows(dbos.url)
    status = await dbos.archive(max_run_mb=1)
    assert status["runs"] == 4
    assert status["warnings"] == ["the run 'ok' was not collected: it is larger than `max_run_mb`"]
    status = await dbos.archive(max_run_mb=10)
    assert (status["runs"], status["warnings"]) == (1, [])
    await dbos.configure(max_run_mb=1)
    assert (await dbos.clean_up())["kept"] == {"too_large": 1}
    await dbos.configure(max_run_mb=10)
    await dbos.clean_up()
    assert workflow_ids(dbos.url) == set()
    await dbos.put_back("ok")
    assert all_rows(dbos.url).keys() == {
        row for row in before if "ok," in row[1][:42] or row[0][-9:] in ("igrations", "_versions")
    }


async def test_a_schema_that_is_not_understood_is_refused_by_name(dbos):
    async def error(**options):
        return (await dbos.collect(**options))["last_error"]

    assert "no table workflow_status in the schema 'public'" in await error(db_schema="public")
    run_sql(dbos.url, "UPDATE dbos_migrations SET version = 9999")
    assert 'add `accept_schema_version: "9999"`' in await error(db_schema="dbos")
    run_sql(dbos.url, "ALTER TABLE streams RENAME TO rivers")
    assert "lacks the tables streams" in await error(accept_schema_version="9999")
    run_sql(
        dbos.url, "ALTER TABLE rivers RENAME TO streams; ALTER TABLE workflow_status RENAME name TO title"
    )
    assert "not understood" in await error()
    run_sql(dbos.url, "ALTER TABLE workflow_status RENAME title TO name")
    assert "must keep its runs in PostgreSQL" in await error(url="sqlite:///app.sqlite")
    assert (await dbos.collect(url=dbos.url.replace(":", "+psycopg:", 1)))["runs"] == 5


@pytest.mark.slow
async def test_every_value_comes_back_exactly_through_a_pooler(rig, dbos_url):
    run_sql(
        dbos_url,
        r"""ALTER TABLE streams ADD "odd %s ""name" json, ADD b jsonb, ADD f float8, ADD n numeric,
            ADD raw bytea, ADD at timestamptz, ADD took interval, ADD list text[],
            ADD made int GENERATED ALWAYS AS (7) STORED;
        UPDATE streams SET "odd %s ""name" = E'{"b": 1,\n "b": "\\u0000"}', b = 'null', f = '-0', n = 'NaN',
            raw = '\x00ff', at = 'infinity', took = '1 mon -1.000001 s', list = '{NULL,"NULL",""}'
            WHERE workflow_uuid = 'ok';
        UPDATE streams SET "odd %s ""name" = 'null', b = '"text"', f = 0.1 + 1e-17, n = 1.10
            WHERE workflow_uuid <> 'ok'""",
    )
    before = all_rows(dbos_url)
    with pgbouncer(dbos_url) as pooled:
        dbos = await Collected.open(rig, "dbos", pooled)
        await dbos.archive()
        assert (await dbos.clean_up())["runs"] == 5
        await asyncio.gather(*(dbos.put_back(entry["execution_id"]) for entry in await dbos.audit()))
    assert all_rows(dbos_url) == before


async def test_a_run_is_put_back_whole_or_not_at_all_and_stays_a_week(dbos):
    await dbos.archive()
    assert (await dbos.put_back("ok"))["rows"] == 0
    await dbos.clean_up()
    await dbos.log.command("expirer", "erase", execution_id="retried", reason="asked", by="operator")
    run_sql(
        dbos.url,
        "INSERT INTO workflow_input VALUES ('failed', 'other'); ALTER TABLE streams DROP function_id",
    )
    before = all_rows(dbos.url)
    for name, cause in (
        ("unknown", "has no execution"),
        ("retried", "was erased"),
        ("failed", "duplicate key"),
        ("ok", "streams has no longer: function_id"),
    ):
        with pytest.raises(EbbtideError, match=cause):
            await dbos.put_back(name)
    assert all_rows(dbos.url) == before

    assert (await dbos.put_back("parent"))["rows"] == (all_rows(dbos.url) - before).total() > 3
    assert [entry["action"] for entry in await dbos.audit()] == [*["clean_up"] * 5, "erasure", "put_back"]
    assert (await dbos.clean_up())["kept"] == {"put_back": 1}
    dbos.log.advance(7 * 24 + 1)
    assert (await dbos.clean_up())["runs"] == 1
