"""`ebbtide repack`, whatever stops it or runs beside it."""

import json

import msgspec
import pytest

from ebbtide.archive import object_copy
from ebbtide.domain.errors import EbbtideError, UsageError
from ebbtide.domain.repack import RepackPage
from tests.compatibility.baselines import HERE, RELEASES, copy_files, opened
from tests.services.export.test_noetl_bucket import ID, RECORDS, write_bucket
from tests.services.packs.packed import (
    AT_ONCE,
    EVENTS,
    erase,
    file_of,
    freeze,
    from_the_bucket,
    keep,
    late,
    listed,
    packing,
    packs,
    pending,
    read,
    rest,
    secret,
    stored_text,
)
from tests.services.pipeline.bucket import contents
from tests.services.pipeline.damage import flip, verify
from tests.services.pipeline.governed import archive, confirm, ended
from tests.support.rig import Crash, execution

FIRST, SECOND = ("archiver", "repack"), ("expirer", "repack-finish")


async def old_archive(rig, tmp_path, *histories, **settings):
    log = await packing(rig, tmp_path, archive_layout="per-execution", **settings)
    await archive(log, *histories)
    await log.restart("archiver", archive_layout="packed")
    return log


async def half(log, which, **request):
    done = RepackPage(next="")
    while done.next is not None:
        done.add(msgspec.convert(await log.command(*which, after=done.next, **request), RepackPage))
    return done


async def repack(log):
    """Return what was left."""
    return (await half(log, FIRST)).left | (await half(log, SECOND)).left


def objects(log):
    return log.files("archive/execution_id=*/events-*") + log.files("archive/date=*/*")


@pytest.mark.slow
async def test_a_dry_run_changes_nothing_and_counts_what_a_run_moves(rig, tmp_path, monkeypatch):
    monkeypatch.setattr(object_copy, "SEGMENT_BYTES", 1000)
    monkeypatch.setattr("ebbtide_archiver.repacker.PAGE_EXECUTIONS", 1)
    monkeypatch.setattr("ebbtide.archive.remains._AT_ONCE", 2)
    histories = {key: execution(key, steps) for key, steps in (("a", 2), ("a/é", 2), ("long", 30))}
    log = await old_archive(rig, tmp_path, *histories.values(), archive_compression="zstd")
    before, last = contents(log.files("archive/**/*")), (await log.bus.lifecycle.stream.state()).last

    planned = await half(log, FIRST, dry_run=True)
    assert contents(log.files("archive/**/*")) == before
    assert (await log.bus.lifecycle.stream.state()).last == last
    assert (planned.executions, planned.objects) == (3, len(objects(log)) + 3)
    assert planned.objects > 9

    assert (await half(log, FIRST)).objects == (await half(log, SECOND)).objects == planned.objects
    assert log.files("archive/*=*/*") == []
    assert {key: await read(log, key) for key in histories} == histories
    assert sorted((await listed(log))[0]) == sorted(histories)
    assert (await verify(log)).findings == []


@pytest.mark.slow
async def test_it_needs_the_layout_and_deletes_only_with_pruning_on_and_after_the_grace(rig, tmp_path):
    log = await old_archive(rig, tmp_path, execution("a"), expire_enabled=False)
    await log.restart("archiver", "expirer", archive_layout="per-execution", prune_enabled=False)
    with pytest.raises(UsageError, match="ARCHIVE_LAYOUT"):
        await half(log, FIRST)
    await log.restart("archiver", archive_layout="packed")
    await half(log, FIRST)
    with pytest.raises(EbbtideError, match="PRUNE_ENABLED"):
        await half(log, SECOND)
    await log.restart("expirer", prune_enabled=True, prune_grace_secs=600)
    assert (await log.command(*SECOND))["wait_seconds"] > 0
    assert len(objects(log)) == 2
    log.advance(1)
    assert (await half(log, SECOND)).objects == 3


async def test_stopped_after_any_write_it_loses_nothing_and_resumes(rig, tmp_path):
    histories = {key: execution(key) for key in "ab"}
    log = await old_archive(rig, tmp_path, *histories.values())
    steps = [
        {"method": "replace", "containing": "ebbtide.json"},
        {"method": "create", "containing": EVENTS},
        {"method": "create", "containing": "packs/executions/"},
        {"method": "delete", "containing": "events-"},
        {"method": "delete", "containing": "manifest.json"},
    ]
    for step in steps:
        log.fail(Crash(), after=True, place="archive", times=1, **step)
        with pytest.raises(Crash):
            await repack(log)
        await log.restart("archiver", "expirer")
        assert {key: await read(log, key) for key in histories} == histories, step
        assert (await verify(log)).findings == [], step
    assert await repack(log) == {}
    await keep(log)
    page = await verify(log)
    assert (log.files("archive/*=*/*"), page.findings, page.unreferenced) == ([], [], [])


@pytest.mark.parametrize(
    "moment",
    [
        {"method": "create", "containing": EVENTS},
        {"method": "delete", "containing": "events-"},
        {"method": "delete", "containing": "manifest.json"},
    ],
    ids=["before the pack", "before the segments go", "before the manifests go"],
)
@pytest.mark.slow
async def test_it_brings_back_no_removal_and_loses_no_late_event(rig, tmp_path, moment):
    async def meanwhile(call):
        await erase(log, "erased")
        await confirm(log)
        await log.seal(late("late"))
        await rest(log, 2)
        happened.append(True)
        return await call.proceed()

    log, happened = await packing(rig, tmp_path, archive_layout="per-execution"), []
    young = {key: ended(log, key, 3) for key in ("kept", "late")}
    await archive(log, *young.values(), secret("erased"), secret("expired"))
    await log.restart("archiver", archive_layout="packed")
    log.hook(meanwhile, place="archive", times=1, **moment)
    await repack(log)
    assert happened
    for key in ("erased", "expired"):
        assert (await read(log, key), await from_the_bucket(log, key)) == (key, key)

    assert await repack(log) == {}
    await rest(log)
    assert (objects(log), await pending(log), "secret" in stored_text(log)) == ([], {}, False)
    assert (await read(log, "kept"), await read(log, "late")) == (young["kept"], young["late"] + late("late"))
    assert (await verify(log)).findings == []


async def test_an_erasure_that_is_completed_while_a_page_is_read_is_not_written_again(rig, tmp_path):
    async def meanwhile(call):
        stored = await call.proceed()
        await erase(log, "m")
        await keep(log, 2)
        assert len(await log.facts("ErasureCompleted")) == 1
        return stored

    log = await old_archive(rig, tmp_path, execution("a"), secret("m"), execution("z"))
    log.hook(meanwhile, service="archiver", method="get", containing="=m/events-", times=1)
    await half(log, FIRST)
    assert (len(packs(log)), "secret" in stored_text(log)) == (1, False)
    assert (await half(log, SECOND)).executions == 2
    assert (await read(log, "a"), await read(log, "z")) == (execution("a"), execution("z"))


async def test_the_damaged_the_cold_and_the_foreign_stay_as_they_are_and_are_counted(rig, tmp_path):
    names = ("good", "segment", "manifest", "cold", "colder")
    log = await old_archive(rig, tmp_path, *map(execution, names))
    await log.restart("archiver", archive_layout="per-execution")
    await archive(log, late("segment"))
    await log.restart("archiver", archive_layout="packed")
    write_bucket(log.folder / "archive")
    flip(log.files("archive/execution_id=segment/events-*")[-1])
    flip(log.folder / "archive/execution_id=manifest/manifest.json")
    freeze(log, "=cold/events-", "=colder/manifest")
    staying = contents([path for path in log.files("archive/*=*/*") if "=good" not in str(path)])

    for _ in range(2):
        assert await repack(log) == {
            "that are damaged: run `ebbtide verify --repair`": 2,
            "that are in cold storage: restore them in their bucket": 2,
            "that this log did not archive": 1,
        }
    assert (contents(log.files("archive/*=*/*")), len(packs(log))) == (staying, 1)
    assert await read(log, "good") == execution("good")
    assert (await log.api.get(f"/api/archive/executions/{ID}")).json()["records"] == RECORDS


async def test_objects_stay_if_their_pack_goes_bad_and_then_stand_in_for_it(rig, tmp_path):
    log = await old_archive(rig, tmp_path, execution("a"))
    await half(log, FIRST)
    (name,) = packs(log)
    flip(file_of(log, EVENTS, name), at=40)
    assert sum((await half(log, SECOND)).left.values()) == 1
    assert len(objects(log)) == 2
    assert await repack(log) == {}
    await keep(log)
    assert (objects(log), await read(log, "a")) == ([], execution("a"))
    assert {each.repaired for each in (await verify(log, repair=True)).findings} <= {True}


@pytest.mark.skipif(not HERE.exists(), reason=f"the folder names its replica through {HERE}")
async def test_the_first_release_s_data_folder_is_repacked_whole(tmp_path):
    release = RELEASES / "format-1-v0.1.0"
    copy_files(release / "data", tmp_path)
    expected = json.loads((release / "expected.json").read_text())
    async with opened(tmp_path, archive_layout="packed", archive_interval_secs=AT_ONCE) as log:
        await log.project()
        assert (await half(log, FIRST)).executions == (await half(log, SECOND)).executions > 0
        assert {key: await log.history(key) for key in expected["histories"]} == expected["histories"]
        assert {(await log.get(key)).status_code for key in expected["gone"]} == {410}
        page = await verify(log)
        assert (page.findings, page.unreferenced) == ([], [])


async def test_objects_that_are_announced_after_their_repack_do_not_strand_late_events(rig, tmp_path):
    log = await old_archive(rig, tmp_path, execution("a"))
    stale = (await log.bus.lifecycle.last("ExecutionArchived", 0)).fact
    assert (await repack(log), objects(log)) == ({}, [])
    await log.bus.lifecycle.publish(stale, 0)
    await log.restart("archiver", archive_layout="per-execution")
    await log.seal(late("a"))
    for _ in range(3):
        await rest(log, 1)
        log.advance(1)
    assert (log.parts, await read(log, "a")) == ([], execution("a") + late("a"))
