"""Real workflow engines, each a process in an environment of its own, and what their databases hold."""

import json
import os
import signal
import subprocess
import tempfile
from collections import Counter
from contextlib import contextmanager, suppress
from pathlib import Path

import psycopg
import pytest

from tests.support.choice import fail_if_real_servers_are_required
from tests.support.collecting import collect_once, sources_file

ROOT = Path(__file__).parents[2]
_TABLE = {"table": "events", "cursor_column": "id", "completed_on": "done"}


class Engine:
    """`engine.work()` calls that function of tests/engines/NAME/app.py."""

    def __init__(self, process, url):
        self.url = url
        self._process = process

    def __getattr__(self, name):
        def call(*arguments):
            print(json.dumps([name, *arguments]), file=self._process.stdin, flush=True)
            answer = self._process.stdout.readline()
            assert answer, f"the engine ended during {name}"
            return json.loads(answer)

        return call


@contextmanager
def running_engine(kind, url):
    python = ROOT / ".tools/engines" / kind / "bin/python"
    if not python.exists():
        lack = f"{kind} is not installed: run `make test-engines`"
        if kind == "dbos":
            fail_if_real_servers_are_required(lack)
        pytest.skip(lack)
    with tempfile.TemporaryDirectory(prefix=f"ebbtide-{kind}-") as home, open(f"{home}/log", "w+") as log:
        environment = {
            "PATH": f"{python.parent}{os.pathsep}{os.defpath}",
            "HOME": home,
            "PYTHONPATH": str(ROOT / "tests/engines" / kind),
            "DO_NOT_TRACK": "1",
            "ENGINE_URL": url,
        }
        process = subprocess.Popen(
            [python, "-P", ROOT / "tests/engines/serve.py"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log,
            text=True,
            cwd=home,
            env=environment,
            start_new_session=True,
        )
        try:
            yield Engine(process, url)
        finally:
            # Its servers and their workers are in its group.
            with process, suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            log.seek(0)
            print(f"Log of {kind}:\n{log.read()[-20_000:]}")


@pytest.fixture(scope="session")
def dbos_template(postgres_server):
    """A database in which DBOS has run its workflows, for each test to copy."""
    postgres_server.start()
    with running_engine("dbos", url := postgres_server.new_url()) as engine:
        engine.work()
        engine.stop()
    return url


@pytest.fixture
def dbos_url(postgres_server, dbos_template):
    postgres_server.start()
    return postgres_server.new_url(like=dbos_template)


def run_sql(url, query, *values):
    with psycopg.connect(url, autocommit=True, options="-c search_path=dbos,public") as connection:
        cursor = connection.execute(query, values or None)
        return cursor.fetchall() if cursor.description else None


def all_rows(url):
    """Every row of every table as PostgreSQL's own text, which tells any two values apart."""
    tables = run_sql(url, "SELECT tablename FROM pg_tables WHERE schemaname IN ('dbos', 'public')")
    query = " UNION ALL ".join(f"SELECT '{table}', t::text FROM \"{table}\" t" for (table,) in tables)
    return Counter(run_sql(url, query))


def workflow_ids(url):
    return {name for (name,) in run_sql(url, "SELECT workflow_uuid FROM workflow_status")}


class Collected:
    """One engine as the source `etl` of a log."""

    def __init__(self, log, kind, url):
        self.log, self.url = log, url
        own = _TABLE if kind == "table" else {"settle_seconds": 0}
        self._source = {"name": "etl", "kind": kind, "url": url} | own

    @classmethod
    async def open(cls, rig, kind, url, **settings):
        return cls(await rig(retention_hours=1e-9, expire_enabled=True, **settings), kind, url)

    async def configure(self, **options):
        self._source |= options
        self._write(self._source)
        await self.log.restart("collector")

    async def collect(self, **options):
        """Run the collector once, and return its status."""
        self._source |= options
        self._write(self._source)
        (status,) = await collect_once(self.log)
        return status

    async def archive(self, **options):
        status = await self.collect(**options)
        assert status["last_error"] is None, status["last_error"]
        await self.log.settle()
        return status

    async def clean_up(self, **options):
        """Collect and clean up once, and return the clean-up's status."""
        self._write(self._source | {"clean_up": {"after_days": 0} | options})
        (status,) = await collect_once(self.log)
        return status["clean_up"]

    async def plan(self, **more):
        return await self.log.command("collector", "sources-plan", name="etl", after_days=0, **more)

    async def put_back(self, execution_id):
        request = {"name": "etl", "execution_id": execution_id, "by": "operator"}
        commands = (await self.log.service("collector")).worker.commands()
        return await commands["sources-put-back"](request)

    async def summary(self, execution_id):
        return (await self.log.get(execution_id, "")).raise_for_status().json()

    async def audit(self):
        return (await self.log.command("expirer", "audit"))["entries"]

    def _write(self, source):
        self.log.given["sources_file"] = sources_file(self.log.folder, source)


@pytest.fixture
async def dbos(rig, dbos_url):
    return await Collected.open(rig, "dbos", dbos_url)


def clone_workflow(url, name, count):
    """Make more runs out of the rows that DBOS wrote for one, each ending a millisecond before the last."""
    tables = "workflow_status workflow_input workflow_output operation_outputs workflow_events"
    for table in f"{tables} workflow_events_history streams notifications".split():
        column = "destination_uuid" if table == "notifications" else "workflow_uuid"
        more = {
            "notifications": ", 'message_uuid', md5(n::text)",
            "workflow_status": ", 'completed_at', t.completed_at - n",
        }
        changes = f"jsonb_build_object('{column}', md5(n::text){more.get(table, '')})"
        query = f"""INSERT INTO {table} SELECT made.* FROM {table} t, generate_series(1, %s) n,
            jsonb_populate_record(t, {changes}) made WHERE t.{column} = %s"""
        run_sql(url, query, count, name)
    run_sql(url, "ANALYZE")
