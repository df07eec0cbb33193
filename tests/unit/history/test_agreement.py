import asyncio
from types import SimpleNamespace

import pytest

from ebbtide.domain.parts import part_name
from ebbtide.domain.positions import Position
from ebbtide.domain.times import SECOND
from ebbtide.history.agreement import Agreement
from ebbtide.lifecycle.v1 import facts_pb2 as pb
from ebbtide.stores.base import StoreDenied, StoreError, StoreFull
from ebbtide.views.log import ProgressInfo
from tests.soak.simulation.loop import VirtualLoop
from tests.support.scene import AHEAD_OF_NATS, OURS, START, Scene, refused

NOTHING_SEEN = ProgressInfo()


@pytest.fixture
def log():
    return Scene()


async def archived_at(log, position, shard=1):
    await log.publish(pb.ExecutionArchived(archive_position=position), shard)


async def test_a_log_may_destroy_if_its_views_saw_a_fact_that_nats_has(log):
    fact = await log.publish()
    await log.agreement.before_destroying(ProgressInfo(position=fact, position_time=START))
    for progress in (AHEAD_OF_NATS, ProgressInfo(position=fact, position_time=START + 1)):
        with refused("rewind"):
            await log.agreement.before_destroying(progress)


async def test_a_rewound_shard_stops_its_own_work_and_work_on_all(log):
    log.rewind(1)
    await log.agreement.before_destroying(NOTHING_SEEN, 0)
    for shard in (1, None):
        with refused("rewind"):
            await log.agreement.before_destroying(NOTHING_SEEN, shard)


async def test_nothing_is_destroyed_beside_a_hot_store_without_its_marker(log):
    log.hot.unmount()
    with refused("store_unmarked"):
        await log.agreement.before_destroying(NOTHING_SEEN)


async def test_an_archive_that_was_put_back_is_refused_each_time_unless_it_does_not_answer(log):
    await log.publish()
    await archived_at(log, await log.agreement.note(log.archive))
    await log.agreement.refuse_older_archive()
    await archived_at(log, 9)
    with refused("archive_behind", "s3://archive"):
        await log.agreement.refuse_older_archive()
    log.archive.answer("get", StoreError("down"))
    await log.agreement.refuse_older_archive()


async def test_a_drill_neither_starts_nor_notes_nor_destroys():
    log = Scene(read_only=True)
    agreement = log.agreement
    for step in (
        agreement.at_start(),
        agreement.note(log.archive),
        agreement.before_destroying(NOTHING_SEEN),
    ):
        with refused("read_only", "(?i)--read-only"):
            await step
    assert log.archive.position is None


@pytest.mark.parametrize("role", ["archive", "replica"])
async def test_a_store_that_agreed_is_asked_again_before_destroying_and_until_it_agrees(log, role):
    await log.agreement.at_start()
    getattr(log, role).supersede()
    await log.agreement.at_start()
    with refused("superseded"):
        await log.agreement.before_destroying(NOTHING_SEEN)
    with refused("superseded"):
        await log.agreement.at_start()


async def test_a_store_that_agreed_is_asked_again_when_nats_may_have_been_replaced(log):
    await log.agreement.check_stores()
    log.replica.supersede()
    log.facts.epoch += 1
    with refused("superseded"):
        await log.agreement.check_stores()


@pytest.mark.parametrize("step", [30 * SECOND, -30 * SECOND])
@pytest.mark.parametrize("trouble", ["down", "unmounted", "another's"])
async def test_a_store_out_of_reach_stops_nothing_and_is_asked_again_later(log, trouble, step):
    store, marker = log.replica, log.replica.objects["ebbtide.json"]
    store.supersede()
    if trouble == "down":
        store.answer("get", StoreError("down"))
    elif trouble == "unmounted":
        store.unmount()
    else:
        store.objects["ebbtide.json"] = log.hot.objects["ebbtide.json"]
    await log.agreement.before_destroying(NOTHING_SEEN)
    vars(store.backend).pop("get", None)
    store.objects["ebbtide.json"] = marker
    log.time += step // 2
    await log.agreement.before_destroying(NOTHING_SEEN)
    log.time += step // 2
    with refused("superseded"):
        await log.agreement.before_destroying(NOTHING_SEEN)


def test_a_store_that_hangs_is_given_two_seconds(log):
    log.replica.backend.get = lambda key: asyncio.sleep(60)
    with asyncio.Runner(loop_factory=VirtualLoop) as runner:
        runner.run(log.agreement.check_stores())
        assert runner.get_loop().time() == 2


@pytest.mark.parametrize("fact", [pb.ExecutionArchived, pb.DecisionStored])
async def test_an_archive_that_lacks_what_the_log_wrote_is_a_halt_and_gets_no_note(log, fact):
    await log.publish()
    assert await log.agreement.note_archive(log.archive) == 1
    await archived_at(log, 1, shard=0)
    await log.agreement.check_archive()
    await log.publish(fact(archive_position=2), 1)
    for step in (log.agreement.at_start(), log.agreement.note_archive(log.archive)):
        with refused("archive_behind", "s3://archive"):
            await step
    assert log.archive.position == Position(OURS.incarnation, OURS.generation, 1, START)


async def test_an_archive_that_failed_a_check_is_asked_again_at_each_start(log):
    await log.agreement.at_start()
    await archived_at(log, 1)
    await log.agreement.at_start()
    for step in (log.agreement.check_archive(), log.agreement.at_start()):
        with refused("archive_behind"):
            await step


async def test_an_archive_that_is_asked_outright_must_be_marked_and_still_ours(log):
    log.archive.supersede()
    with refused("superseded", "s3://archive"):
        await log.agreement.check_archive()
    log.archive.unmount()
    with refused("store_unmarked"):
        await log.agreement.check_archive()


async def test_a_message_that_is_no_fact_expects_nothing_of_the_archive(log):
    await log.facts.append(log.bus.names.fact("ExecutionArchived", 0), b"{}")
    assert await log.agreement.note_archive(log.archive) == 1


async def test_a_damaged_note_is_written_anew(log):
    await archived_at(log, 1)
    log.archive.put_note("position", "damaged")
    assert await log.agreement.note_archive(log.archive) == log.archive.position.fact == 1


async def test_a_log_without_an_archive_still_asks_its_replicas():
    log = Scene(archive=False)
    await log.agreement.at_start()
    await log.agreement.check_archive()
    log.replica.supersede()
    with refused("superseded"):
        await log.agreement.before_destroying(NOTHING_SEEN)


@pytest.mark.parametrize(("error", "warnings"), [(StoreFull("no room"), 0), (StoreDenied("no right"), 1)])
async def test_a_store_that_takes_no_note_can_still_be_changed(log, caplog, error, warnings):
    await log.publish()
    log.replica.answer("create", error)
    assert [await log.agreement.note(log.replica) for _ in range(2)] == [0, 0]
    assert [message.endswith("unnoticed: no right") for message in caplog.messages] == [True] * warnings


async def test_histories_are_read_from_the_archive_that_is_checked(log):
    manifest = log.archive.put_history("a", [1])
    assert await log.agreement.histories.manifest("a") == manifest
    assert Scene(archive=False).agreement.histories is None


@pytest.mark.parametrize(("role", "other"), [("archive", "replica"), ("replica", "archive")])
async def test_each_store_has_its_own_holds_and_a_damaged_one_is_read_from_another(log, role, other):
    store, second = getattr(log, role), getattr(log, other)
    key = second.put_entry(1, pb.HoldPlaced(execution_id="in both"))
    second.put_entry(2, pb.HoldPlaced(execution_id="elsewhere"))
    store.objects[key] = b"rot"
    holds = log.agreement.holds_in(store)
    await holds.refresh()
    assert [hold.target for hold in holds.standing().all] == ["in both"]
    assert log.agreement.holds_in(second) is not holds
    assert log.agreement.holds_in(store) is holds


async def test_traits_come_from_the_hot_store_and_for_an_announced_part_that_it_lacks_from_a_replica(log):
    log.hot.put_part(part_name(0, "seal", OURS.incarnation, 1, 0), a=[1, 2])
    lost = log.replica.put_part(part_name(0, "seal", OURS.incarnation, 2, 0), a=[3, 4])

    async def holding(ids):
        return {lost.ref: {}}

    announced = SimpleNamespace(holding=holding)
    agreement = Agreement(log.bus, log, log.hot, log.archive, [log.replica], announced)
    found = await agreement.hot_traits.read({"a"})
    assert sorted((each.first, each.last) for each in found.stretches["a"]) == [(1, 2), (3, 4)]
