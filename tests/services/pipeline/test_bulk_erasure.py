"""Erasing many executions as one request."""

import hashlib
import hmac
from collections import Counter
from itertools import chain

import pytest

from ebbtide.admin import erasing
from ebbtide.bus.cleansing import REQUESTS
from ebbtide.domain.errors import EbbtideError, UsageError
from ebbtide_expirer import eraser, erasure_plans, remover
from ebbtide_expirer.places import base as places
from ebbtide_expirer.places import facts as facts_place
from tests.services.packs.packed import AT_ONCE, stored_text
from tests.services.pipeline.governed import audit, ended, governed
from tests.services.pipeline.traces import (
    WORKERS,
    assert_gone,
    commands_of,
    erase,
    erase_all,
    finish,
    hold,
    holders,
    marked,
    plan_erasure,
)
from tests.support.rig import Crash, execution

GOES, STAYS = {"customer": "bolt-and-sons"}, {"customer": "acme"}
LABEL = "customer:bolt-and-sons"
MINIMUMS = """
rules:
  - {name: books, match: {workflow: books}, keep_at_least: {days: 30, forbid_erasure: true}}
  - {name: failures, match: {workflow: jobs, status: failed}, keep_at_least: {days: 9, forbid_erasure: true}}
  - {name: latest, match: {workflow: builds}, keep_at_least: {newest: 1}}
  - {name: rest, keep_at_least: {days: 7}}
"""


@pytest.fixture
def small_steps(monkeypatch):
    """So that a dozen executions take as many pages, pieces and commits as many thousands do."""
    monkeypatch.setattr(eraser, "_BATCH", 4)
    monkeypatch.setattr(remover, "_BATCH", 6)
    monkeypatch.setattr(erasure_plans, "_IDS_IN_A_PAGE", 5)
    monkeypatch.setattr(erasing, "_PIECE_BYTES", 40)


def ids_of(verdicts):
    return sorted(each.execution_id for each in verdicts)


async def listed(log):
    await log.seal()
    page = (await log.api.get("/api/executions")).json()
    return sorted(each["execution_id"] for each in page["executions"])


async def lines(log, action):
    return [line for line in await audit(log) if line["action"] == action]


@pytest.mark.parametrize("layout", ["packed", pytest.param("per-execution", marks=pytest.mark.slow)])
async def test_each_pack_part_and_copy_is_rewritten_once_whatever_runs_between(
    rig, tmp_path, small_steps, layout
):
    settings = {"archive_layout": layout, "archive_interval_secs": AT_ONCE, "compact_enabled": False}
    replica = f"file://{tmp_path}/node/replica?domain=other"
    log = await rig(tmp_path / "node", expire_enabled=True, replica_urls=replica, **settings)
    archived = [marked(f"e{n}-old", labels=GOES) for n in range(6)]
    running = [marked(f"e{n}-open", outcome=None, labels=GOES) for n in range(6)]
    stay = {"done": execution("done", labels=STAYS), "open": execution("open", outcome=None, labels=STAYS)}
    await log.seal([each for events, _ in archived for each in events] + stay["done"])
    await log.settle()
    await log.seal([each for events, _ in running for each in events] + stay["open"])
    await log.settle()

    async def others_first(call):
        await log.project()
        await (await log.service("expirer")).worker._keep_packs()
        for name in ("pruner", "replicator"):
            await log.run(name)
        return await call.proceed()

    for fact in ("DecisionStored", "RemovalsChecked"):
        log.hook(others_first, service="expirer", method="append", containing=fact)
    assert (await erase_all(log, label=LABEL)).erased == 12
    await log.run("expirer")
    log.hooks.clear()
    await finish(log)

    assert len(await log.facts("PartsCompacted")) == 1
    # The copy of the pruned part, and that of the part which was compacted.
    assert set(Counter(fact["part"] for fact in await log.facts("CopyRewritten")).values()) == {1}
    assert len(await log.facts("CopyRewritten")) <= 2
    assert await log.metric("expirer", "packs_rewritten_total", cause="removal") == (layout == "packed")
    for _, marker in archived + running:
        assert holders(marker, log.folder) == []
        assert layout != "packed" or marker not in stored_text(log)
    assert {name: await log.history(name) for name in await listed(log)} == stay


async def work_to_erase(rig, count, layout):
    """Count the calls to the stores and streams, by kind, and the cleansings of the views."""
    log = await rig(expire_enabled=True, archive_layout=layout, archive_interval_secs=AT_ONCE)
    names = [hashlib.sha256(b"%d" % number).hexdigest()[:8] for number in range(count)]
    for outcome, some in ("completed", names[::2]), (None, names[1::2]):
        for start in range(0, len(some), 8):
            sent = (execution(name, 1, outcome, labels=GOES) for name in some[start : start + 8])
            await log.seal([*chain(*sent), *execution(f"kept-{outcome}-{start}", 1, outcome, labels=STAYS)])
            await log.run("archiver")
    await log.restart("pruner", compact_enabled=False)
    await log.settle()
    await hold(log, "customer:acme", on="label")
    log.calls.clear()
    await erase_all(log, label=LABEL)
    await finish(log)
    calls = [call for call in log.calls if call.service == "expirer"]
    return Counter(
        entries=sum(call.method == "get" and call.key.startswith("audit/") for call in calls),
        indexes=sum(call.key.startswith(("parts/", "packs/")) for call in calls),
        redactions=sum(call.method == "erase" for call in calls),
        everything=len(calls),
        cleansings=sum(f".commits.{REQUESTS}." in call.key and call.method == "append" for call in calls),
    )


@pytest.mark.parametrize("layout", ["packed", pytest.param("per-execution", marks=pytest.mark.slow)])
async def test_four_times_the_executions_take_no_more_than_four_times_the_work(rig, monkeypatch, layout):
    monkeypatch.setattr(places, "_STRETCH", 4)
    monkeypatch.setattr(facts_place, "_REDACTED_AT_ONCE", 4)
    small, large = [await work_to_erase(rig, count, layout) for count in (16, 64)]
    assert {kind: (small[kind], count) for kind, count in large.items() if count > 4 * small[kind]} == {}
    assert large["cleansings"] == small["cleansings"] <= 2
    # One for each archived execution, and one for each seal.
    assert large["redactions"] == 64 // 2 + 64 // 8


async def test_it_takes_the_unsealed_and_descendants_and_skips_the_held(rig, small_steps):
    log = await rig(expire_enabled=True)
    await log.seal(execution("run", labels=GOES) + execution("kept", labels=GOES) + execution("other"))
    await log.run("archiver")
    await hold(log, "kept")
    await log.append(
        execution("new", labels=GOES)
        + execution("task", parent_id="run", refs=["other"])
        + execution("step", parent_id="task")
        + execution("cites", refs=["run"])
    )
    assert ids_of((await plan_erasure(log, label=LABEL)).erase) == ["new", "run"]
    assert ids_of((await plan_erasure(log, label=LABEL, id_prefix="r")).erase) == ["run"]
    assert await lines(log, "erasure_requested") == []

    outcome = await erase_all(log, label=LABEL, descendants=True)

    assert (outcome.erased, ids_of(outcome.skipped)) == (4, ["kept"])
    assert await listed(log) == ["cites", "kept", "other"]
    for name in ("run", "step"):
        await assert_gone(log, name)
    (skipped,) = await lines(log, "erasure_skipped")
    assert (skipped["obstacle"], "a suit" in skipped["detail"]) == ("held", True)
    pointers = {line["execution_id"]: line.get("pointed_to_by") for line in await lines(log, "erasure")}
    assert pointers["run"] == ["cites", "task"]


async def test_the_expirer_finishes_what_was_confirmed_after_a_crash_and_heeds_a_new_hold(rig, small_steps):
    log, names = await rig(expire_enabled=True), [f"e{n}" for n in range(10)]
    await log.seal([each for name in names for each in execution(name, labels=GOES)])
    plan = await plan_erasure(log, label=LABEL)
    await log.seal(execution("e10-unplanned", labels=GOES))
    request_id, _ = await erasing.submit(commands_of(log), plan, "asked to", "ada")
    log.fail(Crash(), after=True, times=1, method="append", containing="ExecutionErased")
    with pytest.raises(Crash):
        await erasing.follow(commands_of(log), plan, request_id)
    await log.restart("expirer")
    await hold(log, "e9")
    assert len(await listed(log)) == 7

    await finish(log)

    assert await listed(log) == ["e10-unplanned", "e9"]
    assert [line["execution_id"] for line in await lines(log, "erasure")] == names[:9]
    assert {fact["execution_id"] for fact in await log.facts("ExecutionErased")} == set(names[:9])
    assert ids_of((await erasing.follow(commands_of(log), plan, request_id)).skipped) == ["e9"]
    (completed,) = await lines(log, "erasure_completed")
    assert (completed["request_id"], completed["erased"]) == (request_id, 9)
    assert {"tail", "parts", "quarantine", "archive", "packs", "tables"} <= completed["places"].keys()
    assert max(completed["places"].values()) <= completed["completed_at"]


async def test_a_request_whose_sender_dies_before_its_last_piece_erases_nothing(rig, small_steps):
    log, names = await rig(expire_enabled=True), [f"execution-{n}" for n in range(6)]
    await log.seal([each for name in names for each in execution(name)])

    async def dying(service, name, request):
        if request.get("request_id"):
            raise Crash
        return await log.command(service, name, **request)

    with pytest.raises(Crash):
        await erasing.submit(dying, await plan_erasure(log, names), "asked to", "ada")
    await log.settle(*WORKERS)
    assert (await listed(log), await lines(log, "erasure_completed")) == (names, [])
    assert (await erase_all(log, names)).erased == 6


async def test_ids_that_are_unknown_stay_out_of_the_trail_and_erased_ones_are_only_counted(rig):
    log = await rig(expire_enabled=True)
    await log.seal(execution("a") + execution("b"))
    await log.append(execution("unsealed"))
    await erase(log, "a")
    ids = ["a", "b", "b", "ann@example.com", "unsealed"]
    assert (await plan_erasure(log, ids)).already_erased == 1
    outcome = await erase_all(log, ids)
    assert (outcome.erased, ids_of(outcome.skipped), await listed(log)) == (2, ["ann@example.com"], [])
    assert holders("ann@example.com", log.folder) == []


@pytest.mark.parametrize(
    ("choice", "why"),
    [
        (erasing.Choice(), "either ids or filters"),
        (erasing.Choice(["a"], [("kind", "x")]), "not both"),
        (erasing.Choice(filters=[("label", "")]), "`label` is empty$"),
        (erasing.Choice(filters=[("kind", "x"), ("customer", "b")]), "no parameter 'customer'$"),
        (erasing.Choice(filters=[("workflow", "a"), ("workflow", "b")]), "more than once$"),
        (erasing.Choice(["a", "b", "c"]), "at most 2 executions"),
    ],
)
async def test_a_choice_that_could_take_too_much_is_refused_before_anything_is_asked(choice, why):
    with pytest.raises(UsageError, match=why):
        await erasing.make_plan(None, choice, most=2)


async def test_a_minimum_is_overridden_aloud_unless_its_rule_forbids_that(rig, tmp_path):
    log = await governed(rig, tmp_path, MINIMUMS)
    await log.seal(
        ended(log, "book", 29, workflow="books")
        + ended(log, "old-book", 31, workflow="books")
        + ended(log, "build1", 20, workflow="builds")
        + ended(log, "build2", 10, workflow="builds")
        + ended(log, "job", 6, workflow="jobs")
        + ended(log, "old-job", 8, workflow="jobs")
        + execution("may-fail", outcome=None, workflow="jobs")
    )
    await log.append(ended(log, "unsealed", 1) + ended(log, "new-book", 1, workflow="books"))
    for name in ("book", "new-book", "may-fail"):
        with pytest.raises(EbbtideError, match=r"keep_at_least \(days: \d+\) of the rule .* forbids erasure"):
            await erase(log, name)
    week, latest = (
        "keep_at_least (days: 7) of the rule 'rest'",
        "keep_at_least (newest: 1) of the rule 'latest'",
    )
    assert (await erase(log, "unsealed"))["notes"] == [f"This overrides {week}."]
    assert (await plan_erasure(log, workflow_like="*")).overrides == {week: 1, latest: 1}

    outcome = await erase_all(log, workflow_like="*")

    assert ids_of(outcome.skipped) == await listed(log) == ["book", "may-fail", "new-book"]
    overrides = {line["execution_id"]: line.get("overrides") for line in await lines(log, "erasure")}
    free = dict.fromkeys(("old-book", "build1", "old-job"))
    assert overrides == {"unsealed": week, "job": week, "build2": latest} | free


@pytest.mark.parametrize("given", [False, True])
async def test_the_trail_keeps_a_keyed_digest_of_a_label_and_not_its_value(rig, tmp_path, given):
    (file := tmp_path / "key").write_text("0123456789abcdef\n")
    log = await rig(expire_enabled=True, audit_label_key_file=file if given else None)
    for name in ("a", "b"):
        await log.append(execution(name, labels=GOES, workflow="w"))
        await erase_all(log, label=LABEL, workflow="w")
        await log.restart("expirer")
    note = log.folder / "archive/notes/label-key.json"
    key = "0123456789abcdef" if given else note.read_text().split('"')[3]
    digest = hmac.new(key.encode(), LABEL.encode(), "sha256").hexdigest()
    recorded = [line["filters"] for line in await lines(log, "erasure_requested")]
    assert recorded == [[f"label=customer:hmac-sha256:{digest}", "workflow=w"]] * 2
    assert (holders(GOES["customer"], log.folder / "archive"), note.exists()) == ([], not given)


async def test_each_completion_is_an_audit_entry_and_no_rebuild_repeats_it(rig):
    log = await rig(expire_enabled=True)
    await log.seal(execution("x"))
    await erase(log, "x")
    assert await lines(log, "erasure_completed") == []
    await finish(log)
    await log.command("projector", "rebuild-views")
    await finish(log)
    assert [line["action"] for line in await audit(log, target="x")] == ["erasure", "erasure_completed"]
    await log.seal(execution("x"))
    await finish(log)
    first, second = await lines(log, "erasure_completed")
    assert (first["request_id"], first["completed_at"] < second["completed_at"]) == (
        second["request_id"],
        True,
    )
