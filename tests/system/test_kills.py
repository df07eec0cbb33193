"""Real processes that are paused, or lose their views. tests/soak/crashes kills them."""

import asyncio
import json

import nats
import pytest

from tests.support.rig import as_sent, execution


def send_until_acknowledged(up, events):
    up.wait_for(lambda: up.ingest.post("/api/events", json=events).status_code == 200)


@pytest.mark.slow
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
    # One that looked while the views were gone is ready again only after its next pass.
    for service, address in up.endpoints["metrics"].items():
        url = address.replace("/metrics", "/readyz")
        up.wait_for(lambda url=url: up.api.get(url).status_code == 200, what=f"{service} to be ready")
