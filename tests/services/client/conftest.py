import os
from contextlib import AsyncExitStack

import httpx
import pytest

import ebbtide
from ebbtide.local.ports import free_ports


@pytest.fixture(autouse=True)
def nowhere(monkeypatch):
    """An address that a test does not give is a port where nothing listens."""
    (port,) = free_ports(1)
    for name in [name for name in os.environ if name.startswith("EBBTIDE_")]:
        monkeypatch.delenv(name)
    for name, scheme in (("API", "http"), ("INGEST", "http"), ("NATS", "nats")):
        monkeypatch.setenv(f"EBBTIDE_{name}_URL", f"{scheme}://127.0.0.1:{port}")


class Wire:
    """Carries the client's requests to a rig. Each of `faults` takes over one request, in turn."""

    def __init__(self):
        self.log = None
        self.requests = []
        self.faults = []

    async def carry(self, request):
        async def forward():
            service = self.log.ingest if request.method == "POST" else self.log.api
            return await service.send(request)

        self.requests.append(request)
        fault = self.faults.pop(0) if self.faults else None
        return await (fault(forward) if fault else forward())


@pytest.fixture
def wire(monkeypatch):
    made = Wire()
    monkeypatch.setattr(httpx.AsyncHTTPTransport, "handle_async_request", lambda _, sent: made.carry(sent))
    return made


@pytest.fixture
async def connect(rig, wire):
    """`connect(log, via="nats")` returns an AsyncClient of a rig's log."""
    async with AsyncExitStack() as stack:

        def make(log, **options):
            wire.log = log
            client = ebbtide.AsyncClient(
                **{"nats_url": log.settings.nats_url, "log": log.settings.log} | options
            )
            stack.push_async_callback(client.close)
            return client

        yield make
