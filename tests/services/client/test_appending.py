import asyncio
import json
import re
from datetime import UTC, datetime, timedelta, timezone
from decimal import Decimal
from pathlib import Path

import httpx
import pytest

import ebbtide
from ebbtide_client.bus import jetstream
from ebbtide_client.lines import lines_of
from tests.support.nats import NatsServer
from tests.support.rig import Rig, event

either_way = pytest.mark.parametrize("via", ["http", "nats"])


async def bodies(client, execution_id):
    return [record["body"] async for record in client.history(execution_id)]


async def busy(forward):
    return httpx.Response(503, json={"error": "tail_full", "detail": "the tail is full"})


async def answer_lost(forward):
    await forward()
    raise httpx.ReadError("reset")


@either_way
async def test_values_come_back_exactly(rig, connect, via):
    client = connect(await rig(), via=via)
    body = {
        "big": 2**200,
        "exact": Decimal("0.12345678901234567890123450"),
        "text": "\0é\u2028\n",
        "no": None,
    }
    noon = datetime(2024, 3, 4, 14, tzinfo=timezone(timedelta(hours=2)))
    await client.append(execution_id="../a/%2F", event_type="step", time=noon, body=body)
    (record,) = [record async for record in client.history("../a/%2F")]
    assert repr(record["body"]) == repr(body)
    assert record["time"] == "2024-03-04T12:00:00Z"


@either_way
async def test_concurrent_callers_share_messages_and_keep_their_order(rig, connect, via):
    log = await rig(shard_count=3)
    client = connect(log, via=via)

    async def caller(name):
        for n in range(5):
            await client.append(event(name, body=n))

    names = [f"caller-{n}" for n in range(40)]
    await asyncio.gather(*map(caller, names))
    assert 3 <= sum([(await tail.state()).messages for tail in log.bus.tails]) <= 30
    assert [await bodies(client, name) for name in names] == [list(range(5))] * 40


async def test_a_long_call_keeps_its_order_through_lost_answers_and_refusals(rig, connect, wire):
    client = connect(await rig())
    wire.faults = [answer_lost, None, busy, answer_lost]
    await client.append(event("a", body=n) for n in range(2500))
    assert not wire.faults
    assert await bodies(client, "a") == list(range(2500))


async def test_equal_events_are_all_kept_and_the_callers_dict_is_left_alone(rig, connect):
    client, sent = connect(await rig()), event("a", body=1)
    await client.append([sent, sent])
    await client.append([])
    assert await bodies(client, "a") == [1, 1]
    assert sent == event("a", body=1)


@pytest.mark.parametrize(
    ("fields", "named"),
    [
        ({"outcom": "completed"}, "did you mean `outcome`"),
        ({"time": datetime.now(UTC).replace(tzinfo=None)}, "with a zone"),
        ({"body": {"x": [float("nan")]}}, "NaN"),
        ({"body": Decimal("Infinity")}, "JSON"),
        ({"body": object()}, "no JSON form"),
        ({"body": "\ud800"}, "can't be written"),
        ({"body": "x" * 2**22}, "the limit is"),
    ],
)
def test_a_bad_event_is_named_before_anything_is_sent(fields, named):
    with pytest.raises(ebbtide.InvalidEvent, match=f"index 1: .*{named}"):
        lines_of([event("a"), event("a", **fields)], {})


@either_way
async def test_an_event_too_large_for_this_log_fails_only_its_caller(rig, connect, via):
    client = connect(await rig(tail_max_bytes="256KiB"), via=via)
    events = [event("a", body=1), event("b", body="x" * 300_000), event("a", body=2), event("")]
    results = await asyncio.gather(*map(client.append, events), return_exceptions=True)
    assert [isinstance(result, ebbtide.InvalidEvent) for result in results] == [False, True, False, True]
    assert await bodies(client, "a") == [1, 2]


async def test_every_waiting_caller_gives_up_within_the_bound(connect, rig, wire):
    client = connect(await rig(), retry_seconds=0.2)
    wire.faults = [busy] * 100
    calls = [client.append(event("a", body="x" * 600_000)) for _ in range(20)]
    results = await asyncio.gather(*calls, return_exceptions=True)
    assert {(type(error), error.code) for error in results} == {(ebbtide.Unavailable, "tail_full")}
    assert len(wire.requests) < 20


async def test_a_refused_token_is_not_tried_again(wire):
    async def refuse(forward):
        return httpx.Response(401, json={"error": "unauthorized", "detail": "no"})

    wire.faults = [refuse]
    async with ebbtide.AsyncClient(token="wrong") as client:
        with pytest.raises(ebbtide.Rejected, match="EBBTIDE_TOKEN"):
            await client.append(event("a"))
    assert [request.headers["authorization"] for request in wire.requests] == ["Bearer wrong"]


async def test_closing_waits_for_appends_and_a_cancelled_one_is_not_sent(rig, connect, wire):
    client = connect(await rig())
    kept, dropped = (asyncio.create_task(client.append(event(name))) for name in ("kept", "dropped"))
    await asyncio.sleep(0)
    dropped.cancel()
    await client.close()
    assert kept.result() is None
    assert [json.loads(request.content)["execution_id"] for request in wire.requests] == ["kept"]
    with pytest.raises(ebbtide.UsageError, match="closed"):
        await client.append(event("a"))


async def test_a_full_tail_is_never_taken_for_success(rig, connect):
    client = connect(await rig(tail_max_bytes="256KiB"), via="nats", retry_seconds=0.2)
    await client.append(event("a", body="x" * 200_000))
    with pytest.raises(ebbtide.Unavailable) as raised:
        await client.append(event("a", body="y" * 200_000))
    assert raised.value.code == "tail_full"


@pytest.mark.slow
async def test_an_append_and_a_subscription_outlast_a_restart_of_nats(nats_server, tmp_path, connect):
    log = await Rig(tmp_path, nats_server.url, {}).open()
    try:
        client = connect(log, via="nats")
        await client.append(event("a", body=1))
        sealed = asyncio.ensure_future(anext(await client.subscribe(ebbtide.facts.PartSealed, name="n")))
        nats_server.kill()
        appending = asyncio.create_task(client.append(event("a", body=2)))
        await asyncio.to_thread(nats_server.start)
        await appending
        assert await bodies(client, "a") == [1, 2]
        await log.seal()
        assert (await sealed).data.part.executions[0].execution_id == "a"
    finally:
        await log.close()


async def test_the_documented_permissions_suffice_and_a_denied_one_is_named(tmp_path, monkeypatch):
    page = (Path(__file__).parents[3] / "docs/client.md").read_text(encoding="utf-8")
    section = page.partition("## NATS permissions")[2].replace("<name>", "billing")
    subjects = json.dumps(re.findall(r"`((?:\$JS|ebbtide)\.[^`]+)`", section))
    users = f"""authorization {{ users = [
        {{user: all, password: x}},
        {{user: listed, password: x, permissions: {{publish: {subjects}, subscribe: "_INBOX.>"}}}},
        {{user: reader, password: x, permissions: {{publish: "$JS.API.>"}}}}
    ]}}"""
    with NatsServer(tmp_path / "nats", users) as server:

        def url(user):
            return server.url.replace("//", f"//{user}:x@")

        log = await Rig(tmp_path, url("all"), {"log": "ebbtide"}).open()
        try:
            async with ebbtide.AsyncClient(via="nats", nats_url=url("listed")) as client:
                for _ in range(5):
                    await client.append(event("a"))
                    await log.seal()
                assert len([fact async for fact in await client.subscribe(name="billing", follow=False)]) == 5
        finally:
            await log.close()
        monkeypatch.setattr(jetstream, "REQUEST_TIMEOUT_SECONDS", 1)
        async with ebbtide.AsyncClient(via="nats", nats_url=url("reader")) as client:
            with pytest.raises(ebbtide.Rejected, match=r"(?i)permissions violation"):
                await client.append(event("a"))
