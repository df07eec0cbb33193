import gzip
from itertools import count

import pytest

from tests.services.pipeline.bucket import archived_events, assert_drained, contents, seal, segments_of
from tests.support.rig import Crash, event, execution


def crash_at(log, service, step):
    """Step 2n is before the service's nth call that changes anything, and 2n + 1 is after it.

    A crash around a read leaves what a crash before the next write would.
    """
    calls = count()

    async def action(call):
        if next(calls) < step // 2:
            return await call.proceed()
        if step % 2:
            await call.proceed()
        raise Crash

    for method in ("create", "replace", "delete", "append"):
        log.hook(action, service=service, method=method)


async def crashes(log, service, step):
    await log.service(service)
    crash_at(log, service, step)
    try:
        await log.settle(service)
    except Crash:
        return True
    finally:
        log.hooks.clear()
        await log.restart(service)
    return False


@pytest.mark.parametrize(("service", "late"), [("archiver", False), ("archiver", True), ("pruner", False)])
async def test_a_crash_at_any_step_loses_doubles_and_orphans_nothing(rig, service, late):
    log = await rig()
    await seal(log, execution("first"))
    await log.settle()
    for step in count():
        name = f"e{step}"
        events = execution(name)
        await seal(log, events)
        if late:
            await log.settle("archiver", "pruner")
            events = [*events, event(name, "late")]
            await seal(log, events[-1:])
        if service == "pruner":
            await log.run("archiver")
        crashed = await crashes(log, service, step)
        assert await log.history(name) == events, step
        await log.settle("archiver", "pruner")
        await assert_drained(log, **{name: events})
        if not crashed:
            break
    assert step >= 10
    sealed = {fact["part"]["name"] for fact in await log.facts("PartSealed")}
    assert {fact["part"] for fact in await log.facts("PartPruned")} == sealed
    assert await log.facts("ArchiveFailed") == await log.facts("ArchiveDamaged") == []


async def leave_orphan(log):
    await seal(log, execution("a"))
    log.fail(Crash(), times=1, method="create", containing="manifest.json")
    with pytest.raises(Crash):
        await log.run("archiver")
    (orphan,) = segments_of(log, "a")
    return orphan


@pytest.mark.parametrize("compression", ["none", "zstd"])
async def test_an_orphan_is_adopted_before_the_next_segment_is_cut(rig, compression):
    log, late = await rig(), [event("a", "late")]
    before = contents([await leave_orphan(log)])
    await log.restart("archiver", archive_compression=compression)
    await seal(log, late)
    await log.settle()
    assert contents(segments_of(log, "a")[:1]) == before
    await assert_drained(log, a=execution("a") + late)


async def test_an_orphan_with_other_bytes_is_replaced(rig):
    log = await rig()
    (await leave_orphan(log)).write_bytes(b"half a wri")
    await log.restart("archiver")
    await log.settle()
    await assert_drained(log, a=execution("a"))


async def test_an_orphan_from_another_compressor_is_adopted_as_it_is(rig):
    """Its writer may be about to list it, so replacing it could break a manifest."""
    log = await rig(archive_compression="gzip")
    orphan = await leave_orphan(log)
    other = gzip.compress(gzip.decompress(orphan.read_bytes()), compresslevel=0, mtime=1)
    orphan.write_bytes(other)
    await log.restart("archiver")
    await log.settle()
    assert orphan.read_bytes() == other
    assert archived_events(log, "a") == execution("a")
    assert log.parts == []
