import asyncio
from contextlib import AsyncExitStack

import pytest
from click.testing import CliRunner

from ebbtide.cli.context import settings
from ebbtide.cli.main import main
from ebbtide.local.ports import free_ports
from ebbtide.runtime.http import serving


@pytest.fixture
async def cli(rig):
    """`await cli(log, "export")` runs a command in this process, over real HTTP to a rig's services."""
    async with AsyncExitStack() as stack:
        addresses = {}

        async def serve(log, name):
            async def app(scope, receive, send):
                await (await log.service(name)).worker.http_app()(scope, receive, send)

            (port,) = free_ports(1)
            await stack.enter_async_context(serving(app, "127.0.0.1", port))
            return f"http://127.0.0.1:{port}"

        async def run(log, *arguments, status=0):
            if log not in addresses:
                addresses[log] = {f"EBBTIDE_{n.upper()}_URL": await serve(log, n) for n in ("api", "ingest")}
            env = addresses[log] | {
                "EBBTIDE_NATS_URL": log.given["nats_url"],
                "EBBTIDE_LOG": log.given["log"],
            }
            settings.cache_clear()
            stack.callback(settings.cache_clear)
            result = await asyncio.to_thread(
                CliRunner().invoke, main, list(map(str, arguments)), env=env, catch_exceptions=False
            )
            assert result.exit_code == status, result.stderr
            return result

        yield run
