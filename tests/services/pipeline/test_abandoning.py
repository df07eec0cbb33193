import asyncio

import pytest

from ebbtide.domain.errors import EbbtideError
from tests.services.pipeline.bucket import assert_drained, seal
from tests.support.rig import event, execution

STUCK = execution("a", outcome=None)


async def abandon(log, execution_id, **request):
    return await log.command("archiver", "abandon", execution_id=execution_id, **request)


@pytest.mark.parametrize("shard_count", [1, 3])
async def test_an_abandoned_execution_waits_out_its_window_and_is_archived(rig, shard_count):
    log = await rig(shard_count=shard_count)
    await seal(log, STUCK)
    await abandon(log, "a", reason="worker lost", by="ada")
    *events, end = await log.history("a")
    assert events == STUCK
    assert (end["outcome"], end["body"]["reason"], end["body"]["by"]) == ("abandoned", "worker lost", "ada")
    await log.seal()
    await log.settle()
    assert await log.history("a", source="hot") == [*STUCK, end]
    log.advance(49)
    await log.settle()
    await assert_drained(log, a=[*STUCK, end])


async def test_only_a_running_execution_can_be_abandoned_and_only_once(rig):
    log = await rig()
    await seal(log, execution("ended") + STUCK)
    await log.append([event("a", outcome="completed"), event("unsealed")])
    await abandon(log, "unsealed")
    before = (await log.bus.tails[0].state()).last
    for name in ("ended", "a", "unsealed", "unknown"):
        with pytest.raises(EbbtideError) as refusal:
            await abandon(log, name)
        assert refusal.value.code == ("not_found" if name == "unknown" else "not_running")
    assert (await log.bus.tails[0].state()).last == before


@pytest.mark.parametrize(("hours", "outcomes"), [(None, [None]), (2, [None, "abandoned"])])
async def test_silence_is_measured_from_receipt_and_ends_an_execution_once(rig, hours, outcomes):
    log = await rig(abandon_after_hours=hours)
    await seal(log, [event(year, time=f"{year}-01-02T00:00:00Z") for year in ("1970", "2099")])
    log.advance(1.9)
    await log.run("archiver")
    assert (await log.bus.tails[0].state()).last == 1
    log.advance(0.2)
    await log.run("archiver")
    await log.run("archiver")
    await log.seal()
    await log.run("archiver")
    for year in ("1970", "2099"):
        assert [each.get("outcome") for each in await log.history(year)] == outcomes


async def test_an_end_or_a_sign_of_life_in_the_tail_prevents_abandonment(rig):
    log = await rig(abandon_after_hours=1)
    await seal(log, [event("alive"), event("ended"), event("silent")])
    sealed_at = log.clock.now()
    await log.append([event("alive"), event("ended", outcome="completed")])
    log.advance(1)
    later = sealed_at + log.clock.offset
    log.clock.now = lambda: later
    await log.run("archiver")
    ends = [(await log.history(name))[-1].get("outcome") for name in ("alive", "ended", "silent")]
    assert ends == [None, "completed", "abandoned"]


async def test_two_archivers_leave_one_abandonment_in_the_history(rig):
    log = await rig(abandon_after_hours=1)
    await seal(log, STUCK)
    log.advance(2)
    archivers = [(await log.start("archiver")).worker for _ in range(2)]
    await asyncio.gather(*(archiver.run_pass() for archiver in archivers))
    assert [each.get("outcome") for each in await log.history("a")] == [None, None, "abandoned"]


async def test_more_silent_executions_than_a_page_are_all_abandoned(rig):
    log = await rig(abandon_after_hours=1)
    await seal(log, [event(f"e{n}") for n in range(510)])
    log.advance(2)
    await log.run("archiver")
    await log.seal()
    assert (await log.status())["executions"] == {"total": 510, "running": 0, "archived": 0}
    assert await log.metric("archiver", "abandoned_total") == 510
