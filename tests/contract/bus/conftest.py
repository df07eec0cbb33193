import secrets
from contextlib import AsyncExitStack

import pytest

from ebbtide.bus.bus import connected
from ebbtide.bus.jetstream import JetStream
from ebbtide.config.settings import load_settings
from tests.contract.bus.elections import takes_appends
from tests.support.nats import NatsCluster


@pytest.fixture(scope="module")
def calm_cluster(tmp_path_factory):
    """Shared by a module's tests, so none may kill a server."""
    with NatsCluster(tmp_path_factory.mktemp("cluster")) as cluster:
        yield cluster


@pytest.fixture
async def new_stream():
    """`await new_stream(url)` returns a connection and an empty stream that takes `<its name>.*`."""
    async with AsyncExitStack() as stack:

        async def make(url, name=None, **config):
            settings = load_settings({"EBBTIDE_NATS_URL": url})
            connection = await stack.enter_async_context(connected(settings, "test"))
            name = name or f"s{secrets.token_hex(6)}"
            usual = {"subjects": [f"{name}.*"], "discard": "new", "num_replicas": len(url.split(","))}
            await connection.api(f"STREAM.CREATE.{name}", {"name": name} | usual | config)
            stream = JetStream(connection, name)
            if connection.clustered:
                await takes_appends(stream, f"{name}.probe")
            return connection, stream

        yield make
