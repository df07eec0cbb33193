from collections import Counter
from contextlib import suppress
from itertools import count

import pytest

from ebbtide.domain.errors import EbbtideError
from tests.services.pipeline.bucket import (
    archived_events,
    contents,
    manifest_path,
    references_of,
    segments_of,
)
from tests.services.pipeline.governed import audit
from tests.services.pipeline.test_crashes import crash_at
from tests.services.pipeline.traces import WORKERS, assert_gone, erase, finish, left, marked, places
from tests.services.pipeline.volume import commits, events_in, with_replica
from tests.support.rig import Crash, execution

DONE, OPEN = execution("done"), execution("open", outcome=None)


@pytest.fixture
async def log(rig, tmp_path):
    log = await with_replica(rig, tmp_path, expire_enabled=True)
    await log.run("sealer")
    return log


async def test_nothing_is_deleted_for_a_decision_that_the_lifecycle_stream_refuses(log):
    events = execution("x")
    await log.seal(events + OPEN)
    await log.settle("replicator", "archiver")
    before = contents(log.parts + log.files("replica/parts/*") + log.files("archive/*=*/*"))
    assert len(before) == 5
    log.fail(EbbtideError("the stream is full"), place="lifecycle", method="append")
    with pytest.raises(EbbtideError, match="full"):
        await erase(log, "x")
    for name in WORKERS:
        with suppress(EbbtideError):
            await log.run(name)
    assert contents(before) == before
    log.hooks.clear()
    await finish(log)
    assert await log.history("x") == archived_events(log, "x") == events


@pytest.mark.parametrize("service", ["expirer", "pruner", "replicator"])
async def test_a_crash_at_any_step_resumes_and_never_serves_what_the_archive_dropped(log, service):
    """Only steps after a call: a crash before one leaves what a crash after the last one did."""
    kept = []
    for step in count(1, 2):
        name = f"x{step}"
        events, marker = marked(name)
        neighbour = execution(f"n{step}", 1, None if service == "pruner" else "completed")
        kept += neighbour
        await log.seal(events + neighbour)
        await log.settle(*(("replicator", "archiver") if service == "pruner" else ()))
        await log.service(service)
        crash_at(log, service, step)
        try:
            await erase(log, name)
            await finish(log)
            break
        except Crash:
            pass
        finally:
            log.hooks.clear()
            await log.restart(service)
        await log.project()
        if step == 1 and service == "expirer":  # It had only asked the archive for the time.
            assert await log.history(name) == events
            await erase(log, name)
        assert (await log.get(name)).status_code == 410, step
        await finish(log)
        await assert_gone(log, name)
        assert (places(log, marker), references_of(log, name)) == (set(), []), step
        assert name in [fact["execution_id"] for fact in await log.facts("ErasureCompleted")]
        assert await log.history(f"n{step}") == neighbour
    assert step >= 8
    on_replica = events_in(log.files("replica/parts/*"))
    assert all(each in on_replica for each in kept)
    assert len(log.files("archive/audit/*/*")) == len(log.files("replica/audit/*/*"))
    actions = Counter(line["action"] for line in await audit(log))
    assert actions == {"erasure": len(kept), "erasure_completed": len(kept)}
    await log.run("replicator")
    assert await log.metric("replicator", "survives_node_loss") == 1


@pytest.mark.parametrize(
    ("key", "then"),
    [
        ("/events-", "goes on"),
        ("/events-", "fails"),
        ("/events-", "dies"),
        ("date=", "goes on"),
        ("date=", "fails"),
    ],
)
async def test_an_archiver_that_slept_through_an_erasure_brings_nothing_back(log, key, then):
    events, marker = marked("x")
    await log.seal(events)

    async def sleep_through_it(call):
        await erase(log, "x")
        await log.settle("replicator", "pruner", "expirer")
        assert await left(log) == {}
        answer = await call.proceed()
        if then == "goes on":
            return answer
        raise Crash if then == "dies" else EbbtideError("timed out")

    log.hook(sleep_through_it, times=1, service="archiver", method="create", containing=key)
    with suppress(Crash):
        await log.run("archiver")
    await assert_gone(log, "x")
    if then == "dies":
        log.advance(0.02)
    await finish(log)
    assert await log.facts("ErasureCompleted")
    assert (places(log, marker), segments_of(log, "x"), references_of(log, "x")) == (set(), [], [])
    assert manifest_path(log, "x").exists()


@pytest.mark.parametrize("overtaken", [False, True])
async def test_a_compactor_in_flight_brings_nothing_back(log, overtaken):
    events, marker = marked("x", outcome=None)
    await log.seal(execution("done", 30) + events + OPEN)
    await log.settle("replicator", "archiver")
    sleeper = await log.start("pruner")

    async def erase_first(call):
        await erase(log, "x")
        await log.settle(*(WORKERS if overtaken else ["expirer"]))
        return await call.proceed()

    late = {"service": "pruner", "method": "create", "containing": "-compact-"} if overtaken else commits(log)
    log.hook(erase_first, times=1, **late)
    await sleeper.worker.run_pass()
    await assert_gone(log, "x")
    log.advance(0.02)
    await finish(log)
    assert places(log, marker) == set()
    assert (await log.history("done"), await log.history("open")) == (execution("done", 30), OPEN)


async def test_a_copy_that_was_never_announced_is_rewritten_too(log):
    events, marker = marked("x")
    await log.seal(events + DONE)
    log.fail(Crash(), after=True, times=1, place="replica", method="create", containing="parts/")
    with pytest.raises(Crash):
        await log.run("replicator")
    await log.restart("replicator")
    await log.settle("archiver", "pruner")
    await erase(log, "x")
    await finish(log)
    assert places(log, marker) == set()
    assert await log.history("done") == DONE
