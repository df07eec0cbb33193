import asyncio
import base64
import json

import pytest

from ebbtide.bus.stream import BusError, StreamFull
from ebbtide.stores.base import StoreFull
from tests.support.rig import Crash, event, execution


async def seals(log):
    return [(fact["trigger"], int(fact["part"]["record_count"])) for fact in await log.facts("PartSealed")]


@pytest.mark.parametrize(("trigger", "limit"), [("records", 4), ("bytes", 3500)])
async def test_a_part_is_cut_at_the_message_that_fills_it(rig, trigger, limit):
    log = await rig(**{f"seal_max_{trigger}": limit})
    events = [event("a", body=str(n) * 1000) for n in range(10)]
    for start in range(0, 10, 2):
        await log.append(events[start : start + 2])
    await log.run("sealer")
    assert await seals(log) == [(trigger, 4)] * 2
    assert await log.history("a") == events


@pytest.mark.parametrize(("age", "expected"), [(60, [("age", 2)]), ("off", [])])
async def test_the_last_event_is_sealed_by_age_though_nothing_follows(rig, age, expected):
    log = await rig(seal_max_age_secs=age)
    await log.append(execution("a"))
    await log.run("sealer")
    assert log.parts == []
    log.advance(1)
    assert await log.metric("sealer", "oldest_unsealed_age_seconds") >= 3600
    await log.run("sealer")
    await log.run("sealer")
    assert await seals(log) == expected
    assert await log.metric("sealer", "age_sealed_total") == len(expected)
    assert await log.metric("sealer", "manifest_parts") == len(log.parts) == len(expected)


async def test_a_tail_filled_by_tiny_messages_is_sealed_without_the_age_trigger(rig):
    log = await rig(tail_max_bytes="8KiB", seal_max_age_secs="off")
    with pytest.raises(StreamFull):
        for _ in range(300):
            await log.bus.tails[0].append(log.bus.names.events(0), b'{"execution_id":1,"event_type":"t"}')
    await log.run("sealer")
    await log.run("replicator")
    await log.append([event("1")])
    assert len(await log.history("1")) == (await log.bus.tails[0].state()).last


async def test_a_part_is_cut_before_its_fact_outgrows_a_message(rig):
    log = await rig(seal_max_bytes="32MiB")
    events = [event(f"e{n}", refs=[f"{m}".ljust(500, '"') for m in range(1000)]) for n in range(9)]
    await log.seal(events)
    made = await seals(log)
    assert made[0][0] == "fact_size" and sum(count for _, count in made) == 9
    assert await log.history("e8") == events[8:]


async def test_of_two_sealers_one_wins_each_stretch(rig):
    log, events = await rig(seal_max_records=3), execution("a", 30, outcome=None)
    sealers = [(await log.start("sealer")).worker for _ in range(2)]
    for start in range(0, 30, 2):
        await log.append(events[start : start + 2])
        await asyncio.gather(*(sealer.run_pass() for sealer in sealers))
    await asyncio.gather(*(sealer.seal_now({}) for sealer in sealers))
    await log.settle()
    assert sum(count for _, count in await seals(log)) == 30
    assert (await log.bus.tails[0].state()).messages == 0
    assert await log.history("a") == events


@pytest.mark.parametrize("after", [False, True])
@pytest.mark.parametrize(
    "step",
    [
        {"method": "create", "containing": "parts/"},
        {"method": "append", "containing": "PartSealed"},
    ],
)
async def test_restarts_in_the_middle_of_a_seal_lose_nothing_and_leave_no_stray_file(rig, step, after):
    log, events = await rig(compact_enabled=False), execution("a", 5, outcome=None)
    for each in events[:-1]:
        log.fail(Crash(), after=after, times=1, service="sealer", **step)
        with pytest.raises(Crash):
            await log.seal([each])
        await log.restart("sealer")
    await log.seal(events[-1:])
    await log.settle()
    assert sum(count for _, count in await seals(log)) == 5
    assert {p.name for p in log.parts} == {fact["part"]["name"] for fact in await log.facts("PartSealed")}
    assert await log.history("a") == events


@pytest.mark.parametrize(
    ("error", "step"),
    [(StoreFull("full"), "parts/"), (BusError("no answer"), "PartSealed")],
)
async def test_a_seal_that_keeps_failing_leaves_one_part(rig, error, step):
    log, events = await rig(), execution("a")
    await log.append(events)
    method = "create" if step == "parts/" else "append"
    log.fail(error, times=3, service="sealer", method=method, containing=step)
    for _ in range(3):
        with pytest.raises(type(error)):
            await log.seal()
    await log.seal()
    assert len(log.parts) == 1
    assert await log.history("a") == events


async def test_bad_lines_published_straight_to_nats_are_quarantined_and_the_rest_kept(rig):
    log, good = await rig(), json.dumps(event("a")).encode()
    for data in (b"junk\n" + good + b"\n\xff", b"", b'{"execution_id":"a"}'):
        await log.bus.tails[0].append(log.bus.names.events(0), data)
        assert await log.history("a") == [event("a")]
        await log.seal()
    await log.settle()
    kept = [json.loads(line) for f in log.files("hot/quarantine/*") for line in f.read_bytes().splitlines()]
    lines = [k["line"].encode() if "line" in k else base64.b64decode(k["line_base64"]) for k in kept]
    assert lines == [b"junk", b"\xff", b'{"execution_id":"a"}']
    assert "event_type" in kept[2]["reason"]
    assert await log.metric("sealer", "quarantined_total") == 3
    assert (await log.status())["tail"]["quarantined_lines"] == 3
    assert (await log.bus.tails[0].state()).messages == 0
    assert await log.history("a") == [event("a")]
