import asyncio
from random import Random

import pytest
from msgspec.structs import replace

from ebbtide.archive.interface import Archive
from ebbtide.archive.keys import manifest_key
from ebbtide.archive.packs import events_file
from ebbtide.archive.packs.builder import PackBuilder, put_fence
from ebbtide.archive.packs.names import events_key, index_key
from ebbtide.archive.trail import ArchivedHolds
from ebbtide.deletion.packs import PackDeletion
from ebbtide.domain.events import Event
from ebbtide.domain.packs import PackRow
from ebbtide.domain.records import make_record, unpack
from ebbtide.domain.times import format_time
from ebbtide.lifecycle.v1 import facts_pb2 as pb
from ebbtide.views.log import ProgressInfo
from tests.soak.simulation.loop import VirtualLoop
from tests.support.scene import AHEAD_OF_NATS, START, Scene, record, records, refused


class Log(Scene):
    def __init__(self):
        super().__init__()
        self.archive.allow_packs()
        self.random = Random(0)

    def deletion(self, progress=None):
        holds = ArchivedHolds(self.archive, [], self)
        store = self.archive
        return PackDeletion(self.agreement, Archive(store), store, holds, progress or ProgressInfo())

    async def pack(self, *rows, replaces=()):
        builder = PackBuilder()
        for each in rows:
            builder.add(*each)
        return (await builder.put(self.archive, self.random, replaces)).name

    async def unindexed(self, *rows):
        name = await self.pack(*rows)
        del self.archive.objects[index_key(name)]
        return name

    def expire(self, **through):
        facts = [pb.ExecutionExpired(execution_id=key, through=n) for key, n in through.items()]
        self.archive.put_entry(5, *facts)

    def rot(self, key):
        self.archive.objects[key] = bytes(len(self.archive.objects[key]))

    def watch_deletions(self):
        deleted = []
        self.archive.backend.on_delete.append(deleted.extend)
        return deleted

    @property
    def objects(self):
        return {key: data for key, data in self.archive.data.items() if not key.startswith("audit/")}

    async def keeps_all(self, deleting, naming=None, code="still_needed"):
        before = self.objects
        with refused(code, naming):
            await deleting
        assert self.objects == before

    async def history(self, execution_id):
        archive = Archive(self.archive)
        chunks = archive.read(await archive.manifest(execution_id))
        return [each.sequence for chunk in chunks for each in await chunk.load()]


@pytest.fixture
def log():
    return Log()


def row(execution_id, *sequences, **changes):
    some = records(execution_id, sequences)
    whole = {"after": 0, "covered_through": some[-1].sequence if some else 0, "last": True}
    described = PackRow(execution_id=execution_id, archived_at=START, **whole | changes)
    return described, [(each, unpack(each)) for each in some]


def of_payroll(execution_id, sequence):
    event = Event(execution_id, "step", workflow="payroll")
    return make_record(event, sequence, format_time(START).encode())


def files(*names):
    return {key(name) for name in names for key in (events_key, index_key)}


async def test_packs_go_for_a_successor_that_has_their_rows_and_the_events_go_first(log):
    old = [await log.pack(row("a", 1, 2)), await log.pack(row("b", 3))]
    new, deleted = await log.pack(row("a", 1, 2), row("b", 3), replaces=old), log.watch_deletions()
    await log.deletion().delete_replaced(old, new)
    assert deleted == [*map(events_key, old), *map(index_key, old)]
    assert set(log.objects) == files(new)
    assert (await log.history("a"), await log.history("b")) == ([1, 2], [3])


async def test_a_pack_that_has_the_rows_but_does_not_name_each_pack_is_no_successor(log):
    old = [await log.pack(row("a", 1)), await log.pack(row("a", 1))]
    new = await log.pack(row("a", 1), replaces=old[:1])
    await log.keeps_all(log.deletion().delete_replaced(old, new), "does not replace them")


@pytest.mark.parametrize("lost", [events_key, index_key])
async def test_a_successor_must_read_back_now(log, lost):
    old = await log.pack(row("a", 1))
    new, deletion = await log.pack(row("a", 1), replaces=[old]), log.deletion()
    await deletion.delete_replaced([], new)
    log.rot(lost(new))
    await log.keeps_all(deletion.delete_replaced([old], new), new, "archive_corrupt")


@pytest.mark.parametrize(
    "carried",
    [row("b", 1, 2), row("a", 2), row("a", 1, record("a", 2, "other")), row("a", 1, 2, last=False)],
)
async def test_a_row_that_the_successor_lacks_or_changed_keeps_its_pack(log, carried):
    old = await log.pack(row("a", 1, 2))
    new = await log.pack(carried, replaces=[old])
    await log.keeps_all(log.deletion().delete_replaced([old], new), f"records of 'a' in pack {old}")


async def test_a_pack_needs_no_successor_once_all_of_it_is_removed(log):
    old = await log.pack(row("a", 1, 2), row("b", 3), row("b", after=3, covered_through=4))
    log.expire(a=2, b=3)
    await log.keeps_all(log.deletion().delete_replaced([old], None), "records of 'b'")
    log.archive.put_entry(6, pb.ExecutionErased(execution_id="b"))
    await log.deletion().delete_replaced([old], None)
    assert log.objects == {}


async def test_a_successor_may_leave_out_just_the_records_that_are_removed(log):
    old = await log.pack(row("a", 1, 2, 3))
    short, new = await log.pack(row("a", 3), replaces=[old]), await log.pack(row("a", 2, 3), replaces=[old])
    log.expire(a=1)
    await log.keeps_all(log.deletion().delete_replaced([old], short))
    await log.deletion().delete_replaced([old], new)
    assert set(log.objects) == files(short, new)


async def test_a_deletion_that_was_cut_short_is_finished(log):
    old = await log.pack(row("a", 1, 2))
    new = await log.pack(row("a", 2), replaces=[old])
    log.expire(a=1)
    del log.archive.objects[events_key(old)]
    await log.deletion().delete_replaced([old], new)
    assert set(log.objects) == files(new)


@pytest.mark.parametrize("other", [row("c", 4), row("b", 3, last=False)])
async def test_the_index_of_lost_events_stays_while_no_successor_has_a_row_like_each(log, other):
    old = await log.pack(row("a", 1, 2), row("b", 3))
    new = await log.pack(row("a", 2), other, replaces=[old])
    log.expire(a=1)
    del log.archive.objects[events_key(old)]
    await log.keeps_all(log.deletion().delete_replaced([old], new), old, "archive_corrupt")


async def delete_removed(log, name, indexed):
    deletion = log.deletion()
    await (deletion.delete_replaced([name], None) if indexed else deletion.delete_unindexed(name))


@pytest.mark.parametrize("indexed", [True, False])
@pytest.mark.parametrize("hold", [{"execution_id": "a"}, {"workflow_pattern": "pay*"}])
async def test_a_removal_counts_unless_a_hold_stood_when_it_was_decided(log, hold, indexed):
    put = log.pack if indexed else log.unindexed
    name = await put(row("a", of_payroll("a", 1)), row("a", 2, after=1))
    log.expire(a=2)
    early = log.archive.put_entry(4, pb.HoldPlaced(**hold))
    await log.keeps_all(delete_removed(log, name, indexed), "'a'")
    del log.archive.objects[early]
    log.archive.put_entry(6, pb.HoldPlaced(**hold))
    await delete_removed(log, name, indexed)
    assert events_key(name) not in log.objects


@pytest.mark.parametrize("indexed", [True, False])
async def test_a_hold_on_a_workflow_keeps_a_pack_whose_own_records_do_not_name_it(log, indexed):
    await log.pack(row("a", of_payroll("a", 1)))
    name = await (log.pack if indexed else log.unindexed)(row("a", 2, after=1))
    log.archive.put_entry(4, pb.HoldPlaced(workflow_pattern="pay*"))
    log.archive.put_entry(5, pb.ExecutionExpired(execution_id="a", through=2, workflow="payroll"))
    await log.keeps_all(delete_removed(log, name, indexed), "'a'")


async def test_events_with_a_sound_index_stay_though_another_pack_has_them(log):
    name, _ = await log.pack(row("a", 1)), await log.pack(row("a", 1))
    await log.keeps_all(log.deletion().delete_unindexed(name), "has a sound index")


async def test_events_behind_a_fence_go_and_the_fence_stays(log):
    name = await log.unindexed(row("a", 1))
    await put_fence(log.archive, name)
    await log.deletion().delete_unindexed(name)
    assert list(log.objects) == [index_key(name)]


async def test_events_without_an_index_are_fenced_and_go_once_each_record_is_removed_or_elsewhere(log):
    log.archive.put_history("b", [3], [4])
    await log.pack(row("a", 1, 2))
    log.expire(c=5)
    others = log.objects
    name = await log.unindexed(row("a", 1, 2), row("b", 3, 4), row("c", 5))
    await log.deletion().delete_unindexed(name)
    assert log.objects == others | {index_key(name): log.objects[index_key(name)]}
    assert (await Archive(log.archive).catalogue.index(name)).header.events is None


@pytest.mark.parametrize("elsewhere", [[], [2, 3], [1, 3], [1, 2]])
async def test_events_without_an_index_stay_for_one_record_that_is_nowhere_else(log, elsewhere):
    await log.pack(row("a", 4), *([row("b", *elsewhere)] if elsewhere else []))
    name = await log.unindexed(row("a", 4), row("b", 1, 2, 3))
    await log.keeps_all(log.deletion().delete_unindexed(name), f"{name}.parquet has some records of 'b'")


async def test_every_row_group_is_judged(log, monkeypatch):
    monkeypatch.setattr(events_file, "GROUP_RAW_BYTES", 1)
    await log.pack(row("a", 1))
    name = await log.unindexed(row("a", 1, 2))
    await log.keeps_all(log.deletion().delete_unindexed(name), "records of 'a'")


async def test_other_bytes_under_the_same_sequence_prove_nothing(log):
    await log.pack(row("a", record("a", 1, "other")))
    name = await log.unindexed(row("a", 1))
    await log.keeps_all(log.deletion().delete_unindexed(name), code="sequence_conflict")


async def test_a_stand_in_is_read_only_where_it_overlaps(log):
    segments = log.archive.put_history("a", [1], [2], [3], [4], [5], [6]).segments
    for each in (segments[0], segments[-1]):
        log.rot(each.data_key)
    name = await log.unindexed(row("a", 2, 3, 4, 5, after=1))
    await log.deletion().delete_unindexed(name)
    assert events_key(name) not in log.objects


async def test_a_merged_pack_whose_rows_overlap_stays_for_the_only_sound_copy_of_a_record(log):
    damaged = await log.pack(row("a", 1))
    log.rot(events_key(damaged))
    await log.pack(row("a", 2, 3, after=1))
    late, healed = row("a", 2, after=1), row("a", 1, 2, 3)
    name = await log.unindexed(late, healed)
    await log.keeps_all(log.deletion().delete_unindexed(name), damaged, "archive_corrupt")


async def test_a_pack_that_is_finished_while_it_is_judged_stays(log):
    name, _ = await log.pack(row("a", 1)), await log.pack(row("a", 1))
    before, index = log.objects, log.archive.objects.pop(index_key(name))
    log.archive.before(
        "create", lambda key, _: key == index_key(name) and log.archive.objects.update({key: index})
    )
    with refused("still_needed", "has just been finished"):
        await log.deletion().delete_unindexed(name)
    assert log.objects == before


async def test_events_stay_if_their_fence_is_not_kept(log):
    name, _ = await log.unindexed(row("a", 1)), await log.pack(row("a", 1))
    log.archive.backend.on_write.append(lambda key: log.archive.objects.pop(index_key(name), None))
    await log.keeps_all(log.deletion().delete_unindexed(name))


async def test_a_damaged_index_goes_before_its_events_once_they_are_elsewhere(log):
    name = await log.pack(row("a", 1, 2))
    log.rot(index_key(name))
    await log.pack(row("a", 1))
    await log.keeps_all(log.deletion().delete_unindexed(name), "records of 'a'")
    await log.pack(row("a", 2, after=1))
    deleted = log.watch_deletions()
    await log.deletion().delete_unindexed(name)
    assert (deleted, await log.history("a")) == ([index_key(name), events_key(name)], [1, 2])


async def test_a_bad_read_does_not_let_a_pack_stand_in_for_itself(log):
    name = await log.pack(row("a", 1))
    key = index_key(name)
    sound, answers = log.objects[key], [b"garbled"]

    def garble_once(asked):
        if asked == key:
            log.archive.objects[key] = answers.pop() if answers else sound

    log.archive.before("get", garble_once)
    await log.keeps_all(
        log.deletion().delete_unindexed(name), f"two different answers for {key}", "store_unavailable"
    )


async def test_an_executions_objects_go_once_packs_hold_it_whole_and_its_manifest_goes_last(log):
    log.archive.put_history("unpacked", [7])
    await log.pack(row("a", 1, 2, 3), row("b", 4), row("b", 5, 6, after=4))
    others = log.objects
    old = [log.archive.put_history("a", [1], [2, 3]), log.archive.put_history("b", [4, 5])]
    unpacked, deleted = await Archive(log.archive).manifest("unpacked"), log.watch_deletions()
    assert sorted(await log.deletion().delete_repacked([*old, unpacked])) == ["a", "b"]
    assert (log.objects, sorted(deleted[-2:])) == (others, [manifest_key("a"), manifest_key("b")])
    assert (await log.history("a"), await log.history("b")) == ([1, 2, 3], [4, 5, 6])


@pytest.mark.parametrize(
    "packed",
    [
        row("a", 1, 4),
        row("a", 1, 3, covered_through=4),
        row("a", 2, 3, covered_through=5),
        row("a", 1, record("a", 3, "other"), covered_through=5),
        row("a", 1, 2, 3, covered_through=5),
        row("a", 3, covered_through=5),
        row("a", 1, 3, after=1, covered_through=5),
    ],
)
async def test_objects_stay_if_the_packs_differ_from_them_in_any_way(log, packed):
    await log.pack(packed, row("b", 6))
    old = log.archive.put_history("a", [1, 3], covered_through=5)
    before = log.objects
    assert await log.deletion().delete_repacked([old, log.archive.put_history("b", [6])]) == ["b"]
    assert log.objects == before


async def test_objects_stay_if_their_pack_is_damaged_or_they_have_a_tombstone(log):
    log.rot(events_key(await log.pack(row("a", 1))))
    await log.pack(row("b", 3))
    old = [log.archive.put_history("a", [1]), log.archive.put_history("b", [3], removed_through=2)]
    before = log.objects
    assert await log.deletion().delete_repacked(old) == []
    assert log.objects == before


@pytest.mark.parametrize("whole", [True, False])
async def test_where_a_segment_is_gone_already_the_packed_records_are_counted(log, whole):
    await log.pack(row("a", 1, 2) if whole else row("a", 2))
    old = log.archive.put_history("a", [1], [2])
    del log.archive.objects[old.segments[0].data_key]
    assert await log.deletion().delete_repacked([old]) == (["a"] if whole else [])
    assert (manifest_key("a") in log.objects) != whole


async def test_a_manifest_that_has_changed_meanwhile_stays_with_its_new_segment(log):
    await log.pack(row("a", 1))
    old = log.archive.put_history("a", [1])
    new = log.archive.put_history("a", [1], [2])
    assert await log.deletion().delete_repacked([old]) == []
    assert {manifest_key("a"), new.segments[1].data_key} <= set(log.objects)
    assert await log.history("a") == [1, 2]


async def test_repacking_spends_no_request_on_looking_for_what_it_deleted(log):
    await log.pack(row("a", 1))
    old, asked = log.archive.put_history("a", [1]), []
    log.archive.before("size", asked.append)
    deleted = log.watch_deletions()
    assert await log.deletion().delete_repacked([old]) == ["a"]
    assert deleted and not set(asked) & set(deleted)


@pytest.mark.parametrize(("size_bytes", "at_once"), [(1, 32), (12 * 2**20, 2), (12 * 2**20 + 1, 1)])
def test_it_compares_many_executions_at_once_within_a_bound_on_memory(log, size_bytes, at_once):
    names, old, began, get = [f"e{n:02}" for n in range(at_once + 1)], [], [], log.archive.backend.get
    for name in names:
        manifest = log.archive.put_history(name, [1], [2])
        old.append(replace(manifest, segments=[replace(s, size_bytes=size_bytes) for s in manifest.segments]))
    firsts = {each.segments[0].data_key for each in old}

    async def slow(key):
        if key in firsts:
            began.append(asyncio.get_running_loop().time())
            await asyncio.sleep(1)
        return await get(key)

    log.archive.backend.get = slow
    with asyncio.Runner(loop_factory=VirtualLoop) as runner:
        runner.run(log.pack(*(row(name, 1, 2) for name in names)))
        runner.run(log.deletion().delete_repacked(old))
    assert began == [0] * at_once + [1]


async def due(log, kind):
    """Return a call that would delete something."""
    old = await log.pack(row("a", 1))
    new = await log.pack(row("a", 1), replaces=[old])
    if kind == "replaced":
        return lambda deletion: deletion.delete_replaced([old], new)
    if kind == "repacked":
        manifest = log.archive.put_history("a", [1])
        return lambda deletion: deletion.delete_repacked([manifest])
    del log.archive.objects[index_key(old)]
    if kind == "fenced":
        await put_fence(log.archive, old)
    return lambda deletion: deletion.delete_unindexed(old)


@pytest.mark.parametrize("kind", ["replaced", "fenced", "unindexed", "repacked"])
async def test_nothing_goes_unless_the_log_agrees_and_the_archive_notes_where_that_stood(log, kind):
    delete, fact = await due(log, kind), await log.publish()
    await log.keeps_all(delete(log.deletion(AHEAD_OF_NATS)), code="rewind")
    deleted = log.watch_deletions()
    await delete(log.deletion())
    assert deleted and log.archive.position.fact == fact


@pytest.mark.parametrize("kind", ["replaced", "fenced", "unindexed"])
async def test_a_delete_that_did_nothing_is_an_error(log, kind):
    delete = await due(log, kind)
    log.archive.answer("delete")
    with refused("store_unavailable", "deleting packs/events/.*, but still holds it"):
        await delete(log.deletion())
