from tests.services.pipeline.bucket import assert_drained, manifest_of, seal
from tests.support.rig import LONG_AGO, event, execution


async def floors(log):
    return [int(fact["sequence"]) for fact in await log.facts("FloorAdvanced")]


async def test_an_empty_log_has_no_floor_to_announce(rig):
    log = await rig()
    await log.settle()
    assert await floors(log) == []


async def test_the_floor_waits_for_a_running_execution_while_parts_above_it_go(rig):
    log = await rig()
    await seal(log, execution("a"))
    pinned = await seal(log, [event("stuck", time=LONG_AGO)])
    await log.settle()
    first = (await log.get("stuck")).json()["records"][0]["global_sequence"]
    assert await floors(log) == [first]

    await seal(log, execution("b"))
    await log.settle()
    assert log.parts == [pinned]
    assert await floors(log) == [first]
    assert (await log.status())["floor"]["blocked_by"] == "stuck"

    await seal(log, [event("stuck", time=LONG_AGO, outcome="failed")])
    await log.settle()
    await log.restart()
    await log.settle()
    assert log.parts == []
    _, last = await floors(log)
    assert last > manifest_of(log, "stuck")["max_sequence"]
    floor = (await log.status())["floor"]
    assert (floor["sequence"], floor["blocked_by"]) == (last, None)


async def test_the_facts_come_first_and_the_file_goes_after_the_grace(rig):
    log = await rig(prune_grace_secs=600)
    part = await seal(log, execution("a"))
    size = part.stat().st_size
    await log.settle()
    assert log.parts == [part]
    published = [call.key.split(".")[2] for call in log.calls if call.method == "append"]
    assert published.index("FloorAdvanced") < published.index("PartPruned")
    assert await log.metric("pruner", "hot_bytes", reason="pending_deletion") == size
    assert await log.metric("pruner", "prune_bytes_reclaimed_total") == 0

    await log.restart()
    log.advance(1)
    await log.settle()
    await assert_drained(log, a=execution("a"))
    assert await log.metric("pruner", "prune_bytes_reclaimed_total") == size


async def test_the_hot_volume_of_an_idle_archived_log_empties(rig):
    log = await rig(shard_count=3)
    histories = {f"e{n}": execution(f"e{n}") for n in range(9)}
    await log.seal([each for events in histories.values() for each in events])
    assert len(log.parts) == 3
    await log.settle()
    await assert_drained(log, **histories)
    assert sum(path.stat().st_size for path in log.files("hot/**/*")) < 2048
    assert [(await tail.state()).messages for tail in log.bus.tails] == [0, 0, 0]
