from dataclasses import replace

import pytest

from ebbtide.archive.keys import manifest_key
from ebbtide.archive.objects import read_manifest
from ebbtide.archive.trail import ArchivedHolds
from ebbtide.deletion.executions import ArchiveRemoval
from ebbtide.domain.executions import ExecutionInfo
from ebbtide.domain.records import END_OF_LOG
from ebbtide.domain.summary import Summary
from ebbtide.lifecycle.v1 import facts_pb2 as pb
from ebbtide.views.log import ProgressInfo
from tests.support.scene import AHEAD_OF_NATS, START, Scene, refused, removal

MANIFEST = manifest_key("a")


class Log(Scene):
    async def begin(self, progress=None):
        holds = ArchivedHolds(self.archive, [], self)
        return await ArchiveRemoval.begin(self.agreement, self.archive, holds, progress or ProgressInfo())

    def decide(self, through, ids="a"):
        facts = [pb.ExecutionExpired(execution_id=each, through=through) for each in ids]
        return removal("a", through, self.archive.put_entry(5, *facts))

    async def remove(self, decided, info=None):
        await (await self.begin()).remove(decided, info)

    async def drop(self, *removals):
        return await (await self.begin()).drop_tombstones(list(removals))

    @property
    def objects(self):
        return {key: data for key, data in self.archive.data.items() if not key.startswith("audit/")}


@pytest.fixture
def log():
    return Log()


def remembered(manifest, workflow=None):
    fields = dict.fromkeys(ExecutionInfo.__slots__)
    known = {"execution_id": "a", "segments": manifest.segments, "date_references": [], "incomplete": False}
    summary = Summary(started_at=START, last_received_at=START, workflow=workflow)
    known |= {"summary": summary, "archived_at": START, "archived_through": manifest.covered_through}
    return ExecutionInfo(**fields | known)


async def test_a_batch_begins_only_in_a_log_that_agrees_and_notes_where_that_stood(log):
    fact = await log.publish()
    with refused("rewind"):
        await log.begin(AHEAD_OF_NATS)
    await log.begin()
    assert log.archive.position.fact == fact


async def test_a_removal_leaves_a_tombstone_and_the_neighbours(log):
    log.archive.put_history("ab", [3])
    neighbours = log.objects
    log.archive.put_history("a", [1], [2])
    await log.remove(decided := log.decide(2))
    assert log.objects == neighbours | {MANIFEST: log.objects[MANIFEST]}
    assert (await read_manifest(log.archive, "a")).tombstone == decided.tombstone


@pytest.mark.parametrize("manifest", ["whole", "missing", "damaged"])
async def test_what_was_archived_after_the_decision_stays_listed(log, manifest):
    old = log.archive.put_history("a", [1], [2])
    if manifest == "missing":
        del log.archive.objects[MANIFEST]
    log.archive.objects |= {MANIFEST: b"rot"} if manifest == "damaged" else {}
    await log.remove(log.decide(1), None if manifest == "whole" else remembered(old))
    assert (await read_manifest(log.archive, "a")).segments == old.segments[1:]
    assert [segment.data_key in log.objects for segment in old.segments] == [False, True]


async def test_an_execution_that_was_never_archived_gets_a_tombstone_too(log):
    await log.remove(removal("a", END_OF_LOG, log.archive.put_entry(1, pb.ExecutionErased(execution_id="a"))))
    assert (await read_manifest(log.archive, "a")).removed_through == END_OF_LOG


@pytest.mark.parametrize("through", [2, 3])
async def test_a_tombstone_that_is_there_is_not_lowered_and_needs_no_entry(log, through):
    log.archive.put_history("a", [1])
    log.archive.put_history("a", removed_through=through)
    tombstone = log.objects[MANIFEST]
    await log.remove(removal("a", 2, date_references=[key for key in log.objects if key.startswith("date=")]))
    assert log.objects == {MANIFEST: tombstone}


async def test_another_removals_tombstone_at_the_same_sequence_does_not_pass_for_this_ones(log):
    log.archive.put_history("a", removed_through=2)
    with refused("undecided"):
        await log.remove(replace(removal("a", 2), reason="another"))


@pytest.mark.parametrize("entry", ["none", "another sequence", "another execution", "lost"])
async def test_a_removal_that_the_trail_does_not_have_removes_nothing(log, entry):
    log.archive.put_history("a", [1, 2])
    before = log.objects
    key = log.decide(
        1 if entry == "another sequence" else 2, "b" if entry == "another execution" else "a"
    ).audit_key
    if entry == "lost":
        del log.archive.objects[key]
    with refused("archive_corrupt" if entry == "lost" else "undecided", "is missing|no such removal of 'a'"):
        await log.remove(removal("a", 2, "" if entry == "none" else key))
    assert log.objects == before


@pytest.mark.parametrize("hold", [{"execution_id": "a"}, {"workflow_pattern": "pay*"}])
async def test_a_hold_from_before_the_decision_keeps_the_execution(log, hold):
    log.archive.put_history("a", [1], workflow="payroll")
    before = log.objects
    log.archive.put_entry(4, pb.HoldPlaced(**hold))
    with refused("undecided", "in spite of the hold"):
        await log.remove(log.decide(1))
    assert log.objects == before


async def test_such_a_removal_goes_on_once_the_hold_is_released(log):
    log.archive.put_history("a", [1])
    log.archive.put_entry(4, pb.HoldPlaced(execution_id="a"))
    decided = log.decide(1)
    log.archive.put_entry(1000, pb.HoldReleased(execution_id="a"))
    await log.remove(decided)
    assert [key for key in log.objects if "events-" in key] == []


async def test_a_hold_from_after_the_decision_comes_too_late(log):
    log.archive.put_history("a", [1])
    log.archive.put_entry(6, pb.HoldPlaced(execution_id="a"))
    await log.remove(log.decide(1))
    assert list(log.objects) == [MANIFEST]


async def test_a_batch_reads_the_trail_once(log):
    key, batch, read, listed = log.decide(1, "ab").audit_key, await log.begin(), [], []
    log.archive.before("page", lambda prefix, _: listed.append(prefix))
    await batch.remove(removal("a", 1, key), None)
    log.archive.before("get", read.append)
    await batch.remove(removal("b", 1, key), None)
    assert (listed.count("audit/"), key in read) == (1, False)


async def test_a_segment_that_is_listed_while_the_tombstone_is_written_stays(log):
    log.archive.put_history("a", [1])
    late = [lambda: log.archive.put_history("a", [1], [2])]
    log.archive.before("replace", lambda key, *_: key == MANIFEST and late and late.pop()())
    await log.remove(log.decide(1))
    [segment] = (await read_manifest(log.archive, "a")).segments
    assert segment.min_sequence == 2 and segment.data_key in log.objects


async def test_nothing_goes_before_the_tombstone_reads_back(log):
    log.archive.put_history("a", [1])
    before, batch, tries = log.objects, await log.begin(), []
    log.archive.answer("replace", True)
    log.archive.before("replace", lambda *_: tries.append(1))
    with refused("verify_failed", "does not keep the tombstone"):
        await batch.remove(log.decide(1), None)
    assert (log.objects, len(tries)) == (before, 5)


async def test_a_delete_that_did_nothing_is_an_error(log):
    segment = log.archive.put_history("a", [1]).segments[0]
    log.archive.answer("delete")
    with refused("store_unavailable", f"deleting {segment.data_key}, but still holds it"):
        await log.remove(log.decide(1))


async def test_only_a_tombstone_that_stands_alone_is_dropped(log):
    log.archive.put_history("again", [6], removed_through=5)
    log.archive.put_history("further", removed_through=6)
    others = log.objects
    log.archive.put_history("a", removed_through=5)
    removals = [removal(name, 5) for name in ("again", "a", "further", "absent")]
    assert await log.drop(*removals) == removals[1::2]
    assert log.objects == others


async def test_an_erasures_tombstone_is_never_dropped(log):
    log.archive.put_history("a", removed_through=END_OF_LOG)
    assert await log.drop(removal("a", END_OF_LOG)) == []
    assert list(log.objects) == [MANIFEST]


async def test_a_history_that_is_archived_just_before_the_drop_stays(log):
    log.archive.put_history("a", removed_through=5)
    log.archive.before("delete_if", lambda key, _: key == MANIFEST and log.archive.put_history("a", [6]))
    assert await log.drop(removal("a", 5)) == []
    assert (await read_manifest(log.archive, "a")).record_count == 1


@pytest.mark.parametrize("server", ["ignores the condition", "deletes nothing"])
async def test_a_tombstone_stays_where_deletes_are_not_conditional(log, server):
    log.archive.put_history("a", removed_through=5)
    before, backend = log.objects, log.archive.backend
    if server == "deletes nothing":
        log.archive.answer("delete_if")
    else:
        backend.delete_if = lambda key, version: backend.delete([key])
    asked = {}
    log.archive.before("delete_if", asked.setdefault)
    assert await log.drop(removal("a", 5)) == []
    assert log.objects == before and MANIFEST not in asked and all(asked.values())


@pytest.mark.parametrize("request_", ["create", "replace"])
async def test_a_trial_that_the_store_does_not_keep_proves_nothing(log, request_):
    log.archive.put_history("a", removed_through=5)
    before, batch = log.objects, await log.begin()
    log.archive.answer(request_, False)
    assert await batch.drop_tombstones([]) == []
    with refused("verify_failed", "does not keep execution_id=~trial"):
        await batch.drop_tombstones([removal("a", 5)])
    assert log.objects == before


@pytest.mark.parametrize("neighbour", [True, False])
async def test_beside_packs_an_execution_without_objects_gets_none_but_needs_its_entry(log, neighbour):
    log.archive.allow_packs()
    if neighbour:
        log.archive.put_history("b", [3])
    before = log.objects
    with refused("undecided"):
        await log.remove(removal("a", 2))
    await log.remove(log.decide(2))
    assert log.objects == before


async def test_beside_packs_an_execution_with_objects_loses_them(log):
    log.archive.allow_packs()
    log.archive.put_history("a", [1])
    await log.remove(log.decide(1))
    assert list(log.objects) == [MANIFEST]
    assert await log.drop(removal("a", 1)) == [removal("a", 1)]
    assert log.objects == {}


async def test_an_archive_of_packs_alone_has_no_tombstone_to_drop_and_is_not_tried(log):
    log.archive.allow_packs()
    batch = await log.begin()
    log.archive.answer("create", False)
    assert await batch.drop_tombstones([removal("a", 5)]) == [removal("a", 5)]


@pytest.mark.parametrize("expected", [False, True])
async def test_a_hold_covers_the_workflow_of_a_lost_manifest_that_the_views_remember(log, expected):
    old = log.archive.put_history("a", [1])
    del log.archive.objects[MANIFEST]
    before, decided = log.objects, log.decide(1)
    log.archive.put_entry(4, pb.HoldPlaced(workflow_pattern="pay*"))
    batch = await log.begin()
    batch.expect([decided] * expected)
    with refused("undecided", "in spite of the hold"):
        await batch.remove(decided, remembered(old, "payroll"))
    assert log.objects == before
