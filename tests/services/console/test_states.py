"""What the console says when it has no token, no answer or no data; and its times and facts."""

import asyncio

import pytest

from ebbtide.bus.stream import BusError
from tests.support.rig import execution


async def test_a_missing_wrong_or_weak_token_is_named(rig, visit):
    log = await rig()
    await log.seal(execution("old", labels={"continued_as": "new"}))
    await log.restart("api", api_tokens="both:read+list,reader:read,lister:list")
    page = await visit(log, "executions/old")
    await page.shows("#sign-in", "needs a token")
    await page.lacks("[role=alert]")
    for token, said in (("wrong", "not known"), ("tökén", "printable ASCII")):
        await page.type("[name=token]", token, "Enter")
        await page.shows("[role=alert]", said)
    assert await page.violations() == []
    await page.type("[name=token]", " Bearer lister ", "Enter")
    await page.shows(".notice", "lacks the scope read")
    await page.click(".notice button", "Use another token")
    await page.type("[name=token]", "reader", "Enter")
    await page.shows("#related", "Continued asnew")
    await page.shows("#retention", "lacks the scope list")
    await page.click("header nav a", "Health")
    await page.shows(".notice", "lacks the scope list")
    await page.click("header nav a", "Executions")
    await page.type("[name=q]", "old", "Enter")
    await page.shows("#body pre")
    await page.click("#forget")
    await page.type("[name=token]", "both", "Enter")
    await page.reload()
    await page.shows("#body pre")

    await log.restart("api", api_tokens="rotated:read+list")
    await page.shows("#sign-in", "not known")
    assert await page.evaluate("sessionStorage.length + document.querySelectorAll('pre').length") == 0


@pytest.mark.slow
async def test_loading_empty_offline_and_failing_are_told_apart(rig, visit):
    log, answer = await rig(), asyncio.Event()
    await log.seal()

    async def wait(call):
        await answer.wait()
        return await call.proceed()

    log.hook(wait, service="api", method="state")
    page = await visit(log, "health")
    await page.shows(".loading", "Loading")
    await page.lists("#freshness", ["Loading"])
    answer.set()
    await page.click("header nav a", "Executions")
    await page.shows("#results", "No executions yet")
    await log.seal(execution("first"))
    await page.open("executions/first")
    await page.shows("#body pre")
    await page.lists("#freshness", ["Live"])

    network = {"latency": 0, "downloadThroughput": -1, "uploadThroughput": -1}
    await page.call("Network.enable")
    await page.call("Network.emulateNetworkConditions", offline=True, **network)
    await page.shows("[role=alert]", "Offline. The api does not answer. What is shown is from 20")
    await page.lists("#freshness", ["Offline"])
    await page.shows("#body pre")
    await page.call("Network.emulateNetworkConditions", offline=False, **network)
    await page.lists("#freshness", ["Live"])
    await page.lacks("[role=alert]")

    log.hooks.clear()
    log.fail(BusError("NATS has gone"), service="api", method="state")
    await page.click("header nav a", "Health")
    await page.shows("[role=alert]", "NATS has gone")
    await page.lists("#freshness", ["Not live"])


async def test_facts_have_their_times_ids_and_gaps_in_the_zone_that_is_chosen(rig, visit):
    log = await rig()
    await log.seal(execution("lost"))
    await log.seal(execution("lost too"))
    await log.seal(execution("kept as it is"))
    stream = log.bus.lifecycle.stream
    last = (await stream.state()).last
    await log.connection.client.jetstream().purge_stream(stream.name, seq=last)
    page = await visit(log, "facts")
    await page.shows(".gap", f"Facts 1 to {last - 1} are no longer kept")
    await page.shows(".fact .id", "kept as it is")
    await log.seal(execution("later"))
    await page.shows(".fact:first-child", " UTCPartSealedlater")

    await page.call("Emulation.setTimezoneOverride", timezoneId="Asia/Kolkata")
    await page.choose("#zone", "local")
    await page.shows(".fact time", "+05:30")
    await page.click(".fact a", "later")
    await page.reload()
    await page.shows("#outcome", "Started2020-01-01 05:30:00 +05:30")
