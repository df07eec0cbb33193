"""An audit entry that the log recorded is deleted or damaged: `verify` fails, names it, and mends it."""

import json
import shutil

import pytest

from ebbtide.stores.base import StoreError
from ebbtide_archiver import trail_verifier
from tests.compatibility.baselines import RELEASES, copy_files, opened
from tests.services.pipeline.bucket import contents
from tests.services.pipeline.damage import flip, found, verify
from tests.services.pipeline.governed import SERVICES, archive, confirm, ended, governed, hold
from tests.services.pipeline.test_restore import lose_node, restored
from tests.services.pipeline.test_snapshots import trim
from tests.services.pipeline.traces import erase


def trail(log):
    return log.files("archive/audit/*/*")


def key_of(path):
    return "/".join(path.parts[-3:])


def action_of(data):
    return json.loads(data.splitlines()[0])["action"]


async def named(log, **check):
    return {each.key: each.repaired for each in (await verify(log, **check)).findings}


@pytest.fixture
async def log(rig, tmp_path):
    """It has no replica, and an entry of each kind."""
    log = await governed(rig, tmp_path)
    await archive(log, ended(log, "old"), ended(log, "secret", 3))
    await hold(log, "a")
    await hold(log, "a", action="release")
    await hold(log, "w/*", on="workflow")
    await confirm(log)
    await erase(log, "secret")
    await log.settle(*SERVICES)
    log.advance(31 * 24)
    await log.settle(*SERVICES)
    actions = [action_of(path.read_bytes()) for path in trail(log)]
    assert actions == [
        "hold",
        "release",
        "hold",
        "expiry",
        "erasure",
        "erasure_completed",
        "tombstone_dropped",
    ]
    return log


async def test_each_lost_or_damaged_entry_is_named_and_written_again_from_the_log(log, monkeypatch):
    monkeypatch.setattr(trail_verifier, "_PAGE", 2)
    sound = contents(trail(log))
    for path in sound:
        for damage in (flip, lambda path: path.unlink()):
            damage(path)
            assert await named(log) == {key_of(path): False}
            assert await named(log, repair=True) == {key_of(path): True}
            assert contents(trail(log)) == sound
    assert await found(log) == []
    shutil.rmtree(log.folder / "archive/audit")
    assert await named(log, share=1e-9) == dict.fromkeys(map(key_of, sound), False)


async def test_a_snapshot_knows_every_entry_and_the_text_of_an_operators_decisions(log):
    sound = contents(trail(log))
    await hold(log, "last")
    await trim(log)
    await log.command("projector", "rebuild-views")
    for path in sound:
        path.unlink()
    by_operator = ("hold", "release", "erasure", "erasure_completed")
    mended = {key_of(path): action_of(data) in by_operator for path, data in sound.items()}
    assert await named(log, repair=True) == mended
    assert await named(log) == {key: False for key, yes in mended.items() if not yes}


async def test_an_entry_that_is_yet_to_be_written_is_not_lost(rig, tmp_path):
    log = await governed(rig, tmp_path)
    await hold(log, "a")
    log.fail(StoreError("down"), service="expirer", place="archive")
    with pytest.raises(Exception, match="not durable yet"):
        await hold(log, "b")
    assert len(trail(log)) == 1
    assert await found(log, without="expirer") == []
    with pytest.raises(Exception, match="down"):
        await found(log)


async def test_a_restore_from_a_trail_with_a_gap_shows_the_removal_that_has_no_entry(rig, tmp_path):
    away = {"replica_urls": f"file://{tmp_path}/replica?domain=b", "archive_url": tmp_path / "archive"}
    log = await governed(rig, tmp_path, **away)
    await archive(log, ended(log, "old"))
    await confirm(log)
    await log.settle(*SERVICES)
    for path in tmp_path.glob("*/audit/*/*"):
        path.unlink()
    await lose_node(log)
    await restored(log)
    (finding,) = (await verify(log)).findings
    assert (finding.kind, finding.key) == ("tombstone", "execution_id=old/manifest.json")
    assert "no audit entry" in finding.problem


@pytest.mark.parametrize("trimmed", [False, True])
async def test_entries_from_the_first_release_are_missed_too(tmp_path, trimmed):
    copy_files(RELEASES / "format-1-v0.1.0/data", tmp_path)
    async with opened(tmp_path) as log:
        await hold(log, "since the upgrade")
        *earlier, _ = trail(log)
        sound = contents(earlier)
        if trimmed:
            await trim(log)
        for path in tmp_path.glob("*/audit/*/*"):
            if path.name in {each.name for each in earlier}:
                path.unlink()
        # Once the facts are gone, those views know only the holds in force and the keys of removals.
        expected = {
            key_of(path): action_of(data) == "hold" or not trimmed
            for path, data in sound.items()
            if not (trimmed and b'"plain"' in data and action_of(data) in ("hold", "release"))
        }
        assert await named(log, repair=True) == expected
        assert all(path.read_bytes() == data for path, data in sound.items() if expected.get(key_of(path)))


@pytest.mark.slow
def test_the_command_exits_1_and_names_the_entry_until_it_is_repaired(system):
    up = system("--archive")
    up.cli("hold", "place", "order-17", "--reason", "case 2291")
    (entry,) = up.data_dir.glob("archive/audit/*/*")
    sound = entry.read_bytes()
    entry.unlink()
    done = up.cli("verify", check=False)
    assert done.returncode == 1 and key_of(entry) in done.stdout
    up.cli("verify", "--repair")
    assert entry.read_bytes() == sound
