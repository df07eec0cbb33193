"""The services' clock steps two years ahead, and NATS's and the stores' do not."""

import pytest

from ebbtide.domain.times import DAY, format_time, parse_time
from ebbtide.stores.base import StoreError
from tests.services.pipeline.governed import archive, ended, expired, hold
from tests.system.mistakes.backups import are_intact, attempt, files_in, node, work

TWO_YEARS = 2 * 365 * 24
POLICY = "rules: [{name: old, match: {workflow: w}, expire_when: {older_than_days: 30}}]"


@pytest.fixture
async def log(rig, tmp_path):
    """Too few would expire for a pass to need confirming."""
    log = await node(rig, tmp_path, policy=POLICY)
    await archive(log, ended(log, "recent", 3, workflow="w"), *(ended(log, f"other{n}") for n in range(4)))
    assert await work(log, "expirer", rounds=1) == {}
    return log


async def test_nothing_expires_until_the_time_has_really_passed(log, tmp_path):
    files = files_in(tmp_path, "archive/execution_id=*/*")
    log.step_clock(TWO_YEARS)

    refusals = await work(log)
    plan = await log.command("expirer", "policy-plan")
    confirmed = await attempt(
        log.command("expirer", "policy-confirm", digest=plan["digest"], at_most=5, by="ann")
    )

    assert are_intact(files)
    assert await expired(log) == set()
    assert "clock_skew" in refusals
    assert "clock_skew" in confirmed
    log.step_clock(-TWO_YEARS)
    log.advance(25)
    assert await work(log) == {}
    assert are_intact(files)
    log.advance(30 * 24)
    assert await work(log) == {}
    assert await expired(log) == {"recent"}


@pytest.mark.parametrize("decision", ["hold", "erasure"])
async def test_no_future_date_enters_the_audit_trail(log, tmp_path, decision):
    tomorrow = format_time(log.clock.now() + DAY)[:10]
    log.step_clock(TWO_YEARS)
    future = format_time(log.clock.now())[:7].encode()
    if decision == "hold":
        await attempt(hold(log, "recent"))
    else:
        await attempt(log.command("expirer", "erase", execution_id="other0", reason="asked", by="ann"))
    await work(log, "expirer")
    log.step_clock(-TWO_YEARS)
    await hold(log, "other1")

    entries = files_in(tmp_path, "*/audit/*/*")
    assert entries
    assert max(path.parent.name for path in entries) <= tomorrow
    assert not any(future in entry for entry in entries.values())


async def fail(call):
    raise StoreError("out of order")


async def test_a_failure_under_the_wrong_clock_is_retried_once_it_is_right(log):
    late = ended(log, "late")
    await log.seal(late)
    log.step_clock(TWO_YEARS)
    log.hook(fail, method="create", containing="execution_id=late/", times=1)
    await work(log, "archiver", rounds=1)
    assert len(await log.facts("ArchiveFailed")) == 1
    log.step_clock(-TWO_YEARS)
    await work(log, "archiver", "replicator", "pruner", rounds=2)
    assert await log.history("late", source="archive") == late


async def test_a_part_refused_under_the_wrong_clock_is_pruned_once_it_is_right(log):
    await log.seal(ended(log, "late"))
    await work(log, "archiver", rounds=1)
    log.step_clock(TWO_YEARS)
    log.hook(fail, method="get", containing="execution_id=late/manifest", times=1)
    await work(log, "pruner", rounds=1)
    assert await log.facts("PartRefused") and log.parts
    log.step_clock(-TWO_YEARS)
    await work(log, "replicator", "pruner")
    assert log.parts == []


async def test_the_schedule_follows_the_clock_back(log):
    log.step_clock(TWO_YEARS)
    await log.restart()
    await work(log, "expirer", rounds=1)
    log.step_clock(-TWO_YEARS)
    await work(log, "expirer", rounds=1)
    log.advance(31 * 24)
    assert await work(log) == {}
    assert await expired(log) == {"recent"}


@pytest.mark.parametrize("hours", [TWO_YEARS, -TWO_YEARS])
async def test_a_removal_is_completed_at_the_true_time(log, hours):
    true_time = log.clock.now()
    await log.command("expirer", "erase", execution_id="other0", reason="asked", by="ann")
    log.step_clock(hours)
    await work(log, rounds=4)
    (completed,) = await log.facts("ErasureCompleted")
    assert abs(parse_time(completed["completed_at"]) - true_time) < DAY
