import hashlib
from dataclasses import replace

import pytest

from ebbtide.deletion.facts import delete_old_versions, trim_behind
from ebbtide.domain.versions import Lock
from ebbtide.markers.trimmed import read_trimmed
from ebbtide.views.snapshots import Snapshot, upload
from tests.support.scene import OURS, Scene, Store, refused
from tests.support.versions import Versions


class Log(Scene):
    """Facts 1 to 6. The second is the last on its subject."""

    async def begin(self, folder):
        self.store, self.folder = Store("snapshots"), folder
        for shard in (0, 1, 0, 0, 0, 0):
            await self.publish(shard=shard)
        (folder / "0").write_bytes(b"rows")
        return self

    async def snapshot(self, position, incarnation=OURS.incarnation, token="a"):
        folder = f"views/{incarnation}/{position:020d}-{token}/"
        snapshot = Snapshot(1, folder, position, [hashlib.sha256(b"rows").hexdigest()])
        await upload(self.store, snapshot, self.folder)
        return snapshot

    async def trim(self, snapshot, through, *damaged):
        await trim_behind(self.bus, self.store, snapshot.key, through, *damaged)
        return list(self.facts.messages)


def keys_of(*snapshots):
    return {key for each in snapshots for key in (each.key, each.chunk_key(0))}


@pytest.mark.parametrize(
    ("position", "through", "left"),
    [
        (4, 9, [2, 5, 6]),
        (4, 3, [2, 4, 5, 6]),
        (4, 1, [2, 3, 4, 5, 6]),
        (4, 0, [1, 2, 3, 4, 5, 6]),
        (6, 6, [2, 6]),
    ],
)
async def test_facts_go_as_far_as_asked_and_covered_but_for_each_subjects_last(
    tmp_path, position, through, left
):
    log = await Log().begin(tmp_path)
    assert await log.trim(await log.snapshot(position), through) == left
    assert await read_trimmed(log.store, OURS) == min(position, through)
    assert any("trimmed" in key for key in log.store.objects) == (through > 0)


async def test_facts_go_two_hundred_at_a_time_and_a_purge_that_does_nothing_is_not_repeated(tmp_path):
    log, asked = await Log().begin(tmp_path), []
    for _ in range(400):
        await log.facts.append(log.bus.names.fact("TailTrimmed", 0), b"{}")

    async def purge(below, subject):
        asked.append(below)

    log.facts.purge = purge
    await log.trim(await log.snapshot(403), 403)
    assert asked == [201, 401, 404]


async def test_older_and_damaged_snapshots_go_and_the_rest_stay(tmp_path):
    log = await Log().begin(tmp_path)
    log.store.objects["other"] = b"not a snapshot"
    await log.snapshot(3), await log.snapshot(9, "earlier")
    ours, twin = await log.snapshot(4), await log.snapshot(4, token="b")
    newer, damaged = await log.snapshot(5), await log.snapshot(6)
    await log.trim(ours, 0, keys_of(damaged) | {ours.key})
    assert log.store.data.keys() == keys_of(ours, twin, newer) | {"other"}


async def test_a_snapshot_of_the_first_fact_outranks_any_from_before_a_restore(tmp_path):
    log = await Log().begin(tmp_path)
    await log.snapshot(9, "earlier")
    await log.trim(ours := await log.snapshot(1), 0)
    assert log.store.data.keys() == keys_of(ours)


async def test_a_snapshot_from_before_a_restore_covers_nothing(tmp_path):
    log = await Log().begin(tmp_path)
    ours, earlier = await log.snapshot(1), await log.snapshot(6, "earlier")
    assert await log.trim(earlier, 6) == [1, 2, 3, 4, 5, 6]
    assert log.store.data.keys() == keys_of(ours, earlier)


@pytest.mark.parametrize("code", ["read_only", "store_unmarked", "superseded", "snapshot_damaged"])
async def test_nothing_goes_without_a_whole_snapshot_in_our_own_store(tmp_path, code):
    log = await Log(read_only=code == "read_only").begin(tmp_path)
    older, ours = await log.snapshot(2), await log.snapshot(4)
    if code == "store_unmarked":
        log.store.unmount()
    elif code == "superseded":
        log.store.supersede()
    elif code == "snapshot_damaged":
        log.store.objects[ours.chunk_key(0)] = b"rot"
    with refused(code):
        await log.trim(ours, 4)
    assert len(log.facts.messages) == 6
    assert log.store.data.keys() == keys_of(older, ours)


async def test_the_copies_of_redacted_facts_go_though_each_is_its_subjects_last(tmp_path):
    log = await Log().begin(tmp_path)
    for original in (3, 4):
        await log.facts.append(log.bus.names.commits("redacted", original), b"")
    assert await log.trim(await log.snapshot(8), 7) == [2, 6, 8]


async def versioned(folder):
    """Return a log, a snapshot at 4, and old versions of snapshots at 3, at 4, and from before a restore."""
    log = await Log().begin(folder)
    versions = Versions(log.store)
    for position, incarnation in ((3, OURS.incarnation), (4, OURS.incarnation), (9, "earlier")):
        versions.put(f"views/{incarnation}/{position:020d}-b/snapshot.json")
    return log, await log.snapshot(4), versions


async def test_old_versions_of_earlier_snapshots_go_but_for_a_locked_one_which_is_named(tmp_path):
    log, snapshot, versions = await versioned(tmp_path)
    locked, same, _ = versions.old
    versions.locks[locked] = Lock(until=log.now())
    with refused("snapshot_stays", "Object Lock until 2030-01-01.* in s3://snapshots"):
        await delete_old_versions(log.bus, log.store, snapshot.key)
    assert list(versions.old) == [locked, same]
    versions.locks.clear()
    await delete_old_versions(log.bus, log.store, snapshot.key)
    assert list(versions.old) == [same]


@pytest.mark.parametrize("code", ["snapshot_damaged", "store_unmarked", "superseded", "snapshot_stays"])
async def test_old_versions_stay_without_a_sound_snapshot_in_our_own_store(tmp_path, code):
    log, snapshot, versions = await versioned(tmp_path)
    {
        "snapshot_damaged": lambda: log.store.objects.pop(snapshot.chunk_key(0)),
        "store_unmarked": log.store.unmount,
        "superseded": log.store.supersede,
        "snapshot_stays": lambda: log.store.answer("delete_version"),
    }[code]()
    with refused(code, "still holds" if code == "snapshot_stays" else None):
        await delete_old_versions(log.bus, log.store, snapshot.key)
    assert len(versions.old) == 3


async def test_a_drill_deletes_no_old_version(tmp_path):
    log, snapshot, versions = await versioned(tmp_path)
    drill = replace(log.bus, identity=replace(OURS, read_only=True))
    with refused("read_only"):
        await delete_old_versions(drill, log.store, snapshot.key)
    assert len(versions.old) == 3


async def test_old_versions_from_before_a_restore_go_behind_the_very_first_fact(tmp_path):
    log, _, versions = await versioned(tmp_path)
    await delete_old_versions(log.bus, log.store, (await log.snapshot(1)).key)
    assert ["earlier" in version.key for version in versions.old] == [False, False]
