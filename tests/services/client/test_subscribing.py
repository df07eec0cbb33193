import asyncio
from dataclasses import replace

import pytest

import ebbtide
from ebbtide import facts
from ebbtide.bus.provision import provision
from tests.services.pipeline.damage import keep_snapshots
from tests.support.rig import execution
from tests.support.unlocked import start_afresh


async def seal(log, names):
    for name in names:
        await log.seal(execution(name))


async def trim(log):
    log.advance(log.settings.lifecycle_keep_hours + 1)
    await keep_snapshots(log)
    state = await log.bus.lifecycle.stream.state()
    assert state.messages < state.last


def named(fact):
    return fact.data.part.executions[0].execution_id


async def sealed(client, **options):
    subscription = await client.subscribe(facts.PartSealed, follow=False, **options)
    return "".join([named(fact) async for fact in subscription])


async def test_each_published_fact_arrives_typed_and_without_its_commit(rig, connect):
    log = await rig()
    await seal(log, "a")
    await log.settle()
    found = [type(fact.data) async for fact in await connect(log).subscribe(follow=False)]
    assert (
        found.index(facts.PartSealed) < found.index(facts.ExecutionArchived) < found.index(facts.PartPruned)
    )
    assert found.count(facts.PartPruned) == 1
    assert facts.Commit not in found


async def test_a_name_resumes_with_the_fact_that_was_being_handled(rig, connect):
    log = await rig()
    await seal(log, "abc")
    async for fact in await connect(log).subscribe(facts.PartSealed, name="billing"):
        if named(fact) == "b":
            break
    client = connect(log)
    assert await sealed(client, name="billing", start="new") == "bc"
    assert await sealed(client, name="billing") == ""
    assert await sealed(client, name="other") == "abc"
    assert await sealed(client, start=fact.position) == "c"


async def test_new_means_since_the_call_and_closing_ends_the_wait(rig, connect):
    log = await rig()
    await seal(log, "a")
    client = connect(log)
    subscription = await client.subscribe(facts.PartSealed, start="new")
    await seal(log, "b")
    assert named(await anext(subscription)) == "b"
    waiting = asyncio.ensure_future(anext(subscription, None))
    await client.close()
    assert await waiting is None


async def test_facts_trimmed_behind_an_older_one_that_stays_are_an_error(rig, connect):
    log = await rig()
    client = connect(log)
    await log.bus.lifecycle.publish(facts.SealRequested(), 0)
    await seal(log, "a")
    assert await sealed(client, name="slow") == "a"
    await seal(log, "bc")
    assert await sealed(client, name="quick") == "abc"
    await trim(log)
    assert (await log.bus.lifecycle.stream.state()).first == 1

    assert await sealed(client, name="quick") == ""
    for _ in range(2):
        with pytest.raises(ebbtide.FactsTrimmed):
            await sealed(client, name="slow")
    await client.unsubscribe("slow")
    assert await sealed(client, name="slow") == "c"


async def test_oldest_excuses_only_what_was_trimmed_before_it_began(rig, connect):
    log = await rig()
    await seal(log, "ab")
    await trim(log)
    subscription = await connect(log).subscribe(follow=False)
    await seal(log, "c")
    await trim(log)
    with pytest.raises(ebbtide.FactsTrimmed):
        [fact async for fact in subscription]


async def test_a_restore_is_an_error_for_names_positions_and_running_subscribers(rig, connect):
    log = await rig()
    await seal(log, "a")
    client = connect(log)
    running = await client.subscribe(name="billing")
    fact = await anext(running)
    restored = replace(log.bus.identity, incarnation="restored")
    await start_afresh(log, restored, [2**32])
    await provision(log.connection, log.settings, restored)
    for _ in range(3):
        await log.bus.lifecycle.publish(facts.SealRequested(), 0)
    for attempt in (anext(running), client.subscribe(name="billing"), client.subscribe(start=fact.position)):
        with pytest.raises(ebbtide.LogRestored):
            await attempt


@pytest.mark.parametrize(
    ("types", "options"),
    [(["PartSealed"], {}), ([facts.Extent], {}), ([], {"name": "a.b"}), ([], {"start": "latest"})],
)
async def test_a_subscription_that_could_never_work_is_refused(types, options):
    async with ebbtide.AsyncClient() as client:
        with pytest.raises(ebbtide.UsageError):
            await client.subscribe(*types, **options)
