from collections import Counter
from urllib.parse import quote

import pytest

from ebbtide.domain.reasons import RELEASED_BY
from ebbtide.stores.base import StoreError
from tests.services.pipeline.bucket import contents, seal, segments_of
from tests.services.pipeline.volume import bulky, size_of
from tests.support.rig import LONG_AGO, event, execution


async def why(log, target):
    return (await log.api.get(f"/api/why/{quote(target, safe='')}")).raise_for_status().json()


async def dry_run(log):
    answer = await log.command("pruner", "prune-dry-run")
    assert answer["next"] is None
    return {part["name"]: part for part in answer["parts"]}


async def assert_all_agree(log, expected):
    """`expected` gives the reason for each file on the volume."""
    assert sorted(expected) == log.parts
    sizes = Counter()
    for path, reason in expected.items():
        sizes[reason] += size_of([path])
        assert (await why(log, str(path)))["reason"] == reason
    by_name = {path.name: reason for path, reason in expected.items()}
    listed = (await log.api.get("/api/parts")).json()["parts"]
    assert {part["name"]: part["reason"] for part in listed} == by_name
    assert {name: part["reason"] for name, part in (await dry_run(log)).items()} == by_name
    assert Counter((await log.status())["hot"]["bytes_by_reason"]) == sizes
    assert Counter({r: await log.metric("pruner", "hot_bytes", reason=r) for r in RELEASED_BY}) == sizes


async def test_every_byte_has_the_same_reason_wherever_it_is_asked_for(rig):
    log = await rig(prune_enabled=False)
    log.fail(StoreError("denied"), place="archive", method="create", containing="failing")
    running = await seal(log, execution("running", outcome=None) + execution("beside"))
    recent = await seal(log, bulky("recent", recent=True))
    failing = await seal(log, execution("failing"))
    archived = await seal(log, execution("archived"))
    await log.run("archiver")
    due = await seal(log, execution("due"))
    await log.append(execution("unsealed"))
    await log.run("pruner")
    shared = {running: "running", recent: "within_window", failing: "not_durable", due: "awaiting_backlog"}
    await assert_all_agree(log, shared | {archived: "prune_disabled"})
    names = ("running", "recent", "failing", "due", "archived", "unsealed")
    answers = {name: await why(log, name) for name in names}
    assert [answer["reason"] for answer in answers.values()] == [*shared.values(), "archived", "unsealed"]
    assert all(answer["detail"] and answer["released_by"] for answer in answers.values())
    assert "denied" in answers["failing"]["detail"] and "abandon" in answers["running"]["released_by"]
    assert [part["name"] for part in (await why(log, "beside"))["parts"]] == [running.name]
    assert (await why(log, running.name))["held_by"] == [{"execution_id": "running", "reason": "running"}]


async def test_with_archiving_off_that_is_the_reason(rig):
    log = await rig(archive_enabled=False, prune_enabled=False)
    part = await seal(log, execution("a"))
    await log.settle()
    await assert_all_agree(log, {part: "archive_disabled"})
    assert (await why(log, "a"))["reason"] == "archive_disabled"


async def test_a_pruned_file_waits_for_its_grace_or_for_pruning_to_be_on_again(rig):
    log = await rig(prune_grace_secs=60)
    part = await seal(log, execution("a"))
    await log.settle()
    await assert_all_agree(log, {part: "pending_deletion"})
    await log.restart(prune_enabled=False)
    log.advance(1)
    await log.settle()
    await assert_all_agree(log, {part: "prune_disabled"})
    assert (await dry_run(log))[part.name]["action"] == "delete"
    await log.restart(prune_enabled=True)
    await log.settle()
    await assert_all_agree(log, {})
    assert (await why(log, "a"))["reason"] == "not_hot"
    assert (await log.api.get(f"/api/why/{part.name}")).status_code == 404


async def test_a_dry_run_changes_nothing_and_foretells_what_goes(rig):
    log = await rig(prune_enabled=False)
    whole = await seal(log, bulky("whole"))
    mixed = await seal(log, bulky("stuck", outcome=None) + bulky("done", 20))
    damaged = await seal(log, bulky("damaged"))
    await log.run("archiver")
    segments_of(log, "damaged")[0].write_bytes(b"rot")
    before, facts = contents(log.files("*/**/*")), (await log.bus.lifecycle.stream.state()).last
    size = size_of(log.parts)
    said = await dry_run(log)
    assert contents(log.files("*/**/*")) == before
    assert (await log.bus.lifecycle.stream.state()).last == facts
    assert [said[part.name]["action"] for part in (whole, mixed, damaged)] == ["prune", "compact", "keep"]
    assert said[damaged.name]["reason"] == "not_durable"
    await log.restart(prune_enabled=True)
    await log.settle("pruner")
    assert [part.exists() for part in (whole, mixed, damaged)] == [False, False, True]
    foretold = sum(part["freed_bytes"] for part in said.values())
    assert size - size_of(log.parts) == pytest.approx(foretold, rel=0.05)


async def test_the_parts_are_paged_without_gap_or_repeat(rig):
    log, names, cursor = await rig(), [], ""
    parts = [await seal(log, [event("a")]) for _ in range(3)]
    while cursor is not None:
        page = (await log.api.get("/api/parts", params={"limit": 2, "cursor": cursor})).json()
        names, cursor = names + [part["name"] for part in page["parts"]], page["next"]
    assert names == [part.name for part in parts]


async def test_odd_ids_are_explained_as_executions(rig):
    log, names = await rig(), ["a/b", "%2F", "a b*", "0-seal-ab-1-ff.jsonl.zst"]
    await seal(log, [event(name) for name in names])
    assert [(await why(log, name))["execution_id"] for name in names] == names
    assert (await log.api.get("/api/why/unknown")).status_code == 404


async def test_the_blocked_floor_shows_with_pruning_off_and_clears_with_the_block(rig):
    log = await rig(prune_enabled=False)

    async def gauges():
        return (
            await log.metric("pruner", "retention_floor_blocked_by_execution", execution_id="stuck"),
            await log.metric("pruner", "retention_oldest_non_archivable_age_seconds"),
        )

    await seal(log, execution("stuck", outcome=None))
    log.advance(1)
    await log.settle()
    assert await gauges() == (1, pytest.approx(3600, abs=60))
    await seal(log, [event("stuck", time=LONG_AGO, outcome="failed")])
    await log.settle()
    assert await gauges() == (None, 0)
