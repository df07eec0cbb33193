import asyncio

import pytest

from ebbtide.archive.trail import ArchivedHolds, removals_in
from ebbtide.domain.policy import Hold
from ebbtide.domain.records import END_OF_LOG
from ebbtide.domain.times import SECOND
from ebbtide.lifecycle.convert import stamp
from ebbtide.lifecycle.v1 import facts_pb2 as pb
from tests.support.scene import START, Scene, refused


class Log(Scene):
    def __init__(self):
        super().__init__()
        self.holds = ArchivedHolds(self.archive, [self.replica], self)

    def hold(self, decided_at, execution_id):
        return self.archive.put_entry(decided_at, pb.HoldPlaced(execution_id=execution_id))

    async def held(self, before=None):
        await self.holds.refresh()
        return sorted(hold.target for hold in self.holds.standing(before).all)


@pytest.fixture
def log():
    return Log()


async def test_an_entry_removes_through_its_sequence_or_for_ever(log):
    facts = [pb.ExecutionExpired(execution_id="a", through=5), pb.ExecutionErased(execution_id="b")]
    key = log.archive.put_entry(1, *facts, pb.TombstoneDropped(execution_id="c", through=5))
    assert await removals_in(log.archive, key) == {"a": 5, "b": END_OF_LOG}


async def test_a_hold_stands_from_its_entry_until_its_own_release(log):
    details = {"reason": "case", "by": "ann", "decided_at": stamp(START)}
    placed = [pb.HoldPlaced(execution_id="x", **details), pb.HoldPlaced(workflow_pattern="x", **details)]
    first = log.archive.put_entry(1, *placed, pb.ExecutionErased(execution_id="x"))
    release = log.archive.put_entry(2, pb.HoldReleased(execution_id="x"))
    assert await log.held(before=first) == []
    on_id, on_workflow = (Hold(on, "x", "case", "ann", START) for on in ("execution", "workflow"))
    assert log.holds.standing(before=release).all == [on_id, on_workflow]
    assert log.holds.standing().all == log.holds.against(release).all == [on_workflow]
    assert log.holds.against("").all == []


async def test_an_entry_with_no_good_copy_is_an_error_until_a_replica_has_one(log):
    key = log.hold(1, "a")
    sound, log.archive.objects[key] = log.archive.objects[key], b"rot"
    with refused("archive_corrupt"):
        await log.held()
    log.replica.objects[key] = sound
    assert await log.held() == ["a"]


@pytest.mark.parametrize("direction", [1, -1])
async def test_a_new_entry_is_seen_at_once_and_one_that_sorts_earlier_within_a_minute(log, direction):
    log.hold(2, "a")
    assert await log.held() == await log.held() == ["a"]
    log.hold(1, "early"), log.hold(4, "b"), log.hold(6, "c")
    log.time += direction * 60 * SECOND
    assert await log.held() == ["a", "b", "c"]
    log.hold(5, "middle")
    assert await log.held() == ["a", "b", "c"]
    log.time += direction
    assert await log.held() == ["a", "b", "c", "early", "middle"]


async def test_an_empty_trail_hides_no_later_entry(log):
    assert await log.held() == []
    log.hold(1, "a")
    assert await log.held() == ["a"]


async def test_each_entry_is_read_once_and_sixteen_at_a_time(log):
    keys = [log.hold(n, f"{n:02}") for n in range(34)]
    reading, at_once, read, get = set(), [], [], log.archive.backend.get

    async def slow(key):
        reading.add(key), read.append(key), at_once.append(len(reading))
        await asyncio.sleep(0)
        reading.remove(key)
        return await get(key)

    log.archive.backend.get = slow
    assert len(await log.held()) == 34
    log.time += 61 * SECOND
    assert len(await log.held()) == 34
    assert (read, max(at_once)) == (keys, 16)
