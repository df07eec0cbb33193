"""No password, key or token comes out again, even when its server is down and the log is at DEBUG."""

import asyncio
import logging
import socket

import httpx
import pytest

from ebbtide.config.settings import load_settings
from ebbtide.domain.errors import EbbtideError, UsageError
from ebbtide.runtime.logs import start_logging
from ebbtide.runtime.process import Process
from ebbtide.runtime.service import find_service
from tests.support.ports import free_port


@pytest.fixture
def dead():
    """An address of our own that refuses connections."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{held.getsockname()[1]}"


@pytest.fixture
def debug_log(capsys):
    """Returns a function that reads what a service would have logged."""
    root = logging.getLogger()
    handlers, level = root.handlers[:], root.level
    root.handlers.clear()

    def start():
        start_logging(load_settings({"EBBTIDE_LOG_LEVEL": "DEBUG"}), "api")
        return lambda: capsys.readouterr().err

    yield start
    root.handlers[:] = handlers
    root.setLevel(level)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("NATS_URL", "http://me:s3cret@127.0.0.1"),
        ("DATABASE_URL", "mysql://me:s3cret@127.0.0.1/views"),
        ("DATABASE_URL", "postgresql://me:p@s3cret@127.0.0.1/views"),
        ("ARCHIVE_URL", "s3://key:s3cret@bucket/prefix"),
        ("ARCHIVE_URL", "s3://bucket?secret_access_key=s3cret"),
        ("ARCHIVE_URL", "s3://bucket?endpoint=http://key:s3cret@127.0.0.1"),
        ("TOKEN", "s3cret s3cret"),
    ],
)
def test_a_refused_setting_is_not_repeated(name, value):
    with pytest.raises(UsageError, match=name) as raised:
        load_settings({f"EBBTIDE_{name}": value})
    assert "s3cret" not in str(raised.value)


async def test_a_service_without_nats_keeps_its_secrets(dead, debug_log):
    read_log, port, stopping = debug_log(), free_port(), asyncio.Event()
    settings = load_settings(
        {
            "EBBTIDE_NATS_URL": f"nats://me:p@s3cret@{dead},nats://s3cret@{dead}",
            "EBBTIDE_API_TOKENS": "s3cret:ingest",
            "EBBTIDE_PORT": str(port),
        }
    )
    running = asyncio.create_task(Process(find_service("ingest"), settings, stopping).run())
    await asyncio.sleep(0)
    async with httpx.AsyncClient(base_url=f"http://127.0.0.1:{port}", trust_env=False, timeout=60) as client:
        while not (await client.get("/healthz")).json()["halted"]:
            await asyncio.sleep(0.1)
        said = [(await client.get(path)).text for path in ("/healthz", "/readyz", "/api/events")]
    stopping.set()
    await running
    for text in (*said, read_log()):
        assert dead in text
        assert "s3cret" not in text
    assert "s3cret" not in repr(settings)


async def test_status_and_a_dead_database_give_no_password_away(rig, nats_url, dead, debug_log):
    read_log = debug_log()
    log = await rig(nats_url=nats_url.replace("//", "//me:s3cret@"), api_tokens="s3cret:list")
    await log.run("replicator")
    status = await log.api.get("/api/status", headers={"Authorization": "Bearer s3cret"})
    assert status.status_code == 200
    log.projecting = False
    await log.restart("api", database_url=f"postgresql://me:s3cret@{dead}/views?sslpassword=s3cret")
    with pytest.raises(EbbtideError, match=dead) as raised:
        await (await log.service("api")).worker.run_pass()
    assert "s3cret" not in status.text + str(raised.value) + read_log()


async def test_a_dead_bucket_gives_no_key_away(rig, dead, debug_log, monkeypatch):
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "s3cret-id")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "s3cret-key")
    monkeypatch.setenv("AWS_SESSION_TOKEN", "s3cret-session")
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    read_log = debug_log()
    log = await rig()
    await log.restart("api", archive_url=f"s3://bucket?endpoint=http://{dead}&region=us-east-1")
    answer = await log.api.get("/api/archive/executions/a")
    assert answer.json()["error"] == "archive_unreachable"
    assert "s3cret" not in answer.text + read_log()
