import json
from contextlib import suppress
from itertools import count

import pytest

from ebbtide.stores.base import Space, StoreError, StoreFull
from ebbtide.views.evicted import ReplicaNeeded
from tests.services.pipeline.bucket import archived_events, assert_drained, contents, seal
from tests.services.pipeline.test_crashes import crashes
from tests.services.pipeline.volume import bulky, events_in, size_of, with_replica

# Parts are a little over 10 kB each, so two fit and three do not.
TARGET = 28_000


async def fill(log, outcome="completed"):
    histories = {f"e{n}": bulky(f"e{n}", 10, outcome, recent=True) for n in range(4)}
    parts = [await seal(log, events) for events in histories.values()]
    assert size_of(parts[:2]) < TARGET < size_of(parts[:3])
    await log.run("replicator")
    await age(log)
    return histories, parts


async def age(log):
    """New parts get a moment to be replicated, and room is made for as many again."""
    await log.service("pruner")
    log.advance(1)


async def target(log):
    """Ask in real time: NATS stamps the heartbeats, so by a moved clock they are all stale."""
    offset, log.clock.offset = log.clock.offset, 0
    status = await log.status()
    log.clock.offset = offset
    return status["hot"]["target"]


async def test_the_oldest_parts_are_evicted_and_then_read_from_the_replica_by_range(rig, tmp_path):
    log = await with_replica(rig, tmp_path, hot_target_bytes=TARGET)
    histories, parts = await fill(log)
    await log.settle()
    assert log.parts == parts[2:]
    assert await log.facts("ExecutionArchived") == []
    assert (await target(log))["met"]
    assert await log.metric("pruner", "parts_evicted_total") == 2
    log.calls.clear()
    for name, events in histories.items():
        assert await log.history(name, source="hot") == events
    assert {
        call.method for call in log.calls if call.place == "replica" and call.key.startswith("parts/")
    } == {"get_range"}
    log.advance(48)
    await log.settle()
    await assert_drained(log, **histories)


async def test_an_evicted_part_is_compacted_from_the_replica(rig, tmp_path):
    log, stuck = await with_replica(rig, tmp_path, hot_target_bytes=5000), bulky("stuck", 1, None)
    done = bulky("done", 10, recent=True)
    await seal(log, stuck + done)
    await age(log)
    await log.settle()
    assert log.parts == []
    log.advance(48)
    await log.settle()
    assert events_in(log.parts) == stuck
    assert await log.history("stuck", source="hot") == stuck
    assert await log.history("done", source="archive") == done


async def test_without_an_off_node_replica_the_oldest_executions_are_archived_early(rig, tmp_path):
    log = await with_replica(rig, tmp_path, domain="", hot_target_bytes=TARGET)
    histories, parts = await fill(log)
    await log.settle()
    assert log.parts == parts[2:]
    assert await log.facts("PartEvicted") == []
    for n, (name, events) in enumerate(histories.items()):
        assert await log.history(name, source="archive" if n < 2 else "hot") == events


async def test_only_copies_stay_and_the_reason_shows_until_the_target_changes(rig):
    log = await rig(hot_target_bytes=TARGET)
    _, parts = await fill(log, outcome=None)
    before = contents(parts)
    await log.settle()
    report = await target(log)
    assert (report["met"], report["unmet_reason"]) == (False, "running")
    assert report["over_bytes"] == size_of(parts) - TARGET
    assert await log.metric("pruner", "hot_target_unmet", reason="running") == 1
    await log.restart("pruner", hot_target_bytes="1MiB")
    await log.run("pruner")
    assert (await target(log))["met"]
    await log.restart("pruner", hot_target_bytes=None)
    await log.run("pruner")
    assert await target(log) is None
    assert contents(log.parts) == before


async def test_a_volume_short_of_free_space_is_relieved(rig, tmp_path):
    log = await with_replica(rig, tmp_path, hot_min_free_percent=50)

    async def space(call):
        return Space(total_bytes=2 * TARGET, free_bytes=2 * TARGET - size_of(log.parts))

    log.hook(space, place="hot", method="space")
    _, parts = await fill(log, outcome=None)
    await log.settle()
    assert log.parts == parts[2:]


async def test_a_part_whose_replica_copy_is_damaged_is_passed_over(rig, tmp_path):
    log = await with_replica(rig, tmp_path, hot_target_bytes=TARGET)
    _, parts = await fill(log, outcome=None)
    log.files("replica/parts/*")[0].write_bytes(b"rot")
    await log.settle("pruner")
    assert log.parts == [parts[0], parts[3]]


async def test_an_evicted_file_stays_if_its_copy_is_lost_before_it_is_deleted(rig, tmp_path):
    log = await with_replica(rig, tmp_path, hot_target_bytes=TARGET)
    histories, parts = await fill(log, outcome=None)
    await log.run("pruner")
    assert len(await log.facts("PartEvicted")) == 2 and log.parts == parts
    log.files("replica/parts/*")[0].unlink()
    await log.settle("pruner")
    assert parts[0].exists()
    assert await log.history("e0", source="hot") == histories["e0"]


async def test_the_replica_that_holds_evicted_parts_may_not_leave_the_settings(rig, tmp_path):
    log = await with_replica(rig, tmp_path, hot_target_bytes=TARGET)
    await fill(log, outcome=None)
    await log.settle()
    await log.restart(replica_urls=None)
    for service in ("pruner", "archiver", "replicator"):
        with pytest.raises(ReplicaNeeded):
            await log.service(service)


async def test_failing_uploads_add_no_bytes_and_lose_nothing(rig, tmp_path):
    log = await with_replica(rig, tmp_path, hot_target_bytes=TARGET)
    await log.run("replicator")
    log.fail(StoreError("down"), place="replica", method="create", containing="parts/")
    log.fail(StoreError("down"), place="archive", method="create", containing="execution_id=")
    histories = {f"e{n}": bulky(f"e{n}", 10, recent=True) for n in range(4)}
    before = contents([await seal(log, events) for events in histories.values()])
    for _ in range(6):
        await age(log)
        with suppress(StoreError):
            await log.run("replicator")
        await log.run("archiver")
        await log.run("pruner")
        assert contents(log.parts) == before
        assert (await log.status())["hot"]["bytes"] == size_of(log.parts)
    assert (await target(log))["unmet_reason"] == "archive_failing"
    log.hooks.clear()
    log.advance(24)
    await log.settle()
    assert size_of(log.parts) <= TARGET
    for name, events in histories.items():
        assert await log.history(name) == events


async def test_on_a_full_volume_the_tail_takes_the_load_then_refuses_and_all_resumes(rig):
    log, old = await rig(tail_max_bytes="32KiB"), bulky("old", 3)
    await seal(log, old)
    await log.run("replicator")
    full = log.parts[0]

    async def create(call):
        if full.exists():
            raise StoreFull("no space left on the hot volume")
        return await call.proceed()

    for method in ("create", "replace"):
        log.hook(create, place="hot", method=method)
    accepted = []
    for each in bulky("new", 100, outcome=None):
        response = await log.ingest.post("/api/events", content=json.dumps(each))
        if response.is_error:
            break
        accepted.append(each)
    assert response.is_error and len(accepted) > 5
    with pytest.raises(StoreFull):
        await log.run("sealer")
    assert await log.history("new") == accepted
    await log.settle("archiver", "pruner")
    await log.settle("sealer", "replicator")
    await log.append([each])
    assert await log.history("new", source="hot") == [*accepted, each]
    assert archived_events(log, "old") == old


async def test_a_crash_at_any_step_of_an_eviction_loses_nothing(rig, tmp_path):
    log = await with_replica(rig, tmp_path, hot_target_bytes=100)
    for step in count():
        events = bulky(f"e{step}", outcome=None)
        await seal(log, events)
        await log.run("replicator")
        crashed = await crashes(log, "pruner", step)
        await log.restart("api")
        assert await log.history(f"e{step}", source="hot") == events, step
        await log.settle("pruner")
        assert log.parts == []
        assert len(await log.facts("PartEvicted")) == step + 1
        assert events_in(log.files("replica/parts/*")[-1:]) == events
        if not crashed:
            break
    assert step >= 8
