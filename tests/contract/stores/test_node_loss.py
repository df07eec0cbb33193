"""What the gauges and the status say that a lost node would cost."""

import pytest

from tests.support import proxy
from tests.support.rig import execution

RUNNING = execution("running", 3, outcome=None)


async def exposure(log):
    """Whether the log survives, in how many domains it lies, and the records and parts that lack a copy."""
    names = "survives_node_loss replica_domains_distinct unreplicated_records parts_under_replicated"
    survives, domains, records, parts = [await log.metric("replicator", name) for name in names.split()]
    assert await log.metric("replicator", "replica_single_point_of_failure") == (domains < 2)
    assert (await log.metric("replicator", "unreplicated_oldest_age_seconds") > 0) == (records > 0)
    status = (await log.status())["durability"]
    assert (status["survives_node_loss"], status["unreplicated_records"]) == (survives, records)
    return survives, domains, records, parts


async def test_with_no_replica_the_tail_and_every_unarchived_record_are_exposed(rig):
    log = await rig()
    await log.seal(RUNNING[:2])
    await log.append(RUNNING[2:])
    await log.run("replicator")
    assert await exposure(log) == (0, 1, 3, 0)


@pytest.mark.parametrize("place", ["directory", "loopback", "unknown"])
async def test_a_replica_not_known_to_be_elsewhere_is_a_copy_but_no_second_domain(
    rig, tmp_path, gcs_url, place
):
    urls = {"directory": tmp_path / "r", "loopback": gcs_url, "unknown": f"{gcs_url}&domain=unknown"}
    log = await rig(replica_urls=urls[place])
    await log.seal(RUNNING)
    await log.run("replicator")
    assert await exposure(log) == (0, 1, 0, 0)


@pytest.mark.parametrize(("second", "domains"), [("far", 2), ("further", 3)])
async def test_replicas_of_one_domain_count_once(rig, tmp_path, second, domains):
    log = await rig(replica_urls=f"{tmp_path}/r1?domain=far,{tmp_path}/r2?domain={second}")
    await log.seal(RUNNING[:2])
    await log.append(RUNNING[2:])
    await log.run("replicator")
    assert await exposure(log) == (1, domains, 1, 0)


async def test_a_replica_added_late_counts_only_once_it_is_backfilled(rig, gcs, gcs_url):
    log = await rig()
    await log.seal(RUNNING[:2])
    await log.seal(RUNNING[2:])
    await log.run("replicator")
    await log.restart(replica_urls=f"{gcs_url}&domain=far")
    gcs.inject(proxy.refuse(403, "AccessDenied"), method="PUT", containing=log.parts[1].name)
    await log.run("replicator")
    assert await exposure(log) == (0, 1, 1, 1)
    gcs.heal()
    log.advance(0.001)
    await log.run("replicator")
    assert await exposure(log) == (1, 2, 0, 0)


async def test_a_replica_that_cannot_be_opened_stops_nothing_and_is_tried_again(rig, gcs):
    log = await rig(replica_urls=f"gs://later?endpoint={gcs.endpoint}&domain=far")
    assert any("does not exist" in warning for warning in log.warnings)
    await log.seal(RUNNING)
    assert (await log.run("replicator")).failed
    assert await exposure(log) == (0, 1, 3, 1)
    assert await log.history("running") == RUNNING

    gcs.buckets["later"] = {}
    log.advance(0.001)
    assert not (await log.run("replicator")).failed
    assert await exposure(log) == (1, 2, 0, 0)

    del gcs.buckets["later"]
    log.advance(0.001)
    await log.run("replicator")
    assert (await exposure(log))[:2] == (0, 1)


@pytest.mark.parametrize(("archive", "survives"), [("archive", 0), ("archive?domain=cold", 1)])
async def test_what_was_pruned_before_a_replica_came_survives_only_in_an_off_node_archive(
    rig, tmp_path, archive, survives
):
    log = await rig(archive_url=f"{tmp_path}/{archive}")
    await log.seal(execution("done"))
    await log.settle()
    assert log.parts == []
    await log.restart(replica_urls=f"{tmp_path}/r?domain=far")
    await log.seal(RUNNING)
    await log.settle()
    assert await exposure(log) == (survives, 2, 0, 0)


async def test_an_off_node_replica_keeps_what_is_pruned_into_an_archive_on_this_node(rig, tmp_path):
    log = await rig(folder=tmp_path, replica_urls=f"{tmp_path}/r?domain=far")
    await log.seal(execution("done"))
    await log.settle()
    assert (log.parts, len(log.files("r/parts/*"))) == ([], 1)
    assert await exposure(log) == (1, 2, 0, 0)
