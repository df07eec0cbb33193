"""The README's commands and its subscriber, as they are written but for the ports."""

import asyncio
import re
import shlex
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

from ebbtide.cli.main import main
from tests.services.collector.workflows import closed_runs
from tests.support.engines import all_rows, run_sql, workflow_ids
from tests.support.system import environment
from tests.system.deploy.shipped import TOP, compose_services, output

README = (TOP / "README.md").read_text(encoding="utf-8")
SHELL = re.compile(r"^```sh\n(.*?)^```", re.M | re.S)
ENGINE, MAKE, TRY, ASK = SHELL.findall(README)
COMPOSE = SHELL.findall((TOP / "docs/deploying.md").read_text(encoding="utf-8"))[0]
INSTALL, WRITE, START, LOOK = ENGINE.split("\n\n")
(SUBSCRIBER,) = re.findall(r"^```python\n(.*?)^```", README, re.M | re.S)
CASES = "case,activity,at\n7,opened,2024-03-04T12:00:00Z\n7,closed,2024-03-05T12:00:00Z\n"


def commands(block):
    """The words of each command. A quotation may span lines."""
    lines = re.findall(r"(?:'[^']*'|[^\n'])+", re.sub(r" +# .*", "", block))
    return [shlex.split(line) for line in lines]


def start_up(system, folder, **settings):
    export, up = commands(START)
    assert up[:5] == ["EBBTIDE_SOURCES_FILE=sources.yaml", "ebbtide", "up", "--data-dir", "data"]
    assert (export[0], up[-1]) == ("export", "&")
    exported = dict(word.split("=") for word in export[1:])
    return system(*up[5:-1], data_dir=folder / "data", **exported, **settings)


async def test_the_first_example_collects_from_both_engines_and_deletes_nothing(
    system, temporal_server, dbos_url, tmp_path
):
    assert commands(INSTALL) == [["pip", "install", ".[temporal]"]]
    client = await temporal_server.client()
    runs = {*await closed_runs(client, 2), *workflow_ids(dbos_url)}
    times = ("created_at", "updated_at", "completed_at")
    a_month_ago = ", ".join(f"{name} = {name} - {30 * 86_400_000}" for name in times)
    run_sql(dbos_url, f"UPDATE workflow_status SET {a_month_ago}")
    before = all_rows(dbos_url)
    write = WRITE.replace("127.0.0.1:7233", temporal_server.address).replace("default", client.namespace)
    write = write.replace("postgresql://app@db/app_dbos_sys", dbos_url)

    def follow_the_example():
        subprocess.run(["sh", "-c", write], cwd=tmp_path, check=True)
        running = start_up(system, tmp_path, sources_file=tmp_path / "sources.yaml")
        running.settings.clear()
        running.wait_for(lambda: running.api.get("/api/status").json()["executions"]["archived"] == 5)
        running.wait_for(lambda: running.api.get("/api/status").json()["executions"]["total"] == 7)
        return [running.cli(*words[1:]).stdout for words in commands(LOOK)]

    status, listing, plan = await asyncio.to_thread(follow_the_example)
    assert re.findall(r"(\w+) \(\w+\): [^;]* behind; (\d+) runs", status) == [("orders", "2"), ("etl", "5")]
    assert {line.split()[0] for line in listing.splitlines()[1:]} == runs
    assert "etl: would delete 5 runs" in plan
    assert all_rows(dbos_url) == before


def test_the_commands_take_events_into_the_archive_and_the_subscriber_hears_of_it(system, tmp_path):
    curl, import_, history, status, watch = commands(TRY)
    running = start_up(system, tmp_path, seal_max_age_secs=0.2)
    (tmp_path / "cases.csv").write_text(CASES)
    env = environment({f"{name}_url": running.endpoints[name] for name in ("api", "ingest", "nats")})
    env |= {"PATH": f"{Path(sys.executable).parent}:{env['PATH']}", "no_proxy": "*"}
    assert curl[1].startswith("http://127.0.0.1:8421/")
    curl[1] = curl[1].replace("http://127.0.0.1:8421", running.endpoints["ingest"])

    @contextmanager
    def started(command):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        with subprocess.Popen(command, cwd=tmp_path, env=env, text=True, **pipes) as process:
            try:
                yield process
            finally:
                process.kill()

    def run(command):
        with started(command) as process:
            said = process.communicate()[0]
        assert process.returncode == 0, said
        return said

    assert len(SUBSCRIBER.splitlines()) <= 10
    with started(watch) as watching, started([sys.executable, "-c", SUBSCRIBER]) as subscriber:
        assert watching.stdout.readline().startswith("Watching")
        assert '{"accepted":2}' in run(curl)
        run(import_)
        heard = {subscriber.stdout.readline() for _ in range(2)}
        assert heard == {f"{name} is archived, with 2 records\n" for name in ("order-1", "7")}
        assert any("PartPruned" in line for line in watching.stdout)
    assert re.search(r'started +{"total": ?12.50}\n.*shipped \[completed\]\n2 events', run(history))
    assert "2 archived" in run(status)
    assert re.search(r"completed +2\b", run(*commands(ASK)))
    assert list(tmp_path.glob("data/archive/packs/events/*.parquet"))
    assert not list(tmp_path.glob("data/archive/execution_id=*"))


def test_the_make_targets_run_the_demo_and_the_tests():
    demo, test = (output(*words, "--dry-run", "--directory", TOP) for words in commands(MAKE))
    assert "ebbtide demo" in demo
    assert "-m pytest" in test


def test_the_compose_commands_name_what_the_file_has():
    """No engine is needed: Compose reads the file, and tests/system/deploy runs its services."""
    up, run, _ = commands(COMPOSE)
    services = compose_services()
    assert up[:3] == ["docker", "compose", "up"]
    assert any("build" in service for service in services.values())
    service, command = (word for word in run[3:] if not word.startswith("-"))
    assert "EBBTIDE_API_URL" in services[service]["environment"]
    assert main.get_command(None, command) is not None
