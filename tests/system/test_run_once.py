"""Services run by hand, one after another, with no supervisor."""

import asyncio
import signal
import socket
import subprocess

import nats
import pytest

from tests.support.collecting import sources_file
from tests.support.system import EBBTIDE, environment


def ebbtide(*args, **settings):
    return subprocess.run([*EBBTIDE, *args], env=environment(settings), capture_output=True, text=True)


def test_a_service_names_the_settings_that_it_lacks():
    done = ebbtide("run", "pruner")
    assert done.returncode == 2
    assert "EBBTIDE_HOT_URL and EBBTIDE_DATABASE_URL" in done.stderr


@pytest.mark.slow
def test_once_does_the_work_that_is_due_and_says_if_any_failed(nats_url, tmp_path):
    settings = {
        "log": "once",
        "nats_url": nats_url,
        "hot_url": tmp_path / "hot",
        "archive_url": tmp_path / "archive",
        "database_url": f"sqlite:///{tmp_path}/views.db",
        "archive_enabled": "on",
        "archive_max_per_pass": 2,
    }

    async def publish():
        client = await nats.connect(nats_url)
        line = '{"execution_id":%d,"event_type":"end","outcome":"completed","time":"2020-01-01T00:00:00Z"}'
        await client.jetstream().publish("once.events.0", "\n".join(line % n for n in range(5)).encode())
        await client.close()

    assert ebbtide("init", **settings).returncode == 0
    asyncio.run(publish())
    for service in ("sealer", "projector"):
        assert ebbtide("run", service, "--once", **settings).returncode == 0
    (tmp_path / "archive/execution_id=3").write_text("in the way")

    done = ebbtide("run", "archiver", "--once", **settings)

    assert done.returncode == 1
    assert "'3' failed" in done.stderr
    assert len(list(tmp_path.glob("archive/*/manifest.json"))) == 4


@pytest.mark.parametrize(
    ("number", "status"), [(signal.SIGTERM, 1), pytest.param(signal.SIGINT, 130, marks=pytest.mark.slow)]
)
async def test_once_does_not_report_success_when_it_is_stopped(rig, tmp_path, number, status):
    log = await rig()
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"postgresql://127.0.0.1:{silent.getsockname()[1]}/db?connect_timeout=100"
        file = sources_file(tmp_path, {"name": "etl", "kind": "dbos", "url": url})
        env = environment({"nats_url": log.given["nats_url"], "log": log.given["log"], "sources_file": file})
        command = [*EBBTIDE, "run", "collector", "--once"]
        with subprocess.Popen(command, env=env, stderr=subprocess.PIPE, text=True) as collector:
            silent.settimeout(60)
            with silent.accept()[0]:
                collector.send_signal(number)
                assert "stopped before its work was done" in collector.communicate(timeout=60)[1]
    assert collector.returncode == status
