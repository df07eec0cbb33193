"""A hold is in the archive's audit trail, and the views know nothing of it."""

import sqlite3
from contextlib import AsyncExitStack, closing

import pytest

from ebbtide.admin.restore import restore
from tests.services.pipeline.damage import keep_snapshots
from tests.services.pipeline.governed import archive, ended, hold, young
from tests.support.rig import execution
from tests.system.mistakes.backups import (
    Refusals,
    are_intact,
    attempt,
    back_up,
    beside,
    files_in,
    node,
    put_back,
    verifies,
    work,
)

removals = pytest.mark.parametrize("removal", ["expiry", "erasure"])


async def filled(rig, tmp_path, **settings):
    log = await node(rig, tmp_path, **settings)
    await archive(log, ended(log, "held", workflow="billing"), young(log, 4))
    return log, files_in(tmp_path, "archive/**/*held*") | files_in(tmp_path, "archive/*held/*")


async def remove(log, removal):
    refusals = Refusals()
    if removal == "erasure":
        refusals |= await attempt(log.command("expirer", "erase", execution_id="held", reason="r", by="bo"))
    else:
        refusals |= await work(log, "expirer", rounds=1)
        log.advance(25)
    return refusals | await work(log)


async def assert_kept(log, files):
    assert are_intact(files)
    assert await log.facts("ExecutionExpired") == await log.facts("ExecutionErased") == []


@pytest.fixture
async def drill(nats_url):
    """`await drill(log)` restores the log beside itself."""
    async with AsyncExitStack() as stack:
        yield lambda log, **how: stack.enter_async_context(beside(log, nats_url, **how))


@removals
async def test_without_a_hold_the_execution_goes(rig, tmp_path, removal):
    log, files = await filled(rig, tmp_path)
    assert await remove(log, removal) == {}
    assert [path.name for path in files if path.exists()] == ["manifest.json"]
    assert (await log.get("held")).status_code == 410


@removals
@pytest.mark.parametrize(("on", "target"), [("execution", "held"), ("workflow", "bill*")])
async def test_a_hold_whose_row_was_deleted_still_holds(rig, tmp_path, removal, on, target):
    log, files = await filled(rig, tmp_path)
    await hold(log, target, on)
    with closing(sqlite3.connect(log.folder / "views.db")) as views, views:
        assert views.execute("DELETE FROM holds").rowcount == 1
    await remove(log, removal)
    await assert_kept(log, files)
    assert len(await log.history("held")) == 1


@removals
@pytest.mark.parametrize("older", ["NATS", "the data folder"])
async def test_a_hold_that_is_newer_than_a_backup_still_holds(rig, tmp_path, nats_server, removal, older):
    log, files = await filled(rig, tmp_path, nats_url=nats_server.url)
    backup = await back_up(log, nats_server, *([] if older == "NATS" else [log.folder]))
    await hold(log, "held")
    await put_back(log, nats_server, backup, lose_views=older == "NATS")

    refusals = await remove(log, removal)

    await assert_kept(log, files)
    assert "ebbtide restore" in refusals.get("store_ahead", refusals.get("rewind", ""))
    await log.close()
    await restore(log.settings, accept_partial=False)
    await log.reopen()
    await log.project()
    assert set(await remove(log, removal)) <= {"not_allowed"}
    await assert_kept(log, files)
    assert len(await log.history("held")) == 1


@removals
async def test_a_drill_heeds_a_hold_that_production_places_later(rig, tmp_path, drill, removal):
    log, files = await filled(rig, tmp_path)
    other = await drill(log)
    await hold(log, "held")
    await remove(other, removal)
    await assert_kept(other, files)


@removals
async def test_production_heeds_a_hold_that_a_drill_places(rig, tmp_path, drill, removal):
    log, files = await filled(rig, tmp_path)
    await hold(await drill(log), "held")
    refusals = await remove(log, removal)
    await assert_kept(log, files)
    assert "superseded" in refusals


async def test_an_installation_that_was_restored_elsewhere_destroys_nothing(rig, tmp_path, drill):
    log, _ = await filled(rig, tmp_path, prune_grace_secs=3600)
    await drill(log)
    await log.seal(execution("newer"))
    files = files_in(tmp_path, "*/parts/*") | files_in(log.folder, "hot/parts/*")
    files |= files_in(tmp_path, "archive/execution_id=*/*")
    tail = await log.bus.tails[0].state()

    refusals = await remove(log, "expiry")

    await assert_kept(log, files)
    assert await log.bus.tails[0].state() == tail
    assert "superseded" in refusals


async def test_a_hold_that_the_archive_has_lost_still_holds_and_fails_verify(rig, tmp_path):
    log, files = await filled(rig, tmp_path, replica_urls=None)
    await hold(log, "held")
    (entry,) = files_in(tmp_path, "archive/audit/**/*")
    entry.unlink()
    await remove(log, "expiry")
    await assert_kept(log, files)
    assert not await verifies(log)


@removals
async def test_a_read_only_drill_changes_nothing_and_leaves_production_at_work(rig, tmp_path, drill, removal):
    log, files = await filled(rig, tmp_path, snapshot_url=tmp_path / "snapshots")
    await archive(log, execution("open", outcome=None))
    await hold(log, "open")
    await keep_snapshots(log)

    def shared():
        return {name: files_in(tmp_path / name) for name in ("archive", "replica", "snapshots")}

    before = shared()
    other = await drill(log, read_only=True)
    await other.seal(execution("only-in-the-drill"))
    refusals = await remove(other, removal) | await attempt(hold(other, "held"))
    refusals |= await attempt(keep_snapshots(other))

    assert shared() == before
    assert set(refusals) == {"read_only"}
    assert len(await other.history("held")) == 1
    assert await other.history("open") == execution("open", outcome=None)
    assert await verifies(other)
    assert await remove(log, removal) == {}
    assert [path.name for path in files if path.exists()] == ["manifest.json"]
    assert await verifies(log)


async def test_a_drill_is_put_to_work_by_a_second_restore(rig, tmp_path, drill):
    log, _ = await filled(rig, tmp_path)
    other = await drill(log, read_only=True)
    await other.seal(execution("newer"))
    await other.close()
    await restore(other.settings, accept_partial=False)
    await other.reopen()
    assert await work(other) == {}
    assert await other.history("newer", source="archive") == execution("newer")
    await log.restart()
    assert "superseded" in await work(log)
