from dataclasses import replace
from itertools import count

import msgspec
import pytest

from ebbtide.domain.events import shard_of
from ebbtide.domain.records import END_OF_LOG
from ebbtide.domain.tail import decode_message
from ebbtide.domain.trim_plan import TrimStep
from ebbtide.markers.pruned import PrunedNote
from ebbtide.stores.base import StoreError
from tests.unit.deletion.test_tail import Log

BATCH_BYTES = 16 * 1024 * 1024


async def overtake(*sizes):
    """Each message has this size and one event, of `a`, `b` and so on. All their parts were pruned."""
    log = Log()
    log.records = {}
    for key, size in zip("abcd", sizes, strict=False):
        name = next(f"{key}{n}" for n in count() if shard_of(f"{key}{n}", 2) == 1)
        line = msgspec.json.encode({"execution_id": name, "event_type": "step", "event_id": "e"})
        await log.tails[1].append("events", (line + b"\n").ljust(size))
        message = await log.tails[1].get(len(log.left))
        ((_, log.records[name]),) = decode_message(line, message.sequence, message.time, 1, 2).good
    log.hot.put_note("pruned-1", PrunedNote([(1, len(sizes))]))
    log.steps = [TrimStep(log.lost(n, n), None) for n in range(1, len(sizes) + 1)]
    return log


@pytest.fixture
async def overtaken():
    return await overtake(100, 100)


@pytest.mark.parametrize(
    ("sizes", "left", "filling"),
    [
        ((100, 100), [1, 2], False),
        ((100, 100), [1, 2], True),
        ((BATCH_BYTES - 1, 100), [1, 2], False),
        ((BATCH_BYTES - 100, 100, 100), [3], False),
        ((BATCH_BYTES, BATCH_BYTES - 1, 100), [2, 3], False),
    ],
)
async def test_a_batch_of_pruned_messages_stays_while_the_archive_lacks_an_event(sizes, left, filling):
    log = await overtake(*sizes)
    *held, (last, record) = log.records.items()
    for key, each in held:
        log.archive.put_history(key, [each])
    _, problem = await log.trim(*log.steps, filling=filling)
    assert log.left == left
    assert f"last copy of events of {last!r}" in problem
    log.archive.put_history(last, [record])
    assert (await log.trim(*log.steps), log.left) == ((len(sizes), None), [])


async def test_an_erasure_gives_up_what_the_archive_lacks(overtaken):
    for key in overtaken.records:
        overtaken.archive.put_history(key, removed_through=END_OF_LOG)
    assert (await overtaken.trim(*overtaken.steps), overtaken.left) == ((2, None), [])


@pytest.mark.parametrize(
    ("trouble", "named"), [("down", "down"), ("unmounted", "s3://archive"), ("unset", "ARCHIVE_URL")]
)
async def test_an_archive_out_of_reach_is_waited_for_until_the_tail_fills(overtaken, trouble, named):
    log = overtaken
    if trouble == "down":
        log.archive.answer("get", StoreError("down"))
    elif trouble == "unmounted":
        log.archive.unmount()
    else:
        log.agreement.histories = None
    through, problem = await log.trim(*log.steps)
    assert (through, log.left, named in problem.partition("left to the archive")[2]) == (0, [1, 2], True)
    assert (await log.trim(*log.steps, filling=True), log.left) == ((2, None), [])


async def test_what_a_compaction_left_out_must_be_in_the_archive(overtaken):
    log, ((a, of_a), (b, of_b)) = overtaken, overtaken.records.items()
    del log.hot.objects["notes/pruned-1.json"]
    ref = log.replica.put_part("merged", tail=(1, 2), shard=1, inputs=["p1-1", "p2-2"], **{a: [of_a]}).ref
    merged = replace(log.lost(1, 2), name=ref.name, sha256=ref.sha256, size_bytes=ref.size_bytes)
    steps = [TrimStep(step.seal, merged) for step in log.steps]
    _, problem = await log.trim(*steps)
    assert (log.left, repr(b) in problem) == ([1, 2], True)
    log.archive.put_history(b, [of_b])
    assert (await log.trim(*steps), log.left) == ((2, None), [])


async def test_a_pruned_message_goes_together_with_a_compacted_one_behind_it(overtaken):
    log, ((a, of_a), (b, of_b)) = overtaken, overtaken.records.items()
    log.hot.put_note("pruned-1", PrunedNote([(1, 1)]))
    log.archive.put_history(a, [of_a])
    ref = log.replica.put_part("merged", tail=(2, 2), shard=1, inputs=["p2-2"], **{b: [of_b]}).ref
    merged = replace(log.lost(2, 2), name=ref.name, sha256=ref.sha256, size_bytes=ref.size_bytes)
    assert (await log.trim(log.steps[0], TrimStep(log.steps[1].seal, merged)), log.left) == ((2, None), [])
