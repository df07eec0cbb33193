"""ARCHIVE_URL names a new place, a mistyped one, or an old backup."""

import shutil
import sqlite3
from contextlib import closing

import pytest

from tests.services.pipeline.governed import hold
from tests.services.pipeline.volume import events_in
from tests.support.rig import execution
from tests.system.mistakes.backups import Backup, are_intact, files_in, init, node, verifies, work

FIRST, SECOND, THIRD = map(execution, ("first", "second", "third"))


@pytest.fixture
async def log(rig, tmp_path):
    """Its archive is on the node, so the replica keeps the only off-node copy of what was pruned."""
    log = await node(rig, tmp_path, archive_url=tmp_path / "archive", policy_file=None)
    await log.seal(FIRST)
    await log.settle()
    assert log.parts == []
    assert on_replica(log) == FIRST
    return log


def on_replica(log):
    return events_in(log.folder.parent.glob("replica/parts/*"))


def off_node(folder):
    return f"file://{folder}?domain=c"


@pytest.mark.parametrize("place", ["missing", "empty", "after init"])
async def test_a_mistyped_archive_costs_the_replica_no_copy(log, tmp_path, place):
    if place != "missing":
        (tmp_path / "arhcive").mkdir()
    await log.restart(archive_url=off_node(tmp_path / "arhcive"))
    if place == "after init":
        assert "--new-archive" in await init(log)

    refusals = await work(log)

    assert on_replica(log) == FIRST
    assert files_in(tmp_path / "arhcive") == {}
    assert place == "missing" or "store_unmarked" in refusals
    await log.restart(archive_url=tmp_path / "archive")
    await log.seal(SECOND)
    assert await work(log) == {}
    assert (await log.history("first"), await log.history("second")) == (FIRST, SECOND)
    assert on_replica(log) == FIRST + SECOND
    assert await verifies(log)


async def test_with_a_new_archive_only_the_copies_that_it_holds_go(log, tmp_path):
    await log.restart(archive_url=off_node(tmp_path / "new"))
    await init(log, new_archive=True)
    await log.seal(SECOND)

    await work(log, rounds=4)

    assert on_replica(log) == FIRST
    assert log.parts == []
    assert await log.history("second", source="archive") == SECOND


async def test_an_archive_that_was_moved_whole_releases_the_copies(log, tmp_path):
    shutil.copytree(tmp_path / "archive", tmp_path / "moved")
    await log.restart(archive_url=off_node(tmp_path / "moved"))
    assert await work(log) == {}
    assert on_replica(log) == []
    assert await log.history("first", source="archive") == FIRST


async def test_an_archive_that_was_moved_in_part_releases_no_copy_of_what_it_lacks(log, tmp_path):
    await log.seal(SECOND)
    await log.settle()
    shutil.copytree(tmp_path / "archive", tmp_path / "moved")
    shutil.rmtree(tmp_path / "moved/execution_id=first")
    await log.restart(archive_url=off_node(tmp_path / "moved"))
    await work(log)
    assert on_replica(log)[:2] == FIRST


async def test_an_old_backup_of_the_archive_halts_until_it_is_accepted(log, tmp_path):
    shutil.copytree(tmp_path / "archive", tmp_path / "old")
    await log.seal(SECOND)
    await log.settle()
    await log.restart(archive_url=off_node(tmp_path / "old"))

    refusals = await work(log)

    assert on_replica(log)[-2:] == SECOND
    assert "--new-archive" in refusals["archive_behind"]
    assert not await verifies(log)
    await init(log, new_archive=True)
    await log.restart()
    await log.seal(THIRD)
    assert "archive_behind" not in await work(log, rounds=4)
    assert on_replica(log) == SECOND
    assert await log.history("third", source="archive") == THIRD


@pytest.mark.parametrize("views", ["current", "behind"])
async def test_an_older_archive_has_its_holds_back_before_any_service_uses_it(log, tmp_path, views):
    """A clean-up has no views to tell it of them."""
    backup = Backup(tmp_path / "archive")
    with (
        closing(sqlite3.connect(log.folder / "views.db")) as now,
        closing(sqlite3.connect(":memory:")) as old,
    ):
        now.backup(old)
        for target, action in (("first", "place"), ("other", "place"), ("other", "release")):
            await hold(log, target, action=action)
        await log.close()
        if views == "behind":
            old.backup(now)
    trail = files_in(tmp_path / "archive/audit")
    backup.put_back()

    await init(log, new_archive=True)

    assert len(trail) == 3
    assert files_in(tmp_path / "archive/audit") == trail
    await log.reopen()


async def test_an_archive_that_is_put_back_under_running_services_costs_no_file(rig, tmp_path):
    log = await node(rig, tmp_path, prune_grace_secs=3600, policy_file=None)
    backup = Backup(tmp_path / "archive")
    await log.seal(FIRST)
    await log.settle()
    assert await log.facts("PartPruned")
    files = files_in(tmp_path, "**/parts/*")
    backup.put_back()
    log.advance(2)

    refusals = await work(log, "pruner", "replicator")

    assert are_intact(files)
    assert "archive_behind" in refusals
