import hashlib
from itertools import count

import pytest

from ebbtide.bus.bus import Limits
from ebbtide.bus.stream import StreamFull
from ebbtide.domain.errors import EbbtideError, UsageError
from ebbtide.domain.summary import MAX_SUMMARY_REFS
from ebbtide.domain.times import format_time
from ebbtide.stores.base import StoreError
from tests.services.pipeline.bucket import (
    archived_events,
    contents,
    manifest_path,
    references_of,
    segments_of,
)
from tests.services.pipeline.governed import (
    OLD_GO,
    SERVICES,
    archive,
    audit,
    confirm,
    ended,
    expired,
    governed,
    hold,
    overdue,
    scheduled_pass,
    segments,
    with_segments,
    young,
)
from tests.services.pipeline.test_crashes import crash_at
from tests.services.pipeline.test_restore import lose_node, restored
from tests.support.rig import Crash, event


@pytest.fixture(params=["sqlite", "postgresql"])
def database(request):
    return {} if request.param == "sqlite" else {"database_url": request.getfixturevalue("postgres_url")}


def after_the_plan(log, change):
    """The first manifest is read between the plan and its first decision."""

    async def action(call):
        answer = await call.proceed()
        await change()
        return answer

    log.hook(action, times=1, service="expirer", method="get", containing="manifest.json")


async def test_an_expiry_is_scheduled_answers_410_is_audited_and_leaves_its_workflow_listed(rig, tmp_path):
    log = await governed(rig, tmp_path)
    await archive(log, ended(log, "a", workflow="w"), young(log, 3))
    others = {path: data for path, data in segments(log).items() if path not in segments_of(log, "a")}
    await (await log.service("expirer")).worker.chores[0].run_pass()
    assert await expired(log) == set()
    assert (await scheduled_pass(log)).failed == 0
    for response in (await log.get("a"), await log.get("a", "")):
        assert (response.status_code, response.json()["error"]) == (410, "expired")
    await log.settle(*SERVICES)
    assert (await log.api.get("/api/archive/executions/a")).status_code == 410
    assert (segments(log), references_of(log, "a")) == (others, [])
    assert await log.metric("expirer", "removed_total", cause="expired") == 1
    assert await log.metric("expirer", "removals_pending") == 0
    listed = (await log.api.get("/api/workflows")).json()["workflows"]
    assert listed[1] == {
        "workflow": "w",
        "executions": 0,
        "running": 0,
        "archived": 0,
        "expired": 1,
        "erased": 0,
    }

    (entry,) = await audit(log, target="a")
    assert (entry["action"], entry["rule"], entry["by"]) == ("expiry", "old", "expirer")
    assert entry["policy_digest"] == hashlib.sha256(OLD_GO.encode()).hexdigest()
    today = format_time(log.clock.now())[:10]
    assert await audit(log, first=entry["decided_at"][:10], last=today) == [entry]
    assert await audit(log, target="young0") == await audit(log, last="2020-01-01") == []
    assert await audit(log, first="2999-01-01") == []

    log.advance(30 * 24 - 1)
    await log.settle("expirer")
    assert (await log.get("a")).status_code == 410
    log.advance(2)
    await log.settle("expirer")
    assert (await log.get("a")).status_code == 404
    assert not manifest_path(log, "a").exists()
    assert [each["action"] for each in await audit(log, target="a")] == ["expiry", "tombstone_dropped"]
    assert (await log.api.get("/api/workflows")).json()["workflows"] == listed


async def test_the_first_rule_governs_minimums_win_and_references_are_kept(rig, tmp_path, database):
    policy = """
    rules:
      - {name: failed, match: {workflow: "billing/*", status: [failed]}, keep_at_least: {days: 2555}}
      - {name: versions, match: {kind: version}, expire_when: {beyond_newest: 1}}
      - {name: runs, match: {kind: execution}, keep_at_least: {newest: 1}, expire_when: {older_than_days: 30}}
    """
    log = await governed(rig, tmp_path, policy, **database)
    await archive(
        log,
        ended(log, "failed", 50, "failed", workflow="billing/eu"),
        ended(log, "newest", 60, workflow="billing/eu"),
        ended(log, "older", 70, workflow="billing/eu"),
        *(ended(log, f"v{n}", 9 - n, kind="version", workflow="x") for n in range(3)),
        ended(log, "only", kind="version", workflow="y"),
        ended(log, "unmatched", kind="other"),
        ended(log, "latest", 40),
        [event("running", parent_id="parent")],
        ended(log, "parent", refs=["ring"]),
        ended(log, "ring", refs=["parent"]),
        ended(log, "loose1", refs=["loose2"]),
        ended(log, "loose2", parent_id="loose1"),
    )
    going, before = {"older", "v0", "v1", "loose1", "loose2"}, with_segments(log)
    plan = await log.command("expirer", "policy-plan")
    assert [(rule["name"], rule["expire"], rule["stay"]) for rule in plan["rules"]] == [
        ("failed", 0, {"not_due": 1}),
        ("versions", 2, {"not_due": 2}),
        ("runs", 3, {"minimum": 2, "referenced": 2, "running": 1}),
        (None, 0, {"no_rule": 1}),
    ]
    assert plan["expire_bytes"] == sum(path.stat().st_size for e in going for path in segments_of(log, e))
    await confirm(log)
    await log.settle("expirer")
    assert with_segments(log) == before - going
    assert await overdue(log, "referenced") == 2


async def test_a_rule_has_its_own_window_and_its_pattern_means_the_same_in_sql(rig, tmp_path, database):
    policy = """
    rules:
      - {match: {workflow: "a%", status: failed}}
      - {match: {workflow: ["a%", "b_", "[c]", "d!?/*"]}, hot_hours: 1}
      - {match: {kind: slow}, hot_hours: 100}
    """
    log = await governed(rig, tmp_path, policy, **database)
    short, usual = ["a%", "b_", "[c]", "d!é/x/y"], ["ax", "A%", "bx", "c", "d!/x"]
    await archive(
        log,
        *(ended(log, f"short{n}", 0.1, workflow=name) for n, name in enumerate(short)),
        *(ended(log, f"usual{n}", 0.1, workflow=name) for n, name in enumerate(usual)),
        ended(log, "usual5", 0.1, "failed", workflow="a%"),
        ended(log, "long", 1, kind="slow"),
    )
    assert with_segments(log) == {f"short{n}" for n in range(4)}
    log.advance(48)
    await log.settle()
    assert len(with_segments(log)) == 10
    assert (await log.get("long")).json()["source"] == "hot"
    log.advance(29)
    await log.settle()
    assert (len(with_segments(log)), log.parts) == (11, [])


@pytest.mark.parametrize("sealed", [False, True])
async def test_new_events_a_new_hold_or_a_new_referrer_since_the_plan_cancel_an_expiry(rig, tmp_path, sealed):
    log = await governed(rig, tmp_path)
    await archive(
        log,
        *(ended(log, name) for name in ("held", "parent", "target", "behind", "goes")),
        ended(log, "grown", refs=["behind"]),
        ended(log, "pattern", workflow="w/1"),
    )
    before = with_segments(log)

    async def change():
        await hold(log, "held")
        await hold(log, "w/*", on="workflow")
        news = [event("grown", "late"), event("new", parent_id="parent", refs=["target"])]
        await (log.seal if sealed else log.append)(news)

    after_the_plan(log, change)
    assert (await confirm(log))["expired"] == 1
    await log.settle("expirer")
    assert with_segments(log) == before - {"goes"}
    assert len(await log.history("grown")) == 2


@pytest.mark.parametrize("how", ["erased", "another outcome"])
async def test_the_newest_are_counted_again_when_one_leaves_its_series_after_the_plan(rig, tmp_path, how):
    policy = "rules: [{match: {status: completed}, expire_when: {beyond_newest: 1}}]"
    log = await governed(rig, tmp_path, policy)
    await archive(log, *(ended(log, f"e{n}", 10 + n) for n in range(3)))

    async def change():
        if how == "erased":
            await log.command("expirer", "erase", execution_id="e0", reason="asked", by="ann")
        else:
            await log.seal(ended(log, "e0", 0, "failed"))

    after_the_plan(log, change)
    await confirm(log)
    assert await expired(log) == {"e2"}


async def test_a_policy_that_is_edited_or_broken_removes_nothing_more(rig, tmp_path):
    log = await governed(rig, tmp_path)
    await archive(log, ended(log, "a"), young(log, 3))

    async def change():
        log.settings.policy_file.write_text("rules: []")

    after_the_plan(log, change)
    with pytest.raises(EbbtideError, match="changed during the pass"):
        await scheduled_pass(log)
    log.settings.policy_file.write_text(OLD_GO[:-1])
    with pytest.raises(UsageError, match="line 1"):
        await scheduled_pass(log)
    assert await expired(log) == set()


async def test_refs_beyond_those_that_a_summary_holds_are_kept_too(rig, tmp_path):
    log = await governed(rig, tmp_path)
    many = [event("hub", refs=[f"r{n}" for n in range(k, k + 50)]) for k in range(0, MAX_SUMMARY_REFS, 50)]
    await archive(log, ended(log, "a"), ended(log, "b"), many, ended(log, "hub", 3, refs=["a"]))
    await confirm(log)
    assert await expired(log) == {"b"}
    log.advance(30 * 24)
    await confirm(log)
    assert await expired(log) == {"a", "b", "hub"}


async def test_a_large_decision_is_split_and_a_cycle_too_large_for_one_is_counted(rig, tmp_path, monkeypatch):
    log = await governed(rig, tmp_path)
    ring = [ended(log, f"ring{n}", refs=[f"ring{(n + 1) % 4}"]) for n in range(4)]
    await archive(log, *ring, *(ended(log, f"e{n}", refs=["ring0"]) for n in range(5)))
    monkeypatch.setattr(Limits, "fact_bytes", 1000)
    await confirm(log)
    assert await expired(log) == {f"e{n}" for n in range(5)}
    assert await overdue(log, "cycle_too_large") == 4


async def test_a_manifest_that_cannot_be_read_keeps_only_its_own_execution(rig, tmp_path):
    log = await governed(rig, tmp_path)
    await archive(log, *(ended(log, name) for name in ("denied", "corrupt", "lost", "goes")))
    log.fail(StoreError("denied"), service="expirer", containing="=denied/")
    manifest_path(log, "corrupt").write_text("{")
    manifest_path(log, "lost").unlink()
    await confirm(log)
    await log.settle("expirer")
    assert with_segments(log) == {"denied", "corrupt", "lost"}
    assert await overdue(log, "not_archived") == 3


@pytest.mark.parametrize("when", ["before the archive is cleared", "after", "after the tombstone"])
async def test_later_events_begin_a_new_history_that_is_archived_and_read(rig, tmp_path, when):
    log = await governed(rig, tmp_path)
    await archive(log, ended(log, "a", body="first"))
    await confirm(log)
    if when.startswith("after"):
        await log.settle(*SERVICES)
    if when == "after the tombstone":
        log.advance(31 * 24)
        await log.settle("expirer")
    again = [event("a", time="2021-01-01T00:00:00Z", outcome="failed", body="second")]
    await log.append(again)
    assert await log.history("a") == again
    await log.seal()
    await log.settle()
    await log.run("expirer")
    # An archiver that came before the tombstone waits for it, and tries again.
    for hours in (1, 31 * 24):
        log.advance(hours)
        await log.settle(*SERVICES)
        assert await log.history("a", source="archive") == archived_events(log, "a") == again
    assert (await log.get("a", "")).json()["status"] == "failed"
    assert (await confirm(log))["expired"] == 1
    await log.settle(*SERVICES)
    assert (segments(log), references_of(log, "a")) == ({}, [])


async def test_over_a_quarter_waits_for_an_operator_who_saw_this_plan(rig, tmp_path):
    log = await governed(rig, tmp_path)
    await archive(log, ended(log, "a"), young(log, 2))
    before = segments(log)
    assert (await scheduled_pass(log)).failed
    await log.settle("expirer")
    assert await overdue(log, "unconfirmed") == 1
    assert (await log.service("expirer")).worker.report()["last_pass"]["overdue"]["unconfirmed"] == 1
    digest = (await log.command("expirer", "policy-plan"))["digest"]
    for stale in ({"digest": "other", "at_most": 1}, {"digest": digest, "at_most": 0}):
        with pytest.raises(EbbtideError, match="has changed"):
            await log.command("expirer", "policy-confirm", by="ann", **stale)
    assert (segments(log), await expired(log)) == (before, set())
    await confirm(log)
    assert [entry["by"] for entry in await audit(log)] == ["ann"]
    assert await overdue(log, "unconfirmed") == 0


async def test_nothing_is_deleted_while_the_lifecycle_stream_refuses_writes(rig, tmp_path):
    log = await governed(rig, tmp_path)
    await archive(log, ended(log, "a"), young(log, 3))
    before = contents(log.files("archive/*=*/*"))
    log.fail(StreamFull("full"), service="expirer", place="lifecycle", method="append")
    with pytest.raises(StreamFull):
        await scheduled_pass(log)
    await log.settle("expirer")
    assert contents(log.files("archive/*=*/*") + log.files("archive/audit/*/*")) == before
    assert len(await log.history("a")) == 1
    log.hooks.clear()
    await (await log.service("expirer")).worker.chores[0].run_pass()
    assert await expired(log) == {"a"}


async def test_a_crash_at_any_step_of_an_expiry_resumes(rig, tmp_path):
    log = await governed(rig, tmp_path, expire_schedule="0 * * * *")
    await archive(log, *(ended(log, f"e{n}", kind=f"e{n}") for n in range(30)))
    for step in count():
        name, crashed = f"e{step}", False
        log.settings.policy_file.write_text(OLD_GO.replace("name: old", f"match: {{kind: {name}}}"))
        others = {path: data for path, data in segments(log).items() if path not in segments_of(log, name)}
        crash_at(log, "expirer", step)
        try:
            await scheduled_pass(log, hours=1)
            await log.run("expirer")
        except Crash:
            crashed = True
        log.hooks.clear()
        await log.restart("expirer")
        await log.project()
        status = (await log.get(name)).status_code
        assert status == 410 or (status == 200 and segments_of(log, name)), step
        if status == 200:
            await scheduled_pass(log, hours=1)
        await log.run("expirer")
        assert (segments(log), references_of(log, name)) == (others, []), step
        assert [entry["action"] for entry in await audit(log, target=name)] == ["expiry"], step
        assert (await log.status())["expiry"]["pending_removals"] == 0, step
        if not crashed:
            break
    assert 12 <= step < 30
    assert await expired(log) == {f"e{n}" for n in range(step + 1)}


@pytest.mark.parametrize("cleared", [False, True])
async def test_expiries_and_holds_survive_a_restore(rig, tmp_path, cleared):
    away = {
        "replica_urls": f"file://{tmp_path}/replica?domain=b",
        "archive_url": f"file://{tmp_path}/archive?domain=c",
    }
    log = await governed(rig, tmp_path, compact_enabled=False, **away)
    await archive(log, ended(log, "a", workflow="w"), ended(log, "held"), [event("open")])
    await hold(log, "held")
    await confirm(log)
    if cleared:
        await log.settle(*SERVICES)
    await lose_node(log)
    await restored(log)
    assert (await log.get("a")).status_code == 410
    assert (await confirm(log))["expired"] == 0
    await log.settle(*SERVICES)
    assert [path.parent.name for path in tmp_path.glob("archive/*/events-*")] == ["execution_id=held"]
    assert (await log.history("open"), len(await log.history("held"))) == ([event("open")], 1)
    assert (await log.status())["expiry"]["pending_removals"] == 0
    assert (await log.api.get("/api/workflows")).json()["workflows"][1]["expired"] == 1


async def test_refs_beyond_a_summary_are_read_from_the_replica_that_their_part_was_evicted_to(rig, tmp_path):
    log = await governed(
        rig, tmp_path, replica_urls=f"file://{tmp_path}/replica?domain=far", hot_target_bytes=1
    )
    await archive(log, ended(log, "a"), ended(log, "b"))
    refs = [*map(str, range(MAX_SUMMARY_REFS)), "b"]
    await log.seal([event("hub", refs=refs[at : at + 1000]) for at in range(0, len(refs), 1000)])
    for _ in range(2):
        log.advance(1)
        await log.settle()
    assert log.parts == []
    await confirm(log)
    assert await expired(log) == {"a"}
