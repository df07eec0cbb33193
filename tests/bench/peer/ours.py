"""Our side of a write benchmark: a real `up`, the ways to load it, and what it then holds and has used."""

import asyncio
import http.client
import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from urllib.parse import urlsplit

import uvloop

from ebbtide.bus.bus import connected, open_bus
from ebbtide.bus.commands import send_command
from ebbtide.bus.pauses import Pause, set_pause
from ebbtide.client.asynchronous import AsyncClient
from ebbtide.config.settings import load_settings
from ebbtide.runtime.clock import SystemClock
from tests.support.system import System

_PATIENCE_SECONDS = 300


@contextmanager
def durable_system(data_dir, flags=(), **settings):
    """An `up`, once NATS itself has said that it syncs before it acknowledges."""
    with closing(System(data_dir, flags, settings)) as system:
        system.start()
        system.wait_for(lambda: status(system)["durability"]["tail_fsync"], what="fsync to be confirmed")
        yield system
        system.stop()


def status(system):
    return system.api.get("/api/status").raise_for_status().json()


def post_batches(system, batches, connections):
    """Return how many events were acknowledged. Each connection waits for an answer before it sends more."""
    address, waiting = urlsplit(system.endpoints["ingest"]).netloc, iter(batches)

    def post(_):
        accepted = 0
        with closing(http.client.HTTPConnection(address, timeout=_PATIENCE_SECONDS)) as connection:
            for batch in waiting:
                connection.request("POST", "/api/events", batch, {"Content-Type": "application/x-ndjson"})
                response = connection.getresponse()
                answer = response.read()
                assert response.status == 200, answer
                accepted += json.loads(answer)["accepted"]
        return accepted

    with ThreadPoolExecutor(connections) as pool:
        return sum(pool.map(post, range(connections)))


def append_singly(system, events, callers):
    """Each caller appends one event through a shared client, and waits until it is durable."""
    waiting = iter(events)

    async def call(client):
        for event in waiting:
            await client.append(event)

    async def run():
        async with AsyncClient(ingest_url=system.endpoints["ingest"], token="") as client:
            await asyncio.gather(*(call(client) for _ in range(callers)))

    uvloop.run(run())


def seal(system):
    """Return once everything that was acknowledged is in an announced part."""
    settings = load_settings({"EBBTIDE_NATS_URL": system.nats_url})
    asyncio.run(send_command(settings, "seal", {}, timeout_seconds=_PATIENCE_SECONDS))


def pause(system, service, paused):
    async def send():
        settings = load_settings({"EBBTIDE_NATS_URL": system.nats_url})
        async with connected(settings, "bench") as connection:
            bus = await open_bus(connection, settings, SystemClock())
            await set_pause(bus, service, Pause(paused, "bench"))

    asyncio.run(send())


def settle(system, events):
    """Wait until the services are idle, and check that the views count exactly these events in parts."""

    def idle():
        now = status(system)
        return not now["views"]["lag_facts"] and not now["tail"]["messages"] and now

    now = system.wait_for(idle, _PATIENCE_SECONDS, "the tail to be trimmed")
    # With no replica and no archive, every record counts as unreplicated.
    assert now["durability"]["unreplicated_records"] == events, (now["durability"], events)
