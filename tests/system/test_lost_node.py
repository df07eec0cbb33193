"""Losing the whole data folder, and getting the log back with the commands that an operator has."""

import json
import shutil
import subprocess

from tests.services.pipeline.damage import flip
from tests.support.rig import event, execution
from tests.support.system import EBBTIDE, environment


def test_a_lost_node_is_restored_from_its_replica_and_archive_alone(system, tmp_path):
    up = system(
        "--archive",
        "--prune",
        replica_urls=f"file://{tmp_path}/replica?domain=b",
        archive_url=f"file://{tmp_path}/archive?domain=c",
        seal_max_age_secs=0.2,
        seal_tick_secs=0.1,
        prune_grace_secs=0.1,
        prune_interval_secs=0.5,
        compact_enabled=False,
    )

    def send(events):
        up.ingest.post("/api/events", json=events).raise_for_status()

    def read(name):
        return up.api.get(f"/api/executions/{name}/events").json()

    def restore():
        command = [*EBBTIDE, "restore", "--data-dir", str(up.data_dir)]
        return subprocess.run(command, env=environment(up.settings), capture_output=True, text=True)

    send(execution("done", 3))
    up.wait_for(lambda: read("done").get("source") == "archive" and not list(up.data_dir.glob("hot/parts/*")))
    send(execution("open", 2, outcome=None))
    up.wait_for(lambda: list(up.data_dir.glob("hot/parts/*")))
    up.wait_for(lambda: up.api.get("/api/status").json()["durability"]["unreplicated_records"] == 0)
    up.wait_for(lambda: len(list(tmp_path.glob("replica/parts/*"))) == 1)
    before = {name: read(name) for name in ("done", "open")}
    assert [len(page["records"]) for page in before.values()] == [3, 2]
    assert up.stop() == 0
    # Nothing of the node is left to read, and the new one has another path.
    shutil.rmtree(up.data_dir)
    lost, up.data_dir = up.data_dir, tmp_path / "new"

    done = restore()

    assert done.returncode == 0, done.stderr
    assert "Recovered 2 records in 1 part." in done.stdout
    assert "The archive holds 1 execution, with 3 records." in done.stdout
    assert f"Recovered through {before['open']['records'][-1]['received_at']}" in done.stdout
    again = restore()
    assert (again.returncode, "already holds this log" in again.stderr) == (1, True), again.stderr

    up.start()
    assert {name: read(name) for name in before} == before
    send([event("open", "next")])
    *old, new = read("open")["records"]
    assert old == before["open"]["records"]
    assert new["global_sequence"] > old[-1]["global_sequence"] + 2**32

    part = min(up.data_dir.glob("hot/parts/*-seal-*"), key=lambda path: path.stat().st_mtime)
    sound = flip(part)
    damaged = up.cli("verify", check=False)
    assert damaged.returncode == 1
    assert f"DAMAGED  part parts/{part.name}" in damaged.stdout
    assert "--repair" in damaged.stderr
    refused = up.cli("part", "set-aside", part.name, "--reason", "rot", check=False)
    assert (refused.returncode, "has a good copy" in refused.stderr) == (1, True), refused.stderr
    report = json.loads(up.cli("verify", "--repair", "--json").stdout)
    assert [(each["kind"], each["repaired"]) for each in report["findings"]] == [("part", True)]
    assert part.read_bytes() == sound
    assert "0 damaged" in up.cli("verify", "--sample", "50%").stdout
    assert "Rebuilt the views" in up.cli("rebuild-views").stdout
    assert read("open")["records"] == [*old, new]
    assert read("done") == before["done"]
    assert not lost.exists()
