"""The manual's rollout and recovery commands, as it prints them."""

import asyncio
import json
import re
import shlex
from pathlib import Path

import nats
import pytest

from ebbtide.domain.events import shard_of
from tests.support.rig import event

PAGE = Path(__file__).parents[2] / "docs/operating.md"


async def publish_to_the_wrong_shard(url):
    client = await nats.connect(url)
    subject = f"ebbtide.events.{1 - shard_of('astray', 2)}"
    await client.jetstream().publish(subject, json.dumps(event("astray")).encode())
    await client.close()


@pytest.mark.slow
def test_the_manuals_commands_do_what_it_says(system):
    up = system("--archive", "--prune", shard_count=2, prune_grace_secs=0.1)
    up.ingest.post(
        "/api/events", json=[event("order-1", outcome="completed"), event("open")]
    ).raise_for_status()
    asyncio.run(publish_to_the_wrong_shard(up.nats_url))
    up.cli("seal")
    up.wait_for(lambda: up.api.get("/api/status").json()["executions"]["total"] == 2)
    said = {}
    for block in re.findall(r"```sh\n(.*?)```", PAGE.read_text(), re.DOTALL):
        for line in block.splitlines():
            if not line.startswith("ebbtide "):
                continue  # It starts a system of its own.
            words = shlex.split(line)[1:]
            said[" ".join(words[:2])] = up.cli(*words).stdout
            if words[0] == "pause":
                assert re.search(
                    r"archiver +PAUSED.*bucket maintenance.*resume archiver", up.cli("status").stdout, re.S
                )
                assert up.metric("archiver", "halted", reason="paused") == 1
    print(*said.values(), sep="\n")

    assert re.search(r"sealer +ok.*Next step +Add an off-node replica", said["status"], re.DOTALL)
    assert "order-1" in said["tree order-1"]
    assert said["pause archiver"] == "The archiver is paused.\n"
    assert said["archive order-1"] == "Archived order-1: 1 record.\n"
    assert said["resume archiver"] == "The archiver is resumed.\n"
    assert "belongs to shard" in said["quarantine list"]
    assert said["quarantine replay"] == "Replayed 1 event.\n"
    assert len(up.api.get("/api/executions/astray/events").json()["records"]) == 1
    assert not list(up.data_dir.glob("hot/quarantine/*"))
    up.wait_for(lambda: up.api.get("/api/executions/order-1").json()["source"] == "archive")
