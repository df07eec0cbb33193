"""The blocking client and the examples in the docs, against one real `ebbtide up`."""

import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import ebbtide
from tests.support.system import System, environment

DOCS = Path(__file__).parents[3] / "docs"

FORKING = """
import os, ebbtide
client = ebbtide.Client()
client.append(execution_id="forked", event_type="before")
if (child := os.fork()) == 0:
    client.append(execution_id="forked", event_type="child")
    client.close()
    os._exit(0)
os.waitpid(child, 0)
print(*(record["event_type"] for record in client.history("forked")))
"""


@pytest.fixture(scope="module")
def up(tmp_path_factory):
    settings = {"retention_hours": 0.00001, "seal_max_age_secs": 0.5, "archive_interval_secs": 0.5}
    system = System(tmp_path_factory.mktemp("system") / "data", ["--archive"], settings)
    try:
        yield system.start()
    finally:
        system.close()


@pytest.fixture
def client(up, nowhere, monkeypatch):
    for name in ("api", "ingest", "nats"):
        monkeypatch.setenv(f"EBBTIDE_{name.upper()}_URL", up.endpoints[name])
    with ebbtide.Client() as made:
        yield made


def examples(page):
    return re.findall(r"```python\n(.*?)```", (DOCS / page).read_text(encoding="utf-8"), re.DOTALL)


def python(up, program):
    addresses = {f"{name}_url": up.endpoints[name] for name in ("api", "ingest", "nats")}
    return {"args": [sys.executable, "-c", program], "env": environment(addresses), "text": True}


def test_the_examples_in_the_docs_do_what_they_say(up, client, capsys):
    def output(example):
        exec(example, {})
        return capsys.readouterr().out

    first, concurrent, listing, billing = examples("client.md")
    subscriber, finished = examples("facts.md")
    archived = client.subscribe(ebbtide.facts.ExecutionArchived, start="new")
    assert output(first) == "placed None\npaid {'total': Decimal('19.90')}\nshipped None\ncompleted\n"
    assert output(concurrent) == "['queued']\n"
    assert next(archived).data.execution_id == "order-17"
    assert output(listing).startswith("order-17 20")
    assert output(billing) == "order-17 has 3 records in the archive\n"
    assert output(billing) == ""
    assert output(finished) == "order-17 finished as completed\n"

    assert len([line for line in subscriber.splitlines() if line]) <= 10
    with subprocess.Popen(**python(up, subscriber), stdout=subprocess.PIPE) as process:
        try:
            assert "order-17 is archived, with 3 records\n" in process.stdout
        finally:
            process.kill()


def test_threads_share_requests_and_keep_their_order(up, client):
    def caller(name):
        for n in range(10):
            client.append(execution_id=name, event_type="step", body=n)
        return list(client.history(name))

    with ThreadPoolExecutor(32) as pool:
        histories = list(pool.map(caller, [f"thread-{n}" for n in range(32)]))
    assert [[record["body"] for record in history] for history in histories] == [list(range(10))] * 32
    assert len({record["global_sequence"] // 1024 for history in histories for record in history}) < 160


def test_closing_from_another_thread_ends_a_subscription(client):
    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(list, client.subscribe(ebbtide.facts.HoldPlaced))
        client.close()
        assert waiting.result(30) == []
    with pytest.raises(ebbtide.UsageError, match="closed"):
        client.execution("a")


def test_a_client_works_on_both_sides_of_a_fork(up):
    done = subprocess.run(**python(up, FORKING), capture_output=True, timeout=60)
    assert (done.stdout, done.stderr) == ("before child\n", "")
