"""A log with a retention policy."""

from ebbtide.domain.times import DAY, format_time
from tests.services.pipeline.bucket import contents
from tests.support.rig import event

OLD_GO = "rules: [{name: old, expire_when: {older_than_days: 30}}]"
SERVICES = ("expirer", "replicator", "archiver", "pruner")


def ended(log, execution_id, days_ago=100, outcome="completed", **fields):
    time = format_time(log.clock.now() - int(days_ago * DAY))
    return [event(execution_id, time=time, outcome=outcome, **fields)]


def young(log, count):
    """Executions that stay, so that a pass is within a quarter of the archive."""
    return [each for n in range(count) for each in ended(log, f"young{n}", 3)]


async def governed(rig, tmp_path, policy=OLD_GO, **settings):
    (tmp_path / "policy.yaml").write_text(policy)
    return await rig(**{"expire_enabled": True, "policy_file": tmp_path / "policy.yaml"} | settings)


async def archive(log, *histories):
    await log.seal([each for events in histories for each in events])
    await log.settle()


async def scheduled_pass(log, hours=24):
    worker = (await log.service("expirer")).worker
    log.advance(hours)
    outcome = await worker.chores[0].run_pass()
    await log.project()
    return outcome


async def confirm(log):
    plan = await log.command("expirer", "policy-plan")
    return await log.command(
        "expirer", "policy-confirm", digest=plan["digest"], at_most=plan["expire"], by="ann"
    )


async def hold(log, target, on="execution", action="place"):
    return await log.command("expirer", f"hold-{action}", on=on, target=target, reason="case 7", by="ann")


async def audit(log, **request):
    return (await log.command("expirer", "audit", **request))["entries"]


async def expired(log):
    return {fact["execution_id"] for fact in await log.facts("ExecutionExpired")}


async def overdue(log, reason):
    return await log.metric("expirer", "overdue_executions", reason=reason)


def segments(log):
    return contents(log.files("archive/execution_id=*/events-*"))


def with_segments(log):
    return {path.parent.name.removeprefix("execution_id=") for path in segments(log)}
