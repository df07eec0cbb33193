"""An id is used again, or a time is wrong: what arrived today is kept as long as the policy promises."""

from contextlib import closing

import pytest
from sqlalchemy import update

from ebbtide.domain.times import DAY, HOUR, parse_time
from ebbtide.stores.base import StoreError
from ebbtide.views.database import Views
from ebbtide.views.tables import executions
from tests.compatibility.baselines import RELEASES, copy_files, opened
from tests.services.pipeline.damage import found
from tests.services.pipeline.governed import SERVICES, archive, confirm, ended, expired, governed
from tests.services.pipeline.test_restore import lose_node, restored
from tests.services.pipeline.test_snapshots import trim
from tests.support.rig import event

POLICY = "rules: [{keep_at_least: {days: 90}, expire_when: {older_than_days: 30}}]"
AT_ONCE = 1e-9
EPOCH, YEAR_1, WRONG = "1970-01-01T00:00:00Z", "0001-01-01T00:00:00Z", "2000-01-01T00:00:00Z"


def step(log, execution_id, days_ago, **fields):
    return ended(log, execution_id, days_ago, outcome=None, **fields)


async def make_mistakes(log):
    """Return the ids that had an event today. `whole` and `retried` are old histories, imported."""
    again = ("rerun", "rerun-1970", "rerun-wrong", "backdated")
    await archive(
        log,
        *(ended(log, name, 400) for name in again),
        step(log, "whole", 401),
        step(log, "started", 400),
        ended(log, "retried", 401, "failed"),
    )
    today = {
        "rerun": [event("rerun")],
        "rerun-1970": [event("rerun-1970", time=EPOCH), event("rerun-1970", time=EPOCH, outcome="completed")],
        "rerun-wrong": [event("rerun-wrong", time=WRONG, outcome="completed")],
        "backdated": step(log, "backdated", 399),
        "started": [event("started", time=WRONG, outcome="completed")],
        "1970": [event("1970", time=EPOCH, outcome="completed")],
        "year-1": [event("year-1"), event("year-1", time=YEAR_1, outcome="completed")],
        "wrong": [event("wrong"), event("wrong", time=WRONG, outcome="completed")],
        "one-batch": [*ended(log, "one-batch", 400), event("one-batch")],
    }
    await archive(log, *today.values(), ended(log, "whole", 400), ended(log, "retried", 400))
    return set(today)


async def planned(log):
    return (await log.command("expirer", "policy-plan"))["expire"]


async def rebuild(log):
    await log.command("projector", "rebuild-views")


async def load_snapshot(log):
    await trim(log)
    await rebuild(log)


async def restore(log):
    await lose_node(log)
    await restored(log)


async def falsify_views(log):
    with closing(Views(log.settings.database_url, writable=True)) as views:
        views.run_now(lambda connection: connection.execute(update(executions).values(ages_from=0)))


@pytest.mark.parametrize("upset", [None, rebuild, load_snapshot, restore, falsify_views])
async def test_todays_events_stay_their_time_and_old_histories_go(rig, tmp_path, upset):
    away = {
        "replica_urls": f"file://{tmp_path}/replica?domain=b",
        "archive_url": f"file://{tmp_path}/archive?domain=c",
    }
    log = await governed(rig, tmp_path, POLICY, retention_hours=AT_ONCE, **away)
    today = await make_mistakes(log)
    before = {name: await log.history(name) for name in today}
    if upset:
        await upset(log)
    await confirm(log)
    await log.settle(*SERVICES)
    assert await expired(log) == {"whole", "retried"}
    assert {name: await log.history(name) for name in today} == before
    assert await planned(log) == 0
    assert await found(log) == []

    log.clock.offset = 0
    log.advance(89 * 24)
    assert (await confirm(log))["expired"] == 0
    log.advance(2 * 24)
    assert (await confirm(log))["expired"] == len(today)


async def test_a_plan_knows_of_a_rerun_and_of_an_unset_end_before_any_pass(rig, tmp_path):
    log = await governed(rig, tmp_path, POLICY, retention_hours=AT_ONCE)
    await archive(log, ended(log, "a", 400), [event("b", time=YEAR_1, outcome="failed")])
    await archive(log, [event("a")])
    (rule, _) = (await log.command("expirer", "policy-plan"))["rules"]
    assert (rule["expire"], rule["stay"]) == (0, {"not_due": 2})


async def test_importing_the_same_history_again_does_not_renew_it(rig, tmp_path):
    log = await governed(rig, tmp_path, POLICY)
    history = step(log, "a", 401, event_id="1") + ended(log, "a", 400, event_id="2")
    for _ in range(2):
        await archive(log, history)
    assert (await confirm(log))["expired"] == 1


async def test_what_a_rerun_refers_to_stays_with_it(rig, tmp_path):
    log = await governed(rig, tmp_path, POLICY)
    await archive(log, ended(log, "input", 400), ended(log, "a", 400), [event("a", refs=["input"])])
    assert (await confirm(log))["expired"] == 0


@pytest.mark.parametrize("batches", [1, 2])
async def test_a_late_event_keeps_its_execution_and_takes_no_newer_ones_place(rig, tmp_path, batches):
    log = await governed(rig, tmp_path, "rules: [{expire_when: {beyond_newest: 1}}]", retention_hours=AT_ONCE)
    old = [each for n in range(3) for each in ended(log, f"v{n}", 30 - n)]
    for batch in [[*old, event("v0")]] if batches == 1 else [old, [event("v0")]]:
        await archive(log, batch)
    await confirm(log)
    assert await expired(log) == {"v1"}
    await archive(log, [event("v3", time=EPOCH, outcome="completed")])
    await confirm(log)
    assert await expired(log) == {"v0", "v1", "v2"}


async def test_segments_that_cannot_be_read_age_from_their_archiving(rig, tmp_path):
    log = await governed(rig, tmp_path, POLICY)
    await archive(log, ended(log, "a", 400))
    log.fail(StoreError("in cold storage"), service="expirer", method="get", containing="/events-")
    assert (await confirm(log))["expired"] == 0
    log.advance(91 * 24)
    assert (await confirm(log))["expired"] == 1


@pytest.mark.parametrize("upset", [None, rebuild, restore])
async def test_an_event_that_follows_an_expiry_expires_by_the_same_rule(rig, tmp_path, upset):
    policy = "rules: [{match: {workflow: w, kind: job, status: failed}, expire_when: {older_than_days: 10}}]"
    away = {
        "replica_urls": f"file://{tmp_path}/replica?domain=b",
        "archive_url": f"file://{tmp_path}/archive?domain=c",
    }
    log = await governed(rig, tmp_path, policy, **away)
    await archive(log, *(ended(log, name, 400, "failed", workflow="w", kind="job") for name in "ab"))
    await confirm(log)
    await log.settle(*SERVICES)
    await archive(
        log, [event("a", "late"), event("b", "late"), event("never-ended", workflow="w", kind="job")]
    )
    if upset:
        await upset(log)

    log.advance(9 * 24)
    await confirm(log)
    assert await log.history("a") == [event("a", "late")]
    log.advance(2 * 24)
    await log.append([event("b", "still running")])
    await confirm(log)
    assert await log.history("b") == [event("b", "late"), event("b", "still running")]
    await log.seal()
    await log.settle(*SERVICES)
    assert (await confirm(log))["expired"] == 1
    assert (await log.get("a")).status_code == 410
    assert (await log.get("never-ended", "")).json()["status"] == "running"


async def test_the_first_releases_data_ages_from_its_latest_events(tmp_path):
    """Its histories are dated 2020, and `mixed` got events after it was archived."""
    copy_files(RELEASES / "format-1-v0.1.0/data", tmp_path)
    (tmp_path / "policy.yaml").write_text(POLICY)
    async with opened(tmp_path, policy_file=tmp_path / "policy.yaml") as log:
        await log.project()
        records = (await log.get("mixed")).json()["records"]
        log.advance((parse_time(records[-1]["received_at"]) + 89 * DAY - log.clock.now()) / HOUR)
        await confirm(log)
        assert "bulky-1" in await expired(log)
        assert (await log.get("mixed")).json()["records"] == records
        log.advance(2 * 24)
        await confirm(log)
        assert "mixed" in await expired(log)
