"""`GET /api/lifecycle`, over a real socket."""

import asyncio
import json

import httpx
import pytest

from ebbtide.runtime.http import serving
from ebbtide_api import lifecycle
from tests.support.ports import free_port
from tests.support.rig import execution
from tests.support.unlocked import purge


@pytest.fixture
async def served(rig):
    log, port = await rig(), free_port()
    api = await log.service("api")
    async with (
        serving(api.worker.http_app(), "127.0.0.1", port),
        httpx.AsyncClient(base_url=f"http://127.0.0.1:{port}", trust_env=False, timeout=60) as client,
    ):
        yield log, client


async def events_of(response):
    fields = {}
    async for line in response.aiter_lines():
        if line:
            name, _, value = line.partition(": ")
            fields[name] = value
        else:
            if "data" in fields:
                yield fields
            fields = {}


async def first_event(client, **request):
    async with client.stream("GET", "/api/lifecycle", **request) as response:
        return await anext(events_of(response))


async def test_facts_come_live_and_a_client_resumes_where_it_stopped(served):
    log, client = served
    await log.seal(execution("before"))
    async with client.stream("GET", "/api/lifecycle") as response:
        assert response.headers["content-type"].startswith("text/event-stream")
        await log.seal(execution("after"))
        live = await anext(events_of(response))
    assert live["event"] == "PartSealed"
    assert json.loads(live["data"]) == (await log.facts("PartSealed"))[1]
    assert (await log.bus.lifecycle.stream.get(int(live["id"]))).data.decode() == live["data"]

    earliest = await first_event(client, params={"after": 0})
    assert '"before"' in earliest["data"]
    assert await first_event(client, params={"after": earliest["id"]}) == live
    assert await first_event(client, params={"after": 0}, headers={"Last-Event-ID": earliest["id"]}) == live
    assert (await client.get("/api/lifecycle?after=999")).json()["error"] == "unknown_position"
    assert (await client.get("/api/lifecycle", headers={"Last-Event-ID": "x"})).status_code == 400


async def test_a_client_is_told_of_facts_that_are_no_longer_kept(served):
    log, client = served
    for name in "abc":
        await log.seal(execution(name))
    await purge(log.bus.lifecycle.stream, 3)
    gap = await first_event(client, params={"after": 1})
    assert (gap["event"], json.loads(gap["data"])) == ("gap", {"after": 1, "first": 3})


async def test_an_idle_stream_is_kept_alive_and_ends_cleanly_on_shutdown(served, monkeypatch):
    log, client = served
    monkeypatch.setattr(lifecycle, "KEEP_ALIVE_SECONDS", 0.01)
    kept_alive = False
    async with client.stream("GET", "/api/lifecycle") as response:
        async for line in response.aiter_lines():
            if line == ": keep-alive":
                kept_alive = True
                (await log.service("api")).context.stopping.set()
    assert kept_alive


async def test_clients_are_bounded_and_one_that_leaves_frees_its_place(served, monkeypatch):
    _, client = served
    monkeypatch.setattr(lifecycle, "MAX_CLIENTS", 1)
    async with client.stream("GET", "/api/lifecycle"):
        assert (await client.get("/api/lifecycle")).json()["error"] == "too_many_clients"
    async with asyncio.timeout(60):
        while True:
            async with client.stream("GET", "/api/lifecycle") as response:
                if response.status_code == 200:
                    break
            await asyncio.sleep(0.05)
