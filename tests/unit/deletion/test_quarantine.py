import json

import pytest

from ebbtide.deletion.quarantine import remove_erased, remove_named
from ebbtide.domain.events import Event
from ebbtide.domain.policy import Hold, Holds
from ebbtide.domain.records import END_OF_LOG, make_record
from ebbtide.lifecycle.v1 import facts_pb2 as pb
from ebbtide.parts.quarantined import entry_id
from ebbtide.views.log import ProgressInfo
from tests.support.scene import AHEAD_OF_NATS, Scene, refused

KEY = "quarantine/0-1.jsonl"
A, B, C, D = LINES = [json.dumps({"line": f"execution_id={name}"}).encode() + b"\n" for name in "abcd"]
WHOLE = {KEY: b"".join(LINES)}


def scene(**options):
    log = Scene(**options)
    log.hot.objects |= WHOLE
    if log.archive:
        log.archive.put_history("a", removed_through=END_OF_LOG)
        log.archive.put_history("b", removed_through=5)
        log.archive.put_history("d", removed_through=END_OF_LOG)
    return log


async def remove(log, *lines, key=KEY, seen=(), progress=None):
    ids = set(map(entry_id, lines))
    return await remove_named(log.agreement, log.hot, key, ids, progress or ProgressInfo(), Holds(seen))


async def announced(log):
    return (await log.bus.lifecycle.last("QuarantineCleansed", 0)).fact


async def test_only_the_named_lines_go_and_the_file_with_its_last():
    log = scene()
    assert await remove(log, B) == 1
    assert log.hot.data == {KEY: A + C + D}
    assert await announced(log) == pb.QuarantineCleansed(key=KEY, line_count=3, size_bytes=len(A + C + D))
    for gone in (3, 0):
        assert await remove(log, *LINES) == gone
        assert log.hot.data == {}
        assert await announced(log) == pb.QuarantineCleansed(key=KEY)


@pytest.mark.parametrize(
    ("hold", "line"),
    [
        ({"execution_id": "x"}, "execution_id=x"),
        ({"label": "customer:A"}, '{"execution_id": "of-A", "event_type": 7}'),
        ({"workflow_pattern": "pay*"}, '{"execution_id": "of-A"'),
        ({"label": "customer:Café & Co"}, '{"labels": {"customer": "Caf\\u00e9 & Co"}, "bo'),
        ({"label": "customer:7"}, "customer=7"),
        ({"workflow_pattern": "pay*"}, '{"execution_id": "new", "workflow": "pay/roll'),
        ({"label": "customer:A", "descendants": True}, '{"parent_id": "of-A"}'),
    ],
)
async def test_a_line_under_a_hold_stays_until_its_release_and_the_others_go(hold, line):
    log, held = scene(), json.dumps({"line": line}).encode() + b"\n"
    event = Event("of-A", "step", workflow="payroll", labels={"customer": "A"})
    log.archive.put_history("of-A", [make_record(event, 1, b"2030-01-01T00:00:00Z")])
    log.hot.objects[KEY] = held + C
    log.archive.put_entry(1, pb.HoldPlaced(**hold, reason="a suit"))
    with refused("held", f"1 of the lines in {KEY} must stay: a hold on .* a suit"):
        await remove(log, held, C)
    assert log.hot.data == {KEY: held}
    log.archive.put_entry(2, pb.HoldReleased(**{k: v for k, v in hold.items() if k != "descendants"}))
    assert await remove(log, held) == 1


@pytest.mark.parametrize("archive", [True, False])
async def test_a_hold_that_only_the_views_know_keeps_a_line(archive):
    log = scene(archive=archive)
    with refused("held", "a hold on" if archive else "needs EBBTIDE_ARCHIVE_URL"):
        await remove(log, C, seen=[Hold("execution", "c", "r", "ann", 1)])
    assert log.hot.data == WHOLE


async def test_no_line_is_dropped_while_an_archive_that_was_used_is_gone():
    log = scene()
    log.archive.unmount()
    for used in (ProgressInfo(last_decision=1), ProgressInfo(archived=1)):
        with refused("store_unmarked"):
            await remove(log, C, progress=used)
    assert log.hot.data == WHOLE
    assert await remove(log, C) == 1


async def test_no_file_outside_quarantine_is_touched():
    log = scene()
    log.hot.objects["parts/p"] = A
    log.hot.before("get", lambda key: key != "parts/p" or pytest.fail("it was read"))
    with refused("usage", "parts/p"):
        await remove(log, A, key="parts/p")
    assert log.hot.objects["parts/p"] == A


async def test_a_file_that_changed_meanwhile_is_left_as_it_is():
    log = scene()
    log.hot.before("replace", lambda *_: log.hot.objects.update({KEY: A + B}))
    with refused("store_unavailable", "changed meanwhile"):
        await remove(log, B)
    assert log.hot.data == {KEY: A + B}


@pytest.mark.parametrize("garbled", [2, 3])
async def test_a_rewrite_that_the_store_garbles_is_made_again_twice(garbled):
    log, left = scene(), iter(range(garbled))
    log.hot.backend.on_write.append(
        lambda key: next(left, None) is None or log.hot.objects.update({key: b"garbled"})
    )
    if garbled == 3:
        with refused("store_unavailable", "does not keep"):
            await remove(log, B)
    else:
        assert (await remove(log, B), log.hot.data) == (1, {KEY: WHOLE[KEY].replace(B, b"")})


async def test_a_read_that_is_cut_short_is_not_written_back():
    log, answers = scene(), iter([WHOLE[KEY], A + B])
    log.hot.before("get", lambda key: key == KEY and log.hot.objects.update({KEY: next(answers, WHOLE[KEY])}))
    with refused("store_unavailable", "two different answers"):
        await remove(log, B)
    assert log.hot.data == WHOLE


async def test_only_a_nominated_execution_with_an_erasures_tombstone_loses_its_lines():
    log = scene()
    assert await remove_erased(log.agreement, log.hot, KEY, {"a", "b", "c"}, ProgressInfo()) == 1
    assert log.hot.data == {KEY: B + C + D}


async def test_beside_packs_the_audit_entry_is_the_tombstone_and_no_pack_is_read():
    log, read = scene(), []
    await log.archive.put_pack(c=[1])
    log.archive.put_entry(1, pb.ExecutionErased(execution_id="c"))
    for request in ("get", "get_range"):
        log.archive.before(request, lambda key, *_: read.append(key))
    assert await remove_erased(log.agreement, log.hot, KEY, {"c"}, ProgressInfo()) == 1
    assert log.hot.data == {KEY: A + B + D}
    assert not any(key.startswith("packs/") for key in read)


async def test_without_an_archive_nothing_counts_as_erased():
    log = scene(archive=False)
    assert await remove_erased(log.agreement, log.hot, KEY, {"a"}, ProgressInfo()) == 0
    assert (log.hot.data, log.facts.messages) == (WHOLE, {})


@pytest.mark.parametrize("code", ["rewind", "store_unmarked"])
async def test_no_line_goes_after_a_rewind_or_on_the_word_of_a_strange_archive(code):
    log = scene()
    if code == "store_unmarked":
        log.archive.unmount()
    with refused(code):
        progress = AHEAD_OF_NATS if code == "rewind" else ProgressInfo()
        await remove_erased(log.agreement, log.hot, KEY, {"a"}, progress)
    assert log.hot.data == WHOLE
