"""The last look at the holds finds an execution's traits wherever its records lie."""

import asyncio
from itertools import pairwise
from random import Random
from types import SimpleNamespace

import pytest

from ebbtide.archive.interface import Archive
from ebbtide.archive.packs.builder import PackBuilder
from ebbtide.archive.trail import ArchivedHolds
from ebbtide.deletion.executions import ArchiveRemoval
from ebbtide.deletion.holds import Decided, held_by_trail
from ebbtide.deletion.nominees import Nominee
from ebbtide.deletion.packs import PackDeletion
from ebbtide.deletion.part_files import PartFiles
from ebbtide.deletion.quarantine import remove_erased
from ebbtide.domain.events import Event, encode_event, shard_of
from ebbtide.domain.packs import PackRow
from ebbtide.domain.parts import part_name
from ebbtide.domain.records import END_OF_LOG, make_record, unpack
from ebbtide.domain.times import DAY, format_time
from ebbtide.domain.traits import Stretch, Traits
from ebbtide.history.agreement import Agreement
from ebbtide.history.holds import covers_in_archive
from ebbtide.lifecycle.v1 import facts_pb2 as pb
from ebbtide.stores.base import StoreDenied
from ebbtide.views.log import ProgressInfo
from tests.support.scene import START, Scene, build, refused, removal, survey

TRAITS = {"workflow": "payroll", "labels": {"customer": "A"}}
HOLDS = [{"workflow_pattern": "pay*"}, {"label": "customer:A"}]


class Log(Scene):
    def __init__(self, packed):
        super().__init__()
        self.holds = ArchivedHolds(self.archive, [], self)
        if packed:
            self.archive.allow_packs()

    async def put(self, place, key, sequence=1, **fields):
        event = Event(key, "step", **fields)
        record = make_record(event, sequence, format_time(START).encode())
        if place == "tail":
            shard = shard_of(key, 2)
            await self.tails[shard].append(self.bus.names.events(shard), encode_event(event))
        elif place == "part":
            self.hot.put_part(part_name(0, "seal", "2" * 8, sequence, ord(key)), **{key: [record]})
        elif place == "objects":
            self.archive.put_history(key, [record])
        else:
            builder = PackBuilder()
            row = PackRow(execution_id=key, after=0, covered_through=sequence, last=True, archived_at=START)
            builder.add(row, [(record, unpack(record))])
            await builder.put(self.archive, Random(key))

    def hold(self, **hold):
        self.archive.put_entry(4, pb.HoldPlaced(**hold))

    async def erase(self, key, in_a_batch=False):
        decided = removal(key, END_OF_LOG, self.archive.put_entry(5, pb.ExecutionErased(execution_id=key)))
        batch = await ArchiveRemoval.begin(self.agreement, self.archive, self.holds, ProgressInfo())
        batch.expect([decided] * in_a_batch)
        await batch.remove(decided, None)


PLACES = pytest.mark.parametrize(
    ("place", "packed"),
    [(place, packed) for place in ("tail", "part", "objects") for packed in (False, True)] + [("pack", True)],
)


@PLACES
@pytest.mark.parametrize("hold", HOLDS)
async def test_an_erasure_in_spite_of_a_hold_stops_wherever_the_records_lie(place, packed, hold):
    log = Log(packed)
    await log.put(place, "a", **TRAITS)
    await log.put(place, "b", 2, workflow="mail", labels={"customer": "B"})
    log.hold(**hold)
    for in_a_batch in False, True:
        with refused("undecided", "in spite of the hold"):
            await log.erase("a", in_a_batch)
    await log.erase("b")


@PLACES
async def test_so_does_that_of_a_descendant(place, packed):
    log = Log(packed)
    await log.put(place, "a", **TRAITS)
    await log.put("objects", "b", 2, parent_id="a")
    await log.put("part", "c", 3, parent_id="b")
    log.hold(label="customer:A", descendants=True)
    with refused("undecided", "with descendants"):
        await log.erase("c")


@pytest.mark.parametrize("where", ["hot", "replica"])
@pytest.mark.parametrize("hold", [{"execution_id": "a"}, *HOLDS])
async def test_a_part_stays_though_an_entry_removes_its_records_until_the_hold_is_released(where, hold):
    log = Log(packed=True)
    store, trail = getattr(log, where), log.archive if where == "hot" else log.replica
    part = store.put_part("p", a=[make_record(Event("a", "step", **TRAITS), 1, format_time(START).encode())])
    trail.put_entry(4, pb.HoldPlaced(**hold))
    entry = trail.put_entry(5, pb.ExecutionErased(execution_id="a"))
    nominee = Nominee("p", 0, None, (), (), frozenset([entry] if where == "replica" else []))

    outcome = await PartFiles(log.agreement, store).delete([nominee], survey())
    assert "in spite of the hold" in outcome.refused["p"].detail
    assert store.objects[part.ref.key] == part.data
    trail.put_entry(6, pb.HoldReleased(**hold))
    assert (await PartFiles(log.agreement, store).delete([nominee], survey())).deleted == ["p"]


async def test_so_does_a_line_in_quarantine():
    log, key = Log(packed=True), "quarantine/0-1.jsonl"
    held, free = (b'{"line":"execution_id=%b"}\n' % name for name in (b"a", b"b"))
    log.hot.objects[key] = held + free
    log.hold(execution_id="a")
    log.archive.put_entry(5, *(pb.ExecutionErased(execution_id=name) for name in "ab"))
    await remove_erased(log.agreement, log.hot, key, {"a", "b"}, ProgressInfo())
    assert log.hot.objects[key] == held


async def test_a_label_that_is_sent_after_the_erasure_does_not_stop_it():
    log = Log(packed=True)
    log.hold(label="customer:A")
    log.time += 6
    await log.put("tail", "a", **TRAITS)
    await log.erase("a")
    assert await Archive(log.archive).removed({"a"})


async def test_an_expired_history_does_not_hide_the_label_of_the_next():
    log = Log(packed=True)
    await log.put("pack", "a", 1, labels={"customer": "B"})
    log.archive.put_entry(1, pb.ExecutionExpired(execution_id="a", through=1))
    await log.put("part", "a", 2, **TRAITS)
    log.hold(label="customer:A")
    with refused("undecided"):
        await log.erase("a")


async def test_a_store_that_gives_no_answer_is_not_taken_for_empty():
    log = Log(packed=False)
    await log.put("part", "a", **TRAITS)
    log.hold(label="customer:A")
    log.hot.answer("get_range", StoreDenied("no"))
    with refused("store_unavailable"):
        await log.erase("a")


def announce(log, part, store):
    """As the views would tell of a live part, whose file is only in this store."""
    store.objects[part.ref.key] = part.data
    stretches = {
        k: Stretch(e.min_sequence, e.max_sequence, Traits()) for k, e in part.index.executions.items()
    }

    async def holding(ids):
        return {part.ref: {key: stretches[key] for key in ids & stretches.keys()}}

    announced = SimpleNamespace(holding=holding)
    log.agreement = Agreement(log.bus, log, log.hot, log.archive, [log.replica], announced)


def part_of_a():
    record = make_record(Event("a", "step", **TRAITS), 1, format_time(START).encode())
    return build(part_name(0, "seal", "2" * 8, 1, 1), a=[record], b=[2])


async def test_a_label_is_found_in_a_part_that_only_a_replica_has():
    log = Log(packed=False)
    announce(log, part_of_a(), log.replica)
    log.hold(label="customer:A")
    with refused("undecided", "in spite of the hold"):
        await log.erase("a")
    await log.erase("b")


@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize("lost", [False, True])
async def test_a_part_with_no_index_stops_only_those_in_it_that_the_archive_lacks(packed, lost):
    log, part = Log(packed), part_of_a()
    announce(log, part, log.hot)
    log.hot.objects[part.ref.key] = part.data[:-4] + b"rot!"
    if lost:
        del log.hot.objects[part.ref.key]
    await log.put("pack" if packed else "objects", "b", 2)
    await log.put("tail", "c")
    log.hold(label="customer:A")
    with refused("undecided", f"can't be told: part {part.ref.name} can't be read.*set-aside"):
        await log.erase("a")
    for key in "bc":
        await log.erase(key)


async def test_removals_that_are_carried_out_at_once_read_their_entry_once():
    log, names, read = Log(packed=True), "abcdefgh", []
    key = log.archive.put_entry(5, *(pb.ExecutionErased(execution_id=name) for name in names))
    await log.holds.refresh()
    get = log.archive.backend.get

    async def slowly(asked):
        read.append(asked)
        await asyncio.sleep(0)
        return await get(asked)

    log.archive.backend.get = slowly
    batch = await ArchiveRemoval.begin(log.agreement, log.archive, log.holds, ProgressInfo())
    await asyncio.gather(*(batch.remove(removal(name, END_OF_LOG, key), None) for name in names))
    assert read.count(key) == 1


async def test_a_batch_is_judged_again_only_when_the_holds_have_changed():
    log = Log(packed=True)
    await log.put("part", "a", **TRAITS)
    log.hold(label="customer:A")
    decided = removal("a", END_OF_LOG, log.archive.put_entry(5, pb.ExecutionErased(execution_id="a")))
    stretches = [
        await ArchiveRemoval.begin(log.agreement, log.archive, log.holds, ProgressInfo()) for _ in range(3)
    ]
    stretches[0].expect([decided])
    for earlier, stretch in pairwise(stretches):
        stretch.follow(earlier)
    log.archive.put_entry(6, pb.HoldReleased(label="customer:A"))
    await stretches[0].remove(decided, None)
    log.archive.put_entry(7, pb.HoldPlaced(label="customer:A"))
    with refused("undecided", "in spite of the hold"):
        await stretches[1].remove(decided, None)
    log.hot.answer("get_range", StoreDenied("no"))
    log.hot.answer("list", StoreDenied("no"))
    with refused("undecided", "in spite of the hold"):
        await stretches[2].remove(decided, None)


async def test_with_the_archive_alone_an_ancestor_that_it_lacks_may_be_held():
    log = Log(packed=False)
    for key, fields in {"a": TRAITS, "b": {"parent_id": "a"}, "c": {"parent_id": "hot"}, "d": {}}.items():
        await log.put("objects", key, **fields)

    async def staying():
        covers = await covers_in_archive(log.holds, Archive(log.archive), "abcd")
        return {key for key, cover in covers.items() if cover.refusal}

    log.hold(label="customer:A")
    assert await staying() == {"a"}
    log.archive.put_entry(6, pb.HoldPlaced(workflow_pattern="pay*", descendants=True))
    assert await staying() == {"a", "b", "c"}


async def test_a_hold_that_came_after_the_erasure_does_not_stop_it():
    log = Log(packed=False)
    await log.put("objects", "a", **TRAITS)
    log.archive.put_entry(6, pb.HoldPlaced(execution_id="a"))
    await log.erase("a")
    assert (await Archive(log.archive).manifest("a")).segments == []


@pytest.mark.parametrize("place", ["tail", "pack"])
async def test_a_bad_line_stays_under_a_label_that_its_execution_has_elsewhere(place):
    log, key, line = Log(packed=True), "quarantine/0-1.jsonl", b'{"line":"execution_id=a"}\n'
    await log.put(place, "a", **TRAITS)
    log.hot.objects[key] = line
    log.hold(label="customer:A")
    log.archive.put_entry(5, pb.ExecutionErased(execution_id="a"))
    assert await remove_erased(log.agreement, log.hot, key, {"a"}, ProgressInfo()) == 0
    assert log.hot.objects[key] == line


async def test_without_an_archive_a_replicas_trail_is_judged_by_what_is_in_hand():
    log = Scene(archive=False)
    log.replica.put_entry(4, pb.HoldPlaced(workflow_pattern="pay*"))
    decided = dict.fromkeys("ab", Decided(log.replica.put_entry(5, pb.ExecutionErased()), END_OF_LOG))
    in_hand = {"a": [Stretch(1, 1, Traits("payroll"))], "b": [Stretch(2, 2, Traits("mail"))]}
    assert list(await held_by_trail(log.agreement, log.replica, decided, in_hand)) == ["a"]


async def test_a_long_batch_is_judged_again_only_when_the_holds_change():
    log, listed = Log(packed=False), []
    for sequence, key in enumerate("abc", 1):
        await log.put("objects", key, sequence, labels={"customer": key})
    entry = log.archive.put_entry(5, *(pb.ExecutionErased(execution_id=key) for key in "abc"))
    removals = [removal(key, END_OF_LOG, entry) for key in "abc"]
    log.hold(label="customer:nobody")
    log.hot.before("page", lambda prefix, _: listed.append(prefix))

    async def stretch(earlier=None):
        batch = await ArchiveRemoval.begin(log.agreement, log.archive, log.holds, ProgressInfo())
        batch.follow(earlier) if earlier else batch.expect(removals)
        return batch

    await (first := await stretch()).remove(removals[0], None)
    looks = len(listed)
    await (second := await stretch(first)).remove(removals[1], None)
    assert len(listed) == looks > 0
    log.hold(label="customer:c")
    log.time += DAY  # An entry that sorts before the newest is found by the next whole listing.
    with refused("undecided", "in spite of the hold"):
        await (await stretch(second)).remove(removals[2], None)


@pytest.mark.parametrize("trouble", ["a hold", "a damaged entry"])
async def test_a_part_stays_if_its_only_record_expired_under_what_may_be_a_hold(trouble):
    log = Log(packed=True)
    part = log.hot.put_part("p", a=[7])
    log.hold(label="customer:A")
    log.archive.put_entry(5, pb.ExecutionExpired(execution_id="a", through=7))
    if trouble == "a hold":
        log.hold(execution_id="a")
    else:
        log.archive.objects[log.archive.put_entry(3, pb.HoldPlaced(execution_id="b"))] = b"rot"
    outcome = await PartFiles(log.agreement, log.hot).delete([Nominee("p", 0, None, (), ())], survey())
    refusal, named = outcome.refused["p"], "in spite of" if trouble == "a hold" else "can't be checked"
    assert (refusal.reason, named in refusal.detail) == ("unreadable", True)
    assert log.hot.objects[part.ref.key] == part.data


@pytest.mark.parametrize("told_by", ["the tail", "the audit entry"])
async def test_a_pack_stays_under_a_hold_on_a_workflow_that_its_own_rows_do_not_name(told_by):
    log = Log(packed=True)
    name = (await log.archive.put_pack(a=[1])).name
    log.hold(workflow_pattern="pay*")
    if told_by == "the tail":
        await log.put("tail", "a", **TRAITS)
        log.archive.put_entry(5, pb.ExecutionErased(execution_id="a"))
    else:
        log.archive.put_entry(5, pb.ExecutionExpired(execution_id="a", through=2, workflow="payroll"))
    before = log.archive.data
    deletion = PackDeletion(log.agreement, Archive(log.archive), log.archive, log.holds, ProgressInfo())
    with refused("still_needed"):
        await deletion.delete_replaced([name], None)
    assert log.archive.data == before
