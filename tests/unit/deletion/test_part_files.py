from dataclasses import replace

import pytest

from ebbtide.deletion.nominees import Nominee
from ebbtide.deletion.part_files import Outcome, PartFiles
from ebbtide.domain.parts import part_name
from ebbtide.lifecycle.v1 import facts_pb2 as pb
from ebbtide.markers.pruned import PrunedNote, read_pruned
from ebbtide.stores.base import StoreError, StoreFull
from ebbtide.views.log import ProgressInfo, ShardInfo
from tests.support.scene import (
    AHEAD_OF_NATS,
    OURS,
    START,
    Scene,
    Store,
    build,
    record,
    refused,
    survey,
    with_first_frame_rotten,
)

PRUNED = survey(shards=[ShardInfo(0), ShardInfo(1, pruned_ranges=[(1, 4)], ever_dropped=True)])


class Log(Scene):
    async def delete(self, *nominees, store=None, seen=PRUNED, just_before=None, **options):
        files = PartFiles(self.agreement, store or self.hot, **options)
        return await files.delete(nominees, seen, just_before)

    async def commit(self, *decisions, follows=0):
        return await self.bus.lifecycle.commit("parts", 1, follows, list(decisions))

    async def sweep(self, name, position=0):
        self.hot.objects[f"parts/{name}"] = b"file"
        seen = survey(progress=ProgressInfo(position=position, position_time=START))
        return await PartFiles(self.agreement, self.hot).delete_if_it_lost(name, seen)


@pytest.fixture
def log():
    return Log()


def nominee(name, *stand_ins, holders=(), commit=None, entries=()):
    return Nominee(name, 1, commit, tuple(part.ref for part in stand_ins), holders, frozenset(entries))


def names_in(store):
    return sorted(key.removeprefix("parts/") for key in store.data if key.startswith("parts/"))


def assert_stays(outcome, store, name, why, reason="unreadable"):
    assert name in names_in(store) and name not in outcome.deleted
    assert outcome.refused[name].reason == reason
    assert why in outcome.refused[name].detail


async def test_a_file_goes_only_if_the_archive_has_all_of_it(log):
    log.rewind(0)  # Another shard's trouble holds up nothing.
    archived = log.hot.put_part("archived", a=[1, 2])
    log.hot.put_part("partly", a=[3], b=[4])
    log.archive.put_history("a", [1, 2, 3])
    outcome = await log.delete(nominee("archived"), nominee("partly"), nominee("absent"))
    assert (outcome.deleted, outcome.freed_bytes) == (["absent", "archived"], len(archived.data))
    assert_stays(outcome, log.hot, "partly", "no manifest", "not_durable")
    assert names_in(log.hot) == ["partly"]
    assert (list(outcome.refused_executions), outcome.archive_error) == (["b"], None)


async def test_each_refusal_is_reported_whatever_came_after_it(log):
    other, missing = log.hot.put_part("other", z=[9]), build("missing", z=[9])
    for sequence, name in enumerate("abcd", 1):
        log.hot.put_part(name, **{name: [sequence]})
    outcome = await log.delete(
        nominee("a"),
        nominee("b", other, holders=(log.hot,)),
        nominee("c", missing, holders=(log.hot,)),
        nominee("d", missing),
    )
    assert (sorted(outcome.refused), sorted(outcome.refused_executions)) == (list("abcd"), ["a", "b"])
    assert names_in(log.hot) == [*"abcd", "other"]


async def test_a_file_stays_if_the_archive_is_not_to_count_or_is_not_ours(log):
    log.hot.put_part("p", a=[1])
    log.archive.put_history("a", [1])
    assert_stays(await log.delete(nominee("p"), by_archive=False), log.hot, "p", "no other part")
    log.archive.unmount()
    outcome = await log.delete(nominee("p"))
    assert_stays(outcome, log.hot, "p", "has no marker")
    assert outcome.archive_error.code == "store_unmarked"


async def test_a_successor_stands_in_for_what_it_holds_and_the_archive_need_not_answer(log):
    log.archive.answer("get", StoreError("down"))
    log.hot.put_part("carried", a=[1], b=[2])
    successor = log.hot.put_part("successor", a=[1, 3], b=[2])
    outcome = await log.delete(nominee("carried", successor, holders=(log.hot,)))
    assert (names_in(log.hot), outcome.archive_error) == (["successor"], None)


@pytest.mark.parametrize("archived", [True, False])
async def test_what_a_successor_left_out_must_pass_the_gate(log, archived):
    log.hot.put_part("p", a=[1, 2])
    successor = log.hot.put_part("successor", a=[2])
    if archived:
        log.archive.put_history("a", [1])
    await log.delete(nominee("p", successor, holders=(log.hot,)))
    assert names_in(log.hot) == (["successor"] if archived else ["p", "successor"])


async def test_a_successor_with_other_bytes_under_a_sequence_proves_nothing(log):
    log.hot.put_part("p", a=[1], b=[2])
    successor = log.hot.put_part("successor", a=[record("a", 1, "other")])
    log.archive.put_history("b", [2])
    outcome = await log.delete(nominee("p", successor, holders=(log.hot,)))
    assert_stays(outcome, log.hot, "p", "two different records")


async def test_two_files_cannot_each_go_on_the_strength_of_the_other(log):
    one, two = log.hot.put_part("one", a=[1]), log.hot.put_part("two", a=[1])
    outcome = await log.delete(
        nominee("one", two, holders=(log.hot,)), nominee("two", one, holders=(log.hot,))
    )
    assert_stays(outcome, log.hot, "one", "its stand-in, two, can't be read")
    assert names_in(log.hot) == ["one", "two"]


async def test_an_evicted_file_goes_once_a_replica_of_ours_gives_it_whole(log):
    part, strange = log.hot.put_part("p", a=[1]), Store("archive", "strange")
    strange.put_part("p", a=[1])
    log.replica.objects[part.ref.key] = with_first_frame_rotten(part)
    evicted = nominee("p", part, holders=(log.hot, strange, log.replica))
    assert_stays(await log.delete(evicted), log.hot, "p", "replica store; in s3://replica, its ")
    log.replica.objects[part.ref.key], log.hot.objects[part.ref.key] = part.data, b"rot"
    await log.delete(evicted)
    assert (log.hot.data, log.replica.data) == ({}, {part.ref.key: part.data})


async def test_removals_count_as_far_as_this_stores_own_trail_has_them(log):
    store = log.replica
    store.put_part("removed", a=[1, 2], b=[3])
    store.put_part("later", c=[4, 5])
    expired = [pb.ExecutionExpired(execution_id=name, through=n) for name, n in (("a", 2), ("c", 4))]
    erased = pb.ExecutionErased(execution_id="b")
    entries = [store.put_entry(1, *expired), log.archive.put_entry(2, erased)]
    nominees = [nominee(name, entries=entries) for name in ("removed", "later")]
    assert_stays(await log.delete(*nominees, store=store), store, "removed", entries[1])
    store.put_entry(2, erased)
    await log.delete(*nominees, store=store)
    assert names_in(store) == ["later"]


async def test_a_record_with_the_lowest_sequence_counts_too(log):
    log.hot.put_part("p", a=[1])
    assert_stays(await log.delete(nominee("p")), log.hot, "p", "no manifest", "not_durable")


@pytest.mark.parametrize("damage", ["frame", "index"])
@pytest.mark.parametrize(
    "decision", [pb.PartPruned(part="p"), pb.PartEvicted(part="p"), pb.PartsCompacted(inputs=["o", "p"])]
)
async def test_a_damaged_file_goes_only_on_a_commit_that_is_read_now(log, damage, decision):
    part = build("p", a=[1], b=[2])
    log.hot.objects[part.ref.key] = with_first_frame_rotten(part) if damage == "frame" else part.data[:-9]
    log.archive.put_history("a", [1])
    log.archive.put_history("b", [2])
    commit = await log.commit(decision)
    for unread in (None, 99):
        assert_stays(await log.delete(nominee("p", commit=unread)), log.hot, "p", "it is damaged")
    await log.delete(nominee("p", commit=commit))
    assert log.hot.data == {}


@pytest.mark.parametrize("by_archive", [True, False])
async def test_a_commit_lets_no_damaged_copy_go_on_the_word_of_an_archive_that_is_behind(log, by_archive):
    log.replica.objects["parts/p"] = build("p", a=[1]).data[:-9]
    commit = await log.commit(pb.PartPruned(part="p"))
    await log.publish(pb.ExecutionArchived(archive_position=commit))
    outcome = await log.delete(nominee("p", commit=commit), store=log.replica, by_archive=by_archive)
    assert names_in(log.replica) == (["p"] if by_archive else [])
    assert not by_archive or outcome.archive_error.code == "archive_behind"


async def test_what_can_still_be_read_of_a_damaged_file_must_pass_the_gate(log):
    log.hot.objects["parts/p"] = with_first_frame_rotten(build("p", a=[1], b=[2]))
    log.archive.put_history("a", [1])
    outcome = await log.delete(nominee("p", commit=await log.commit(pb.PartPruned(part="p"))))
    assert_stays(outcome, log.hot, "p", "no manifest", "not_durable")


async def test_a_bad_read_does_not_pass_for_a_damaged_file(log):
    part = log.hot.put_part("p", a=[1])
    answers = [part.data, b"garbled"]
    log.hot.before("get", lambda key: key == "parts/p" and log.hot.objects.update({key: answers.pop()}))
    with refused("store_unavailable", "two different answers for part p"):
        await log.delete(nominee("p", commit=await log.commit(pb.PartPruned(part="p"))))
    assert log.hot.data == {"parts/p": part.data}


@pytest.mark.parametrize("named", ["no commit", "another part's"])
async def test_views_that_release_what_no_commit_does_are_a_halt(log, named):
    log.hot.put_part("p", a=[1])
    log.archive.put_history("a", [1])
    trimmed = await log.publish()
    commit = await log.commit(pb.PartPruned(part="other"))
    await log.facts.purge(trimmed + 1)
    with refused("bad_fact", "release part p,"):
        await log.delete(
            nominee("old", commit=trimmed), nominee("p", commit=0 if named == "no commit" else commit)
        )
    assert names_in(log.hot) == ["p"]


async def test_each_file_is_held_to_its_own_commit(log):
    first = await log.commit(pb.PartPruned(part="p"))
    second = await log.commit(pb.PartPruned(part="q"), follows=first)
    log.hot.objects |= {"parts/p": b"rot", "parts/q": b"rot"}
    await log.delete(nominee("p", commit=first), nominee("q", commit=second), nominee("absent"))
    assert log.hot.data == {}


@pytest.mark.parametrize("ahead", ["views", "hot store"])
async def test_nothing_goes_after_a_rewind(log, ahead):
    log.hot.put_part("p", a=[1])
    log.archive.put_history("a", [1])
    if ahead == "hot store":
        log.rewind(1)
    with refused("rewind"):
        await log.delete(nominee("p"), seen=survey(progress=AHEAD_OF_NATS if ahead == "views" else None))
    assert names_in(log.hot) == ["p"]


async def test_a_replica_must_be_ours_and_is_told_all_before_it_loses_a_copy(log):
    log.archive.put_history("a", [1])
    store, order, fact = log.replica, [], await log.publish()
    store.put_part("p", a=[1])
    marker = store.objects.pop("ebbtide.json")
    with refused("store_unmarked"):
        await log.delete(nominee("p"), store=store)
    store.objects["ebbtide.json"] = marker

    async def announce():
        order.append("announced")

    store.backend.on_write.append(order.append)
    store.backend.on_delete.append(order.extend)
    await log.delete(nominee("p"), store=store, just_before=announce)
    assert order == ["notes/position.json", "announced", "notes/pruned-1.json", "parts/p"]
    assert (store.position.fact, await read_pruned(store, 1)) == (fact, PrunedNote([(1, 4)], True))


async def test_a_full_volume_gets_its_note_once_there_is_room(log):
    log.hot.put_part("p", a=[1])
    log.archive.put_history("a", [1])

    def full(*_):
        if log.hot.data:
            raise StoreFull("full")

    log.hot.before("create", full)
    await log.delete(nominee("p"))
    assert (log.hot.data, await read_pruned(log.hot, 1)) == ({}, PrunedNote([(1, 4)], True))


async def test_a_delete_that_did_nothing_is_an_error(log):
    log.hot.put_part("p", a=[1])
    log.archive.put_history("a", [1])
    log.hot.answer("delete")
    with refused("store_unavailable", "deleting parts/p, but still holds it"):
        await log.delete(nominee("p"))


def named(origin, follows=0, token=1, shard=1, incarnation=OURS.incarnation):
    return part_name(shard, origin, incarnation, follows, token)


async def announce(log, origin, name, follows=0):
    if origin == "seal":
        return await log.publish(pb.PartSealed(part=pb.Part(name=name), follows=follows), 1)
    compacted = pb.PartsCompacted(output=pb.Part(name=name))
    return await log.commit(pb.PartPruned(part="old"), compacted, follows=follows)


@pytest.mark.parametrize("origin", ["seal", "compact"])
async def test_an_unannounced_file_goes_only_once_another_has_taken_its_turn(log, origin):
    log.rewind(0)
    first = await announce(log, origin, "first")
    winner, loser = named(origin, first), named(origin, first, token=2)
    assert await log.sweep(loser) is None
    turn = await announce(log, origin, winner, first)
    assert await log.sweep(winner, position=turn - 1) is None
    assert await log.sweep(winner, position=turn) == Outcome()
    assert await log.sweep(loser) == Outcome([loser], 4)
    assert names_in(log.hot) == [winner]


async def test_a_later_message_does_not_tell_who_won_a_turn_that_was_trimmed(log):
    name = named("seal")
    first = await announce(log, "seal", name)
    second = await announce(log, "seal", "next", first)
    await log.facts.purge(second)
    assert await log.sweep(name, position=second) == Outcome()
    assert names_in(log.hot) == [name]


@pytest.mark.parametrize(
    "name",
    [
        "notes.txt",
        named("restore"),
        named("rewrite"),
        named("seal", shard=2),
        named("seal", incarnation="abc"),
    ],
)
async def test_a_file_that_waited_for_no_turn_in_this_log_is_not_swept(log, name):
    await announce(log, "seal", "winner"), await announce(log, "compact", "winner")
    await log.publish(pb.PartSealed(), 2)
    assert await log.sweep(name) is None
    assert names_in(log.hot) == [name]


async def test_a_message_that_is_no_fact_decides_no_turn(log):
    await log.facts.append(log.bus.names.fact("PartSealed", 1), b"{}")
    assert await log.sweep(name := named("seal")) is None
    assert names_in(log.hot) == [name]


async def test_a_new_part_is_written_once_and_never_over_another(log):
    files, part = PartFiles(log.agreement, log.hot), build("p", a=[1])
    await files.put_or_take_back(part)
    with refused("store_unavailable", "already holds parts/p"):
        await files.put_or_take_back(replace(part, data=b"other"))
    assert log.hot.data == {"parts/p": part.data}


@pytest.mark.parametrize("deletes", [True, False])
async def test_a_new_part_that_reads_back_wrong_is_taken_back(log, deletes):
    log.hot.backend.on_write.append(lambda key: log.hot.objects.update({key: b"rot"}))
    if not deletes:
        log.hot.answer("delete", StoreError("down"))
    with refused("verify_failed"):
        await PartFiles(log.agreement, log.hot).put_or_take_back(build("p", a=[1]))
    assert names_in(log.hot) == ([] if deletes else ["p"])
