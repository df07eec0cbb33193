"""A real `ebbtide up` beside DBOS's database and beside a table, from the command line and under SIGKILL."""

import asyncio
import json
import os
import signal
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

from ebbtide.admin.commands import commanding
from ebbtide.config.settings import load_settings
from tests.support.collecting import sources_file
from tests.support.engines import all_rows, clone_workflow, run_sql, workflow_ids

pytestmark = pytest.mark.slow

WAITING = "wait_event_type = 'Lock'"
QUICK = {
    "retention_hours": 1e-6,
    "seal_max_age_secs": 0.2,
    "seal_tick_secs": 0.1,
    "archive_interval_secs": 0.2,
}


def source(url, **more):
    return {"name": "etl", "kind": "dbos", "url": url, "settle_seconds": 0, "poll_seconds": 0.2, **more}


def is_doing(url, condition):
    query = "SELECT 1 FROM pg_stat_activity WHERE datname = current_database()"
    return run_sql(url, f"{query} AND application_name = 'ebbtide collector' AND {condition}")


def kill_at_each(running, url, steps, table):
    """Kill the collector twice in each kind of statement, while the table still has rows."""
    hit = set()
    with psycopg.connect(url, autocommit=True) as watcher:
        query = f"""SELECT EXISTS (SELECT FROM pg_stat_activity WHERE application_name = 'ebbtide collector'
            AND datname = current_database() AND query LIKE %s), EXISTS (TABLE {table})"""
        for step in steps * 2:
            pid = running.pid("collector")
            while (seen := watcher.execute(query, [step]).fetchone()) == (False, True):
                pass
            if seen[0]:
                os.kill(pid, signal.SIGKILL)
                running.wait_for(lambda pid=pid: running.pid("collector") != pid, timeout=120)
                hit.add(step)
    assert hit == set(steps)


async def put_back(running, names):
    async with commanding(load_settings({"EBBTIDE_NATS_URL": running.nats_url})) as commander:
        for name in names:
            await commander.call(
                "collector", "sources-put-back", {"name": "etl", "execution_id": name, "by": "me"}
            )


def test_plan_then_clean_up_with_a_kill_inside_the_transaction_then_put_back(system, dbos_url, tmp_path):
    before = all_rows(dbos_url)
    running = system("--archive", start=False, **QUICK)
    # The commands' shell knows neither the file nor the archive.
    running.settings["sources_file"] = sources_file(tmp_path, source(dbos_url))
    running.start().settings.clear()
    assert "add --after-days" in running.cli("sources", "plan", check=False).stderr
    running.wait_for(lambda: running.api.get("/api/archive/executions/parent").is_success)
    running.wait_for(
        lambda: "would delete 5 runs (" in running.cli("sources", "plan", "--after-days", 0).stdout
    )

    with psycopg.connect(dbos_url) as engine:
        engine.execute("SELECT FROM dbos.workflow_output FOR UPDATE")
        terms = {"after_days": 0, "lock_timeout_seconds": 30, "interval_seconds": 0.1}
        sources_file(tmp_path, source(dbos_url, clean_up=terms))
        running.kill("collector")
        running.wait_for(lambda: is_doing(dbos_url, WAITING))
        running.kill("collector", wait=False)
        assert all_rows(dbos_url) == before
    running.wait_for(lambda: not workflow_ids(dbos_url))

    assert "rows of ok back into etl" in running.cli("sources", "put-back", "etl", "ok").stdout
    assert workflow_ids(dbos_url) == {"ok"}
    assert "Would keep 1 run as put_back" in running.cli("sources", "plan").stdout
    assert [line.split()[1] for line in running.cli("audit", "ok").stdout.splitlines()] == [
        "clean_up",
        "put_back",
    ]
    wrong = running.cli("sources", "put-back", "elt", "ok", check=False)
    assert (wrong.returncode, wrong.stderr) == (2, "Error: there is no source 'elt'; the sources are etl\n")
    assert json.loads(running.cli("verify", "--json").stdout)["unreferenced"] == []


@pytest.mark.timeout(900)
def test_kills_at_every_step_lose_no_row(system, dbos_url, tmp_path):
    clone_workflow(dbos_url, "ok", 300)
    before, names = all_rows(dbos_url), workflow_ids(dbos_url)
    terms = {"after_days": 0, "batch_runs": 3, "interval_seconds": 0.1}
    path = sources_file(tmp_path, source(dbos_url, clean_up=terms))
    with psycopg.connect(dbos_url, autocommit=True) as engine:
        engine.execute("BEGIN; LOCK dbos.workflow_output")
        running = system("--archive", sources_file=path, archive_layout="packed", **QUICK)
        running.wait_for(lambda: is_doing(dbos_url, WAITING))
        # The first page of the backfill gets through, and the second waits.
        engine.execute("COMMIT; BEGIN; LOCK dbos.workflow_output")
        assert running.wait_for(lambda: running.metric("collector", "source_runs_total")) < len(names)
        running.kill("collector")
    steps = ["WITH found%", "%SKIP LOCKED", "WITH gone_%", "COMMIT"]
    kill_at_each(running, dbos_url, steps, "dbos.workflow_status")
    running.wait_for(lambda: not workflow_ids(dbos_url), timeout=200)
    audited = {
        json.loads(line)["execution_id"] for line in running.cli("audit", "--json").stdout.splitlines()
    }
    assert audited == names

    empty = all_rows(dbos_url)
    with psycopg.connect(dbos_url) as engine, ThreadPoolExecutor() as pool:
        # Its insert waits for this row's fate, with other rows of the run already written.
        engine.execute("INSERT INTO dbos.workflow_output (workflow_uuid) VALUES ('ok')")
        asked = pool.submit(running.cli, "sources", "put-back", "etl", "ok", check=False, timeout=10)
        running.wait_for(lambda: is_doing(dbos_url, WAITING))
        running.kill("collector")
        engine.rollback()
        assert asked.exception() or asked.result().returncode
    assert all_rows(dbos_url) == empty
    asyncio.run(put_back(running, names))
    assert all_rows(dbos_url) == before


@pytest.mark.timeout(900)
def test_kills_at_every_step_lose_no_row_of_a_table(system, postgres_url, tmp_path):
    run_sql(
        postgres_url,
        """CREATE TABLE events (id int PRIMARY KEY, execution_id int, event_type text, payload jsonb);
        INSERT INTO events SELECT n, n % 50, CASE WHEN n > 100 THEN 'done' ELSE 'step' END,
            CASE WHEN n % 7 = 0 THEN 'null' ELSE to_jsonb(n) END FROM generate_series(1, 150) n""",
    )
    before, names = all_rows(postgres_url), set(map(str, range(50)))
    source = {"name": "etl", "kind": "table", "url": postgres_url, "table": "events", "cursor_column": "id"}
    terms = {"after_days": 0, "batch_runs": 1, "interval_seconds": 0.1}
    path = sources_file(tmp_path, source | {"completed_on": "done", "clean_up": terms})
    running = system("--archive", sources_file=path, archive_layout="packed", **QUICK)
    kill_at_each(running, postgres_url, ["WITH found%", "%family%", "WITH gone%", "COMMIT"], "events")
    running.wait_for(lambda: not all_rows(postgres_url), timeout=600)
    audit = running.cli("audit", "--json").stdout.splitlines()
    assert {json.loads(line)["execution_id"] for line in audit} == names
    asyncio.run(put_back(running, names))
    assert all_rows(postgres_url) == before
