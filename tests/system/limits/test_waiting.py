"""Who waits, who is refused and who is cut off. Waits are shortened, and no case depends on their length."""

import asyncio

import pytest

from ebbtide.web import admission
from ebbtide.web.admission import Lane
from ebbtide.web.app import Refused
from ebbtide_api import room
from ebbtide_ingest import receiver
from tests.support.rig import event
from tests.system.limits.capped import MIB
from tests.system.limits.test_ingest import LINE, padded


async def started(coroutine):
    task = asyncio.create_task(coroutine)
    await asyncio.sleep(0)
    return task


async def test_a_large_share_is_not_overtaken_and_a_waiter_that_leaves_keeps_nothing(monkeypatch):
    monkeypatch.setattr(admission, "PATIENCE_SECONDS", 300)
    lane = Lane("things", 10, most_waiting=3)
    await lane.take(1)
    large, small, last = [await started(lane.take(share)) for share in (10, 1, 2)]
    with pytest.raises(Refused):
        await lane.take(1)
    assert lane.taken == 1
    small.cancel()
    lane.give_back(1)
    assert lane.taken == 10
    large.cancel()
    await asyncio.gather(large, small, last, return_exceptions=True)
    assert lane.taken == 2


async def stalled_sender(log, first, resume):
    taken = asyncio.Event()

    async def body():
        yield first
        taken.set()
        await resume.wait()

    task = asyncio.create_task(log.ingest.post("/api/events", content=body()))
    await taken.wait()
    return task


@pytest.mark.parametrize(("size", "most"), [(100, 512), (65 * 1024, 6), (5 * MIB, 1)])
async def test_ingest_takes_so_many_requests_of_a_size_and_no_more(rig, monkeypatch, size, most):
    monkeypatch.setattr(admission, "PATIENCE_SECONDS", 0.01)
    monkeypatch.setattr(receiver, "GRACE_SECONDS", 300)
    log, resume = await rig(), asyncio.Event()
    senders = [await stalled_sender(log, padded(size), resume) for _ in range(most)]
    refused = await log.ingest.post("/api/events", content=padded(size))
    assert (refused.status_code, refused.json()["error"]) == (503, "overloaded")
    assert refused.headers["Retry-After"] == "1"
    if size > 100:
        assert (await log.ingest.post("/api/events", content=LINE)).is_success
    resume.set()
    assert all(answer.is_success for answer in await asyncio.gather(*senders))
    assert len(await log.history("a")) == most + (size > 100)


async def test_a_sender_that_stalls_loses_its_room(rig, monkeypatch):
    monkeypatch.setattr(receiver, "GRACE_SECONDS", 0.05)
    log = await rig()
    assert (await (await stalled_sender(log, padded(5 * MIB), asyncio.Event()))).status_code == 408
    assert (await log.ingest.post("/api/events", content=padded(5 * MIB))).json() == {"accepted": 1}


async def test_readers_that_stall_hold_up_no_small_read_and_lose_their_room_to_others(rig, monkeypatch):
    monkeypatch.setattr(admission, "PATIENCE_SECONDS", 120)
    monkeypatch.setattr(room, "STALL_SECONDS", 0.05)
    log = await rig()
    await log.seal([event("large", body="x" * 2 * MIB), event("small")])
    app, stalled = (await log.service("api")).worker.http_app(), asyncio.Semaphore(0)

    async def send(message):
        if message.get("body"):
            stalled.release()
            await asyncio.Future()

    scope = {"type": "http", "method": "GET", "query_string": b"", "headers": []}
    scope["raw_path"] = b"/api/executions/large/events"
    readers = [asyncio.create_task(app(dict(scope), asyncio.Future, send)) for _ in range(3)]
    for _ in readers:
        await stalled.acquire()
    assert len(await log.history("small")) == 1
    assert not any(reader.done() for reader in readers)
    assert len(await log.history("large")) == 1
    assert {type(end) for end in await asyncio.gather(*readers, return_exceptions=True)} == {TimeoutError}
