import asyncio
import json
import subprocess
import time
from contextlib import AsyncExitStack, closing

import psycopg
import pytest
from click.testing import CliRunner

from ebbtide.cli.context import settings
from ebbtide.cli.main import main
from ebbtide.local.ports import free_ports
from ebbtide.runtime.http import serving
from tests.support.system import EBBTIDE, environment

EVENTS = """
CREATE TABLE events (
    id bigserial PRIMARY KEY, execution_id text NOT NULL, event_type text NOT NULL DEFAULT 'step',
    created_at timestamptz NOT NULL DEFAULT '2020-01-01Z', payload jsonb)
"""


@pytest.fixture
def db(postgres_url):
    with closing(psycopg.connect(postgres_url, autocommit=True)) as connection:
        connection.execute(EVENTS)
        yield connection


class Served:
    """A rig's ingest and api on loopback, and commands that are pointed at them."""

    def __init__(self, log, url, folder, stack):
        self.log, self.url, self._stack = log, url, stack
        self.refusals = 0
        self.env = {
            "EBBTIDE_NATS_URL": log.given["nats_url"],
            "EBBTIDE_LOG": log.given["log"],
            "XDG_STATE_HOME": str(folder / "state"),
        }

    async def serve(self, name):
        async def app(scope, receive, send):
            if name == "ingest" and self.refusals and dict(scope["headers"])[b"content-length"] != b"2":
                self.refusals -= 1
                while (await receive()).get("more_body"):
                    pass
                await send({"type": "http.response.start", "status": 503, "headers": []})
                await send({"type": "http.response.body", "body": b'{"error":"full","detail":"full"}'})
            else:
                await (await self.log.service(name)).worker.http_app()(scope, receive, send)

        (port,) = free_ports(1)
        await self._stack.enter_async_context(serving(app, "127.0.0.1", port))
        self.env[f"EBBTIDE_{name.upper()}_URL"] = f"http://127.0.0.1:{port}"

    def source(self, table="events", cursor="id"):
        return [self.url, "--table", table, "--cursor-column", cursor, "--completed-on", "done"]

    async def cli(self, *arguments, status=0):
        settings.cache_clear()
        self._stack.callback(settings.cache_clear)
        result = await asyncio.to_thread(
            CliRunner().invoke, main, list(map(str, arguments)), env=self.env, catch_exceptions=False
        )
        said = result.stdout + result.stderr
        assert result.exit_code == status, said
        assert "test-password" not in said
        return said

    async def run(self, *more, status=0, **source):
        return await self.cli("import", *self.source(**source), *more, status=status)

    def follow(self, port):
        env = environment({"port": port}) | self.env
        process = subprocess.Popen([*EBBTIDE, "import", *self.source(), "--follow"], env=env)
        self._stack.callback(process.wait)
        self._stack.callback(process.kill)
        return process

    async def archive(self):
        await self.log.seal()
        await self.log.settle()

    async def ids(self, execution_id):
        response = await self.log.get(execution_id, limit=10_000)
        return [r["event_id"] for r in json.loads(response.content).get("records", [])]

    @staticmethod
    async def until(condition):
        deadline = time.monotonic() + 90
        while not await condition():
            assert time.monotonic() < deadline, "the condition never held"
            await asyncio.sleep(0.1)


@pytest.fixture
async def serve(rig, postgres_url, tmp_path):
    async with AsyncExitStack() as stack:

        async def make():
            served = Served(await rig(), postgres_url, tmp_path, stack)
            for name in ("api", "ingest"):
                await served.serve(name)
            return served

        yield make


@pytest.fixture
async def ebb(serve):
    return await serve()
