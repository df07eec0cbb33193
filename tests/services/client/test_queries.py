from datetime import UTC, date, datetime

import httpx
import pytest

import ebbtide
from ebbtide_client import queries
from tests.support.rig import as_sent, event, execution


@pytest.fixture(autouse=True)
def small_pages(monkeypatch):
    monkeypatch.setattr(queries, "_RECORDS_IN_A_PAGE", 2)
    monkeypatch.setattr(queries, "MAX_PAGE", 2)


async def broken_off(forward):
    raise httpx.RemoteProtocolError("peer closed connection")


async def cut_short(forward):
    return httpx.Response(200, content=(await forward()).content[:-20])


async def test_a_history_resumes_where_it_broke_off(rig, connect, wire):
    log, events = await rig(), execution("a", 5)
    await log.seal(events)
    await log.settle()
    wire.faults = [None, broken_off, None, broken_off]
    assert as_sent([record async for record in connect(log).history("a")]) == events
    assert not wire.faults


@pytest.mark.parametrize(
    ("fault", "error"), [(broken_off, ebbtide.Unavailable), (cut_short, ebbtide.Rejected)]
)
async def test_a_history_that_stays_broken_is_an_error(rig, connect, wire, fault, error):
    log = await rig()
    await log.append(execution("a", 5))
    wire.faults = [None, fault]
    with pytest.raises(error):
        [record async for record in connect(log, retry_seconds=0).history("a")]


async def test_numbers_come_back_whatever_their_length(rig, connect):
    log = await rig()
    line = '{"execution_id": 7, "event_type": "step", "body": [0.1, 1' + "0" * 5000 + "]}"
    (await log.ingest.post("/api/events", content=line)).raise_for_status()
    assert (await anext(connect(log).history(7, parse_float=float)))["body"] == [0.1, 10**5000]


async def test_unknown_erased_and_misaddressed_are_different_errors(rig, connect):
    log = await rig(expire_enabled=True)
    await log.seal(execution("a"))
    await log.command("expirer", "erase", execution_id="a", reason="asked", by="test")
    client = connect(log)
    for execution_id, error in (("b", ebbtide.NotFound), ("", ebbtide.NotFound), ("a", ebbtide.Gone)):
        with pytest.raises(error):
            await client.execution(execution_id)
        with pytest.raises(error):
            await anext(client.history(execution_id))
    with pytest.raises(ebbtide.Rejected) as raised:
        await connect(log, api_url="http://127.0.0.1/elsewhere").execution("a")
    assert type(raised.value) is ebbtide.Rejected


async def test_a_listing_follows_its_pages_and_filters(rig, connect):
    log = await rig()
    await log.seal(
        [event(n, time=f"2024-01-0{n}T12:00:00Z", labels={"odd": str(n % 2)}) for n in range(1, 6)]
    )
    client = connect(log)

    async def ids(**filters):
        return "".join([each["execution_id"] async for each in client.executions(**filters)])

    assert await ids() == "54321"
    assert await ids(limit=3) == "543"
    assert await ids(labels={"odd": "1"}, status="running") == "531"
    assert await ids(started_from=datetime(2024, 1, 2, 13, tzinfo=UTC), started_to=date(2024, 1, 4)) == "43"
    assert await ids(status={"running", "failed"}, held=False, started_to="2024-01", order="asc") == "12345"
    assert await ids(ended_from=date(2024, 1, 1), min_seconds=1e-7) == ""
    assert [each["day"] for each in (await client.stats(id_prefix="2"))["by_day"]] == ["2024-01-02"]
    assert {"by_day", "by_workflow"} & (await client.stats(by="workflow")).keys() == {"by_workflow"}
    for wrong in ({"worklow": "x"}, {"status": "done"}, {"status": []}, {"max_seconds": -1}):
        with pytest.raises(ebbtide.UsageError):
            await ids(**wrong)
