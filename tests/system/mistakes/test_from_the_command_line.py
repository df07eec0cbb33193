"""A drill and a lost replica, through the commands that an operator would give."""

import shutil
import subprocess

import pytest

from tests.support.system import EBBTIDE, environment
from tests.system.mistakes.backups import files_in

DONE = {"execution_id": "done", "event_type": "end", "outcome": "completed", "time": "2020-01-01T00:00:00Z"}


@pytest.mark.slow
def test_a_drill_serves_reads_and_init_reaches_a_stopped_folder(system, tmp_path):
    shared = tmp_path / "shared"
    settings = {
        "replica_urls": f"file://{shared}/replica?domain=b",
        "archive_url": f"file://{shared}/archive?domain=c",
        "seal_max_age_secs": 0.2,
        "prune_interval_secs": 1,
        "prune_grace_secs": 0.1,
        "expire_enabled": "true",  # Which needs the --prune that only `up` is given.
    }

    def ebbtide(*words):
        done = subprocess.run([*EBBTIDE, *words], env=environment(settings), capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stderr

    production = system("--archive", "--prune", **settings)
    production.ingest.post("/api/events", json=DONE).raise_for_status()
    production.wait_for(lambda: list(shared.glob("replica/notes/pruned-*")))
    production.wait_for(lambda: list(shared.glob("archive/date=*/*")))
    production.wait_for(lambda: not list(shared.glob("replica/parts/*")))
    history = production.api.get("/api/executions/done/events").json()["records"]
    production.stop()
    before = files_in(shared)

    ebbtide("restore", "--read-only", "--data-dir", tmp_path / "drill")
    drill = system("--archive", "--prune", data_dir=tmp_path / "drill", **settings)

    def status_once_halted():
        status = drill.api.get("/api/status").json()
        states = {each["service"]: each["state"] for each in status["services"]}
        return status if states["replicator"] == states["archiver"] == states["expirer"] == "halted" else None

    status = drill.wait_for(status_once_halted)
    assert status["next_step"]["step"] == "drill"
    assert "halted" not in [problem["kind"] for problem in status["problems"]]
    assert len(history) == 1 and drill.api.get("/api/executions/done/events").json()["records"] == history
    drill.stop()
    assert files_in(shared) == before

    shutil.rmtree(shared / "replica")
    assert "--new-replica" in ebbtide("init", "--data-dir", production.data_dir)
    assert files_in(shared / "replica") == {}
    ebbtide("init", "--data-dir", production.data_dir, "--new-replica")
    assert (shared / "replica/ebbtide.json").exists()
