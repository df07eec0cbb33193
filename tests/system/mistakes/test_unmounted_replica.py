"""A directory replica that the log knows is not mounted, and its mount point is an empty folder."""

import pytest

from tests.services.pipeline.volume import bulky, events_in
from tests.system.mistakes.backups import files_in, init, node, verifies, work

EVENTS = bulky("open", 6, outcome=None)


@pytest.fixture
async def log(rig, tmp_path):
    """More is sealed than the hot volume should hold, so the pruner wants to evict."""
    log = await node(rig, tmp_path, hot_target_bytes=4000, policy_file=None)
    await log.seal(EVENTS[:1])
    await log.settle()
    assert events_in(tmp_path.glob("replica/parts/*")) == EVENTS[:1]
    (tmp_path / "replica").rename(tmp_path / "volume")
    (tmp_path / "replica").mkdir()
    await log.seal(EVENTS[1:3])
    await log.seal(EVENTS[3:])
    log.advance(1)
    return log


@pytest.mark.parametrize("since", ["nothing", "a restart", "init"])
async def test_the_mount_point_gets_no_copy_and_no_eviction(log, tmp_path, since):
    if since != "nothing":
        await log.restart()
    said = await init(log) if since == "init" else None

    await work(log)

    assert events_in(log.parts) == EVENTS
    assert files_in(tmp_path / "replica") == {}
    assert await log.facts("PartEvicted") == []
    (problem,) = (await log.service("replicator")).worker.report()["replicas"].values()
    assert "--new-replica" in problem
    assert said is None or "--new-replica" in said
    (tmp_path / "replica").rmdir()
    (tmp_path / "volume").rename(tmp_path / "replica")
    log.advance(1)
    assert await work(log) == {}
    assert await log.facts("PartEvicted")
    assert await log.history("open") == EVENTS


async def test_it_is_still_known_when_the_views_have_been_rebuilt(log, tmp_path):
    await log.command("projector", "rebuild-views")
    await log.restart()
    await work(log)
    assert events_in(log.parts) == EVENTS
    assert files_in(tmp_path / "replica") == {}


async def test_a_replica_that_is_lost_for_good_is_adopted_on_request(log, tmp_path):
    await init(log, new_replica=True)
    assert await work(log) == {}
    assert events_in(tmp_path.glob("replica/parts/*")) == EVENTS
    assert await log.history("open") == EVENTS
    assert await verifies(log)
