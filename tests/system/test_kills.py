"""Real processes, killed under load."""

import asyncio
import itertools
import json
import threading

import httpx
import nats

from tests.servers.rig import as_sent, execution

SERVICES = ("ingest", "sealer", "replicator", "archiver", "pruner", "projector", "api", "nats")


def send_until_acknowledged(up, events):
    up.wait_for(lambda: up.ingest.post("/api/events", json=events).status_code == 200)


def test_each_service_is_killed_under_load_and_nothing_is_lost_or_doubled(disk_path, system):
    quick = {"seal_max_records": 40, "seal_max_age_secs": 0.5, "seal_tick_secs": 0.1, "prune_grace_secs": 0.2}
    up = system(
        "--archive", "--prune", data_dir=disk_path / "data", replica_urls=disk_path / "replica", **quick
    )
    sent, done = {"never-ends": []}, threading.Event()

    def produce():
        for number in itertools.count():
            if done.wait(0.05):
                return
            events = execution(f"e{number}", 5)
            tick = {"execution_id": "never-ends", "event_type": "tick", "event_id": str(number)}
            send_until_acknowledged(up, [*events[:3], tick])
            send_until_acknowledged(up, events[3:])
            sent[f"e{number}"] = events
            sent["never-ends"].append(tick)

    producer = threading.Thread(target=produce)
    producer.start()
    try:
        for service in SERVICES:
            so_far = len(sent)
            up.wait_for(lambda so_far=so_far: len(sent) > so_far + 5)
            up.kill(service)
    finally:
        done.set()
        producer.join()

    def archived():
        return up.api.get("/api/status").json().get("executions", {}).get("archived") == len(sent) - 1

    up.wait_for(archived)
    for execution_id, events in sent.items():
        assert (
            as_sent(up.api.get(f"/api/executions/{execution_id}/events?limit=10000").json()["records"])
            == events
        )
    assert not (up.data_dir / "archive/execution_id=never-ends").exists()


async def test_a_plain_subscriber_sees_the_life_of_a_part_and_deleted_views_come_back(disk_path, system):
    up = system(
        "--archive",
        "--prune",
        data_dir=disk_path / "data",
        replica_urls=disk_path / "replica",
        prune_grace_secs=0.2,
    )
    client = await nats.connect(up.nats_url)
    facts = await client.subscribe("ebbtide.lifecycle.>")
    await client.flush()

    up.pause("sealer")
    events = execution("a", 3)
    send_until_acknowledged(up, events)
    assert as_sent(up.api.get("/api/executions/a/events").json()["records"]) == events
    up.resume("sealer")
    await asyncio.to_thread(up.cli, "seal")

    seen = {}
    while "PartsDeleted" not in seen:
        message = await facts.next_msg(timeout=30)
        seen[message.subject.split(".")[2]] = json.loads(message.data)
        assert message.headers["ce-type"] == "ebbtide.lifecycle.v1." + message.subject.split(".")[2]
    await client.close()
    wanted = ["PartSealed", "PartReplicated", "ExecutionArchived", "FloorAdvanced", "PartPruned"]
    assert set(wanted) <= set(seen)
    assert list(seen).index("FloorAdvanced") < list(seen).index("PartPruned")
    assert seen["ExecutionArchived"]["execution_id"] == "a"

    listing = up.api.get("/api/executions").json()
    assert listing["executions"][0]["source"] == "archive"
    for path in up.data_dir.glob("views.db*"):
        path.unlink()
    up.wait_for(lambda: up.api.get("/api/executions").json() == listing)
    assert as_sent(up.api.get("/api/executions/a/events").json()["records"]) == events
    for service, address in up.endpoints["metrics"].items():
        assert httpx.get(address.replace("/metrics", "/readyz"), trust_env=False).status_code == 200, service
