import asyncio
import gzip
import json

import pytest

from ebbtide.bus.stream import BusError
from tests.support.rig import event, execution

MIB = 1024 * 1024
LINE = b'{"execution_id":"a","event_type":"t"}'


def post(log, content, **headers):
    return log.ingest.post("/api/events", content=content, headers=headers)


async def test_lines_an_array_one_object_and_gzip_are_all_taken(rig):
    log, e = await rig(), execution("a", 7)
    for response, count in (
        (await post(log, f"\ufeff{json.dumps(e[0])}\r\n\r\n{json.dumps(e[1])}\n"), 2),
        (await post(log, json.dumps(e[2:5], indent=2)), 3),
        (await post(log, json.dumps(e[5], indent=2)), 1),
        (await post(log, gzip.compress(json.dumps(e[6]).encode()), **{"Content-Encoding": "gzip"}), 1),
    ):
        assert response.json() == {"accepted": count}
    assert await log.history("a") == e


async def test_a_refused_request_says_why_and_stores_nothing(rig):
    log = await rig()
    misspelt = await post(log, LINE + b"\n\n" + LINE[:-1] + b',"outcom":"failed"}')
    assert (misspelt.status_code, misspelt.json()["line"], misspelt.json()["field"]) == (422, 3, "outcom")
    for content, status, code in (
        (b"", 422, "invalid_event"),
        (b"[%b,1]" % LINE, 422, "invalid_event"),
        (b'[%b,{"\xff":1}]' % LINE, 422, "invalid_event"),
        (b"[" * 100_000, 422, "invalid_event"),
        (LINE + b"\n" + LINE[:-3], 422, "invalid_event"),
        (gzip.compress(LINE)[:-4], 400, "bad_gzip"),
        (LINE[:-1] + b',"body":"%b"}' % (b"x" * 4 * MIB), 413, "event_too_large"),
        (LINE.ljust(64 * MIB + 1), 413, "request_too_large"),
        (gzip.compress(LINE.ljust(64 * MIB + 1), 1), 413, "request_too_large"),
    ):
        response = await post(log, content)
        assert (response.status_code, response.json()["error"]) == (status, code)
    assert (await log.bus.tails[0].state()).last == 0


@pytest.mark.parametrize("written_id", [b'"7"', b"7", b"\n7"])
async def test_an_event_of_exactly_4_mib_passes_through_every_tier(rig, written_id):
    log = await rig()
    head = b'{"execution_id":%b,"event_type":"t","outcome":"failed","body":"' % written_id
    content = head.ljust(4 * MIB - 2, b"x") + b'"}'
    expected = [json.loads(content) | {"execution_id": "7"}]
    assert (await post(log, content)).json() == {"accepted": 1}
    assert await log.history("7") == expected
    await log.seal()
    assert len(log.parts) == 1
    assert await log.history("7") == expected
    log.advance(49)
    await log.settle()
    assert await log.history("7", source="archive") == expected


async def test_a_full_tail_refuses_drops_nothing_and_recovers(rig):
    log = await rig(tail_max_bytes="64KiB")
    events = [event("a", event_id=str(n), body="x" * 1000) for n in range(80)]
    response = await post(log, json.dumps(events))
    assert (response.status_code, response.json()["error"]) == (503, "tail_full")
    assert response.headers["Retry-After"]
    kept = await log.history("a")
    assert 40 < len(kept) < 80 and kept == events[: len(kept)]
    await log.seal()
    await log.settle()
    await log.append(events[40:])
    assert await log.history("a") == events


async def test_an_unanswered_publish_ends_the_request_and_sending_again_is_safe(rig):
    log, events = await rig(), execution("a", 2500)
    log.fail(BusError("no answer"), after=True, place="tail", method="append", times=1)
    assert (await post(log, json.dumps(events))).status_code == 503
    assert await log.history("a") == events[:1024]
    await log.append(events)
    assert await log.history("a") == events


async def test_concurrent_requests_share_messages(rig):
    log = await rig()
    await log.service("ingest")
    await asyncio.gather(*(log.append([event("a", body=n)]) for n in range(100)))
    assert sorted(e["body"] for e in await log.history("a")) == list(range(100))
    assert (await log.bus.tails[0].state()).messages < 100
