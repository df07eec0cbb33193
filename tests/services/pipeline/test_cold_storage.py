"""Objects that a bucket's lifecycle rule has moved to Glacier."""

import pytest

from ebbtide.stores.base import InColdStorage
from tests.services.pipeline.bucket import contents
from tests.services.pipeline.damage import flip, keep_snapshots
from tests.services.pipeline.volume import with_replica
from tests.support.rig import execution

COLD = InColdStorage("can't read it: InvalidObjectState")


@pytest.mark.parametrize("key", ["execution_id=cold/events-", "execution_id=cold/manifest", "=cold.json"])
async def test_verify_counts_a_cold_object_and_goes_on_to_find_real_damage(rig, key):
    log = await rig()
    await log.seal(execution("cold") + execution("rotten"))
    await log.settle()
    (rotten,) = log.files("archive/execution_id=rotten/events-*")
    flip(rotten)
    log.fail(COLD, place="archive", method="get", containing=key)
    page = await log.command("archiver", "verify-archive")
    assert [key in each for each in page["cold"]] == [True]
    assert [each["key"].endswith(rotten.name) for each in page["findings"]] == [True]


async def test_cold_copies_entries_tombstones_and_snapshots_are_no_damage(rig, tmp_path):
    log = await with_replica(rig, tmp_path, expire_enabled=True)
    await log.seal(execution("gone"))
    await log.settle()
    await log.command("expirer", "erase", execution_id="gone", reason="asked", by="ada")
    await log.seal(execution("open", outcome=None))
    await log.settle("replicator", "pruner", "expirer")
    await keep_snapshots(log)
    for service, command, place, key in [
        ("replicator", "verify-parts", "replica", "parts/"),
        ("archiver", "verify-audit", "archive", "audit/"),
        ("archiver", "verify-tombstones", "archive", "manifest.json"),
        ("projector", "verify-snapshots", "snapshots", "views/"),
    ]:
        log.hooks.clear()
        log.fail(COLD, place=place, method="get", containing=key)
        page = await log.command(service, command, repair=True)
        assert (page["findings"], {key in each for each in page["cold"]}) == ([], {True}), command


async def test_a_read_says_that_the_history_is_in_cold_storage(rig):
    log = await rig()
    await log.seal(execution("cold"))
    await log.settle()
    log.fail(COLD, place="archive", method="get", containing="events-")
    for answer in (await log.get("cold"), await log.api.get("/api/archive/executions/cold")):
        assert (answer.status_code, answer.json()["error"]) == (409, "cold_storage")
        assert "restore it in the bucket" in answer.json()["detail"]


async def test_a_cold_copy_keeps_only_its_own_records_hot_until_it_is_restored(rig):
    log = await rig()
    await log.seal(execution("cold") + execution("large", 3000))
    await log.settle("replicator", "archiver")
    archived, size = contents(log.files("archive/execution_id=*/*")), log.parts[0].stat().st_size
    log.fail(COLD, place="archive", method="get", containing="execution_id=cold/events-")
    await log.settle()
    log.advance(1)
    await log.settle()
    (part,) = log.parts
    assert part.stat().st_size < size / 4
    assert await log.history("cold", "hot") == execution("cold")
    status = await log.status()
    assert {reason for reason, size in status["hot"]["bytes_by_reason"].items() if size} == {"cold_storage"}
    (problem,) = (each for each in status["problems"] if each["kind"] != "service_down")
    assert problem["remedy"].startswith("restore that object in its bucket")
    assert (await log.api.get("/api/why/cold")).json()["reason"] == "cold_storage"

    log.hooks.clear()
    log.advance(1)
    await log.settle()
    assert (log.parts, contents(archived)) == ([], archived)
