import pytest

from ebbtide.stores.base import StoreError
from tests.services.pipeline.bucket import (
    archived_events,
    assert_drained,
    contents,
    manifest_path,
    references_of,
    seal,
    segments_of,
)
from tests.support.rig import event, execution

LATE = [event("a", "late")]
OBJECTS = {
    "segment": lambda log: segments_of(log, "a")[0],
    "manifest": lambda log: manifest_path(log, "a"),
    "reference": lambda log: references_of(log, "a")[0],
}
DAMAGE = {
    "lost": lambda path: path.unlink(),
    "cut": lambda path: path.write_bytes(path.read_bytes()[:-20]),
    "altered": lambda path: path.write_bytes(path.read_bytes().replace(b"completed", b"cancelled")),
}


async def archived(rig, **settings):
    log = await rig(**settings)
    await seal(log, execution("a"))
    await log.run("archiver")
    assert archived_events(log, "a") == execution("a")
    return log


async def refusals(log):
    return [fact["reason"] for fact in await log.facts("PartRefused")]


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("target", OBJECTS)
async def test_the_gate_refuses_a_damaged_copy_until_it_is_healed(rig, target, damage):
    log = await archived(rig)
    parts, copy = contents(log.parts), contents(log.files("archive/*=*/*"))
    DAMAGE[damage](OBJECTS[target](log))
    await log.settle("pruner")
    reason = "unindexed" if target == "reference" else "not_durable"
    assert contents(log.parts) == parts
    assert await refusals(log) == [fact["reason"] for fact in await log.facts("ArchiveDamaged")] == [reason]
    assert await log.metric("pruner", "prune_refused_total", reason=reason) > 0
    assert await log.facts("FloorAdvanced") == []

    log.advance(1)
    await log.settle()
    assert contents(log.files("archive/*=*/*")) == copy
    await assert_drained(log, a=execution("a"))


async def test_a_segment_is_healed_in_the_compression_that_it_was_written_in(rig):
    log = await archived(rig, archive_compression="gzip")
    copy = contents(segments_of(log, "a"))
    segments_of(log, "a")[0].unlink()
    await log.restart(archive_compression="zstd")
    await log.run("pruner")
    log.advance(1)
    await log.settle()
    assert contents(segments_of(log, "a")) == copy
    await assert_drained(log, a=execution("a"))


async def test_half_a_history_never_replaces_a_damaged_segment(rig):
    log, events = await rig(compact_enabled=False), execution("a", 4)
    await seal(log, events[:2])
    pinned = await seal(log, events[2:] + execution("b", 1, outcome=None))
    await log.settle()
    assert log.parts == [pinned]
    segments_of(log, "a")[0].unlink()
    manifest = manifest_path(log, "a").read_bytes()
    await seal(log, [event("b", outcome="completed")])
    for _ in range(2):
        log.advance(49)
        await log.settle()
    assert log.parts == [pinned]
    assert segments_of(log, "a") == []
    assert manifest_path(log, "a").read_bytes() == manifest
    assert (await log.facts("ArchiveFailed"))[-1]["stage"] == "heal"
    response = await log.get("a")
    assert (response.status_code, response.json()["error"]) == (500, "archive_corrupt")


@pytest.mark.parametrize("damage", ["lost", "cut", "stale"])
async def test_a_manifest_is_rebuilt_from_its_fact_after_the_parts_have_gone(rig, damage):
    log = await archived(rig)
    path = manifest_path(log, "a")
    older = path.read_bytes()
    await seal(log, LATE)
    await log.settle()
    assert log.parts == []
    DAMAGE.get(damage, lambda path: path.write_bytes(older))(path)
    assert (await log.get("a")).json()["error"] == "archive_corrupt"
    await seal(log, LATE)
    await log.settle()
    await assert_drained(log, a=execution("a") + LATE + LATE)


@pytest.mark.parametrize("kept", [None, b"{"])
async def test_a_replaced_manifest_is_read_back_since_pruned_records_hang_on_it(rig, kept):
    async def lie(call):
        return kept is None or await call.proceed(call.key, kept, call.args[2])

    log = await archived(rig)
    await log.settle()
    # The running execution keeps this part from the gate, so only the archiver can notice.
    await seal(log, LATE + execution("b", outcome=None))
    log.hook(lie, times=1, method="replace", containing="manifest.json")
    await log.settle()
    log.advance(1)
    await log.settle()
    assert await log.history("a") == archived_events(log, "a") == execution("a") + LATE


async def test_a_manifest_of_a_later_release_is_neither_trusted_nor_overwritten(rig):
    log = await archived(rig)
    path = manifest_path(log, "a")
    newer = path.read_bytes().replace(b'"schema_version":1', b'"schema_version":2')
    path.write_bytes(newer)
    await seal(log, LATE)
    await log.settle()
    assert len(log.parts) == 2
    assert path.read_bytes() == newer
    assert "newer_format" in (await log.facts("ArchiveFailed"))[0]["error"]


@pytest.mark.parametrize("containing", ["manifest.json", "events-", "date="])
async def test_an_archive_that_gives_no_answer_is_a_refusal_but_not_damage(rig, containing):
    log = await archived(rig)
    log.fail(StoreError("down"), place="archive", containing=containing)
    await log.settle()
    assert len(log.parts) == 1
    assert await refusals(log) == ["unreadable"]
    assert await log.facts("ArchiveDamaged") == []

    log.hooks.clear()
    log.advance(1)
    await log.settle()
    await assert_drained(log, a=execution("a"))


async def test_an_unreadable_part_stays_and_holds_up_no_other(rig):
    log = await archived(rig)
    (broken,) = log.parts
    await seal(log, execution("b"))
    DAMAGE["cut"](broken)
    await log.settle("archiver", "pruner")
    assert log.parts == [broken]
    assert await refusals(log) == ["unreadable"]


@pytest.mark.parametrize(
    ("reason", "events"),
    [
        ("running", execution("a", outcome=None)),
        ("within_window", [event("a", outcome="completed")]),
        ("awaiting_backlog", execution("a")),
    ],
)
async def test_a_part_that_is_not_archived_stays_with_its_reason(rig, reason, events):
    log = await rig()
    part = await seal(log, events)
    await log.settle("pruner")
    assert log.parts == [part]
    assert await log.metric("pruner", "hot_bytes", reason=reason) == part.stat().st_size
    assert await log.metric("pruner", "prune_refused_total", reason=reason) > 0
