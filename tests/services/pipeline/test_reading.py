import json
import zlib
from urllib.parse import quote

import pytest

from ebbtide.domain.errors import EbbtideError
from tests.support.rig import LONG_AGO, as_sent, event, execution

NDJSON = {"Accept": "application/x-ndjson"}


async def tiers(log):
    """Move what was appended from the tail to a part, and on to the archive."""
    yield "hot"
    await log.seal()
    assert log.parts
    yield "hot"
    await log.settle()
    assert log.parts == []
    yield "archive"


async def test_a_body_comes_back_byte_for_byte(rig):
    log = await rig()
    bodies = ["9" * 5000, "0.1000000000000000000000001", "1e999", "-0", "null", '"\\u0000 \u2028 水🌊"', "{}"]
    head = f'{{"execution_id":"a","event_type":"t","event_id":1,"time":"{LONG_AGO}","outcome":"failed"'
    sent = await log.ingest.post("/api/events", content="\n".join(f'{head},"body":{b}}}' for b in bodies))
    assert sent.status_code == 200
    async for _ in tiers(log):
        lines = (await log.api.get("/api/executions/a/events", headers=NDJSON)).text.split("\n")[:-1]
        assert [line.partition('"body":')[2][:-1] for line in lines] == bodies


async def test_awkward_ids_come_back_exactly_and_never_collide(rig):
    log = await rig()
    ids = [
        "a/b",
        "a%2Fb",
        "..",
        ".",
        "../x",
        "a=b",
        "*",
        " a b ",
        "a+b",
        "🌊",
        "NA",
        "na",
        "a/events",
        "events",
    ]
    ids += ["?#", "x" * 500, "x" * 499 + "y", "é" * 256]
    await log.append([each for name in ids for each in execution(name)])
    async for source in tiers(log):
        for name in ids:
            assert await log.history(name, source=source) == execution(name)
            assert (await log.get(name, "")).json()["execution_id"] == name
    for name in ids:
        found = await log.api.get("/api/archive/executions/" + quote(name, safe="").replace(".", "%2E"))
        assert as_sent(found.json()["records"]) == execution(name)
    listed = await log.api.get("/api/archive/executions?date=2020-01-01")
    assert sorted(listed.json()["execution_ids"]) == sorted(ids)
    assert len(log.files("archive/execution_id=*/manifest.json")) == len(ids)


async def test_a_repeat_appears_once_in_whichever_tier_and_on_whichever_page(rig):
    log, first = await rig(), [event("a", event_id="x", body={"p": 1, "q": 2}), *execution("a")]
    await log.seal(first)
    await log.settle()
    assert await log.history("a", source="archive") == first
    news = [event("a", event_id="x", body={"p": 2}), event("a"), event("a")]
    await log.append([event("a", event_id="x", body={"q": 2, "p": 1}), *first, *news, news[0]])
    async for _ in tiers(log):
        for limit in (1, 2, 100):
            assert await log.history("a", limit=limit) == first + news


async def test_a_long_history_pages_and_streams_whole(rig):
    log, events = await rig(), execution("a", 10_050)
    await log.append(events + events[:50])
    async for source in tiers(log):
        assert len((await log.get("a")).json()["records"]) == 1000
        assert len((await log.get("a", limit=20_000)).json()["records"]) == 10_000
        assert await log.history("a", source=source, limit=3350) == events
        streamed = await log.api.get("/api/executions/a/events", headers=NDJSON)
        assert as_sent(map(json.loads, streamed.content.splitlines())) == events


async def test_a_producer_reads_its_own_writes_with_no_sealer(rig):
    log, events = await rig(), execution("a", 20)
    for count, each in enumerate(events, 1):
        await log.append([each])
        assert await log.history("a") == events[:count]
    assert log.parts == []


async def test_a_history_is_whole_while_the_views_lag_behind_a_seal(rig):
    log, events = await rig(), execution("a", 4)
    await log.seal(events[:2])
    log.projecting = False
    await log.seal(events[2:])
    assert len(log.parts) == 2
    assert await log.history("a") == events


@pytest.mark.parametrize("damage", ["cut", "flipped", "deleted"])
async def test_a_damaged_part_is_an_error_and_never_a_shorter_history(rig, damage):
    log, events = await rig(), execution("a", 4, outcome=None)
    await log.seal(events[:2])
    await log.seal(events[2:])
    await log.run("replicator")
    _, part = log.parts
    data = part.read_bytes()
    part.write_bytes(data[:-1] if damage == "cut" else data[:20] + bytes([data[20] ^ 1]) + data[21:])
    if damage == "deleted":
        part.unlink()
    response = await log.get("a")
    assert response.status_code >= 500
    assert response.json()["error"] == ("part_missing" if damage == "deleted" else "part_damaged")
    if damage == "flipped":
        with pytest.raises((RuntimeError, EbbtideError)):
            await log.api.get("/api/executions/a/events", headers=NDJSON)
    else:
        assert (await log.api.get("/api/executions/a/events", headers=NDJSON)).status_code >= 500


async def test_four_shards_carry_every_execution_to_the_archive(rig):
    log, ids = await rig(shard_count=4), [f"e{n}" for n in range(12)]
    await log.append([each for name in ids for each in execution(name)])
    async for source in tiers(log):
        for name in ids:
            assert await log.history(name, source=source) == execution(name)
    shards = {
        extent["execution_id"]: int(fact["part"]["name"][0])
        for fact in await log.facts("PartSealed")
        for extent in fact["part"]["executions"]
    }
    assert shards == {name: zlib.crc32(name.encode()) % 4 for name in ids}
    assert [(await tail.state()).messages for tail in log.bus.tails] == [0] * 4
    assert (await log.status())["floor"]["state"] == "fully_archived"
