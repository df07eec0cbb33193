"""What a service's own process does when NATS shuts it out, or can't write."""

import asyncio
import os
import resource
import signal
from contextlib import asynccontextmanager, suppress

import httpx
import pytest

from ebbtide.bus.stream import BusError
from ebbtide.runtime.process import Process
from ebbtide.runtime.service import find_service
from tests.support.nats import NatsServer
from tests.support.ports import free_port
from tests.support.rig import event


@asynccontextmanager
async def running(name, settings):
    port, stopping = free_port(), asyncio.Event()
    process = Process(find_service(name), settings.with_changes(port=port), stopping)
    task = asyncio.create_task(process.run())
    async with httpx.AsyncClient(base_url=f"http://127.0.0.1:{port}", trust_env=False, timeout=60) as client:
        try:
            yield client, task
        finally:
            stopping.set()
            await asyncio.wait([task])


async def until(client, path, condition):
    async with asyncio.timeout(60):
        while True:
            with suppress(httpx.TransportError):
                if condition(response := await client.get(path)):
                    return response
            await asyncio.sleep(0.05)


def is_ok(response):
    return response.status_code == 200


@pytest.mark.parametrize("by", ["reload", "restart"])
async def test_a_service_whose_password_is_rotated_exits_and_its_successor_waits_for_the_new_one(
    rig, tmp_path, by
):
    password = tmp_path / "password"
    password.write_text("hush-old")
    with NatsServer(tmp_path / "nats", 'authorization { user: me, password: "hush-old" }') as server:
        log = await rig(nats_url=server.url, nats_user="me", nats_password_file=password)
        async with running("ingest", log.settings) as (ingest, task):
            await until(ingest, "/readyz", is_ok)
            if by == "reload":
                config = server.data_dir / "nats.conf"
                same_folder = f'jetstream {{ store_dir: "{server.data_dir}"'
                config.write_text(
                    config.read_text().replace("hush-old", "hush-new").replace("jetstream {", same_folder)
                )
                os.kill(server.pid, signal.SIGHUP)
            else:
                server.extra_config = server.extra_config.replace("old", "new")
                await asyncio.to_thread(server.restart)
            with pytest.raises(BusError, match=r"(?i)shut this connection out.*authorization") as ending:
                await asyncio.wait_for(task, 60)
            assert "hush" not in str(ending.value)
        async with running("ingest", log.settings) as (ingest, _):
            await until(ingest, "/readyz", lambda response: "Authorization" in response.text)
            password.write_text("hush-new")
            await until(ingest, "/readyz", is_ok)
            assert (await ingest.post("/api/events", json=event("a"))).json() == {"accepted": 1}


async def test_when_nats_can_write_nothing_health_and_status_say_so(rig, nats_server, monkeypatch):
    monkeypatch.setattr("ebbtide_client.bus.jetstream.REQUEST_TIMEOUT_SECONDS", 1)
    monkeypatch.setattr("ebbtide.runtime.process.INTERVAL_SECONDS", 1)
    log = await rig(nats_url=nats_server.url)
    await log.project()

    def states(response):
        return {each["service"]: each["state"] for each in response.json().get("services", ())}

    async with running("api", log.settings) as (api, _), running("ingest", log.settings) as (ingest, _):
        await until(api, "/api/status", lambda response: states(response).get("ingest") == "ok")
        # To the server this is a full disk: every write to a file fails.
        resource.prlimit(nats_server.pid, resource.RLIMIT_FSIZE, (0, resource.RLIM_INFINITY))
        assert (await ingest.post("/api/events", json=event("a"))).status_code == 503
        status = await until(api, "/api/status", lambda response: states(response).get("ingest") == "halted")
        (problem,) = (each for each in status.json()["problems"] if "ingest" in each["cause"])
        assert "nats_unwritable" in problem["cause"]
        assert "free space on NATS's volume" in problem["remedy"]
        assert [(await each.get("/readyz")).status_code for each in (ingest, api)] == [503, 200]
        assert list((await ingest.get("/healthz")).json()["halted"]) == ["nats_unwritable"]
        assert 'ebbtide_halted{reason="nats_unwritable"} 1' in (await ingest.get("/metrics")).text
