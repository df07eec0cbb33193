"""A bad pack is healed while the hot copy lasts; after that it is a named error, and only for its own."""

from itertools import product

import pytest

from ebbtide.admin.initialise import initialise
from ebbtide.admin.restore import Refused
from ebbtide.archive.packs.builder import put_fence
from ebbtide.domain.errors import EbbtideError
from ebbtide.stores.base import StoreError
from tests.services.packs.packed import (
    EVENTS,
    INDEX,
    SPOIL,
    cases,
    erase,
    file_of,
    freeze,
    from_the_bucket,
    keep,
    late,
    listed,
    pack,
    packing,
    packs,
    pending,
    read,
    rest,
    restored,
    secret,
    stored_text,
    without_views,
)
from tests.services.pipeline.damage import verify
from tests.support.rig import Crash, execution

EVERY_WAY = cases(("half", "how"), *product([INDEX, EVENTS], SPOIL))
TWO_WAYS = pytest.mark.parametrize(("half", "how"), [(EVENTS, "flipped"), (INDEX, "cut"), (INDEX, "missing")])


async def assert_healed(log, spoiled, **histories):
    await rest(log, 2)
    log.advance(1)  # The pruner waits before it tries a refused part again.
    await rest(log, 2)
    await log.restart("api")
    assert log.parts == []
    assert {key: await log.history(key, source="archive") for key in histories} == histories
    assert spoiled not in packs(log, EVENTS)
    page = await verify(log)
    assert (page.findings, page.unreferenced, (await keep(log, 1)).failed) == ([], [], 0)


@EVERY_WAY
async def test_before_pruning_a_pack_is_healed_even_if_it_has_only_late_events(rig, tmp_path, half, how):
    log = await packing(rig, tmp_path)
    await pack(log, execution("a"))
    name = await pack(log, late("a"), execution("b"), prune=False)
    SPOIL[how](file_of(log, half, name))
    await assert_healed(log, name, a=execution("a") + late("a"), b=execution("b"))


@TWO_WAYS
@pytest.mark.slow
async def test_during_the_grace_a_pack_is_healed_from_the_retired_part(rig, tmp_path, half, how):
    log = await packing(rig, tmp_path, prune_grace_secs=600)
    name = await pack(log, execution("a"), execution("b"), prune=False)
    await log.settle("replicator", "pruner")
    assert log.parts
    assert await log.history("a", source="archive")
    SPOIL[how](file_of(log, half, name))
    for _ in range(3):
        log.advance(1)
        await rest(log, 1)
    await assert_healed(log, name, a=execution("a"), b=execution("b"))


@TWO_WAYS
@pytest.mark.slow
async def test_verify_repairs_a_pack_from_the_parts(rig, tmp_path, half, how):
    log = await packing(rig, tmp_path)
    name = await pack(log, execution("a"), execution("b"), prune=False)
    SPOIL[how](file_of(log, half, name))
    assert {each.repaired for each in (await verify(log)).findings} == {False}
    assert {each.repaired for each in (await verify(log, repair=True)).findings} == {True}
    await assert_healed(log, name, a=execution("a"), b=execution("b"))


@EVERY_WAY
async def test_after_pruning_it_is_a_named_error_for_its_own_executions(rig, tmp_path, half, how):
    log = await packing(rig, tmp_path)
    await pack(log, execution("a"), execution("before"))
    name = await pack(log, late("a"), execution("b"))
    await pack(log, execution("after"), secret("x"))
    await keep(log, 1)
    SPOIL[how](file_of(log, half, name))
    left = {path: path.read_bytes() for path in log.files(f"archive/packs/*/{name}*")}
    expected = dict.fromkeys("ab", "archive_corrupt") | {key: execution(key) for key in ("before", "after")}

    assert {key: await read(log, key) for key in expected} == expected
    assert {key: await from_the_bucket(log, key) for key in expected} == expected
    async with without_views(log):
        assert {key: await from_the_bucket(log, key) for key in expected} == expected
        assert await from_the_bucket(log, "never") == "not_found"
        unlisted = {"b"} if (half, how) == (INDEX, "missing") else set()
        assert await listed(log) == (sorted({*expected, "x"} - unlisted), 0)

    findings = (await verify(log, repair=True)).findings
    named = {each.kind for each in findings} - {"pack"}
    assert (named, any(each.repaired for each in findings)) == ({"history of 'a':", "history of 'b':"}, False)

    await erase(log, "x")
    await rest(log)
    assert (await pending(log), "secret" in stored_text(log)) == ({}, False)
    assert {path: path.read_bytes() for path in left} == left
    assert {key: await read(log, key) for key in expected} == expected


@TWO_WAYS
@pytest.mark.slow
async def test_a_restore_never_passes_a_damaged_history_for_a_whole_one(rig, tmp_path, half, how):
    log = await packing(rig, tmp_path, replica_urls=tmp_path / "replica")
    await pack(log, execution("a"), execution("other"))
    name = await pack(log, late("a"), execution("b"))
    await rest(log, 1)
    SPOIL[how](file_of(log, half, name))
    if half == INDEX:
        with pytest.raises(Refused, match=name):
            await restored(log).__aenter__()
    async with restored(log, accept_partial=True) as new:
        assert await read(new, "other") == execution("other")
        for key in "ab":
            assert await read(new, key) in ("archive_corrupt", "incomplete")
            assert await from_the_bucket(new, key) == "archive_corrupt"


@pytest.mark.slow
async def test_a_restore_loses_nothing_by_a_damaged_index_whose_records_the_parts_hold(rig, tmp_path):
    log = await packing(rig, tmp_path, replica_urls=tmp_path / "replica")
    await pack(log, execution("a"))
    await rest(log, 1)
    name = await pack(log, late("a"), execution("b"), prune=False)
    await log.settle("replicator")
    SPOIL["cut"](file_of(log, INDEX, name))
    async with restored(log) as new:
        assert (await read(new, "a"), await read(new, "b")) == (execution("a") + late("a"), execution("b"))


@pytest.mark.slow
async def test_a_pack_of_which_nothing_can_be_read_never_shortens_a_history(rig, tmp_path):
    log = await packing(rig, tmp_path)
    await pack(log, execution("a"), execution("before"))
    name = await pack(log, late("a"), execution("b"))
    await pack(log, execution("after"))
    for half in (EVENTS, INDEX):
        SPOIL["cut"](file_of(log, half, name))
    assert (await read(log, "a"), await read(log, "before")) == ("archive_corrupt", execution("before"))
    async with without_views(log):
        assert await from_the_bucket(log, "a") == "archive_corrupt"
        assert await from_the_bucket(log, "after") == execution("after")
        assert await listed(log) == (["a", "after", "before"], 1)


async def test_an_index_that_rots_after_the_expirer_has_read_it_holds_up_no_other_erasure(rig, tmp_path):
    log = await packing(rig, tmp_path)
    name = await pack(log, execution("a"), execution("stuck"))
    await pack(log, execution("b"), secret("x"))
    await keep(log, 1)
    SPOIL["flipped"](file_of(log, INDEX, name))
    await erase(log, "stuck")
    await erase(log, "x")
    await rest(log)
    assert "secret" not in stored_text(log)
    ((key, places),) = (await pending(log)).items()
    assert (key, name in places["packs"]) == ("stuck", True)

    await erase(log, "a")
    log.advance(1)
    await rest(log)
    assert (await pending(log), name in packs(log, EVENTS)) == ({}, False)


async def test_a_pack_with_no_readable_file_holds_up_an_erasure_until_an_operator_deletes_it(rig, tmp_path):
    log = await packing(rig, tmp_path)
    name = await pack(log, execution("a"), secret("x"), prune=False)
    file_of(log, INDEX, name).unlink()
    SPOIL["cut"](events := file_of(log, EVENTS, name))
    await log.settle()
    await erase(log, "x")
    await rest(log)
    assert name in (await pending(log))["x"]["packs"]

    events.unlink()
    log.advance(1)
    await rest(log)
    assert (await pending(log), await read(log, "a")) == ({}, execution("a"))


async def test_a_crash_while_a_damaged_pack_is_deleted_leaves_nothing_for_good(rig, tmp_path):
    log = await packing(rig, tmp_path)
    name = await pack(log, execution("a"), prune=False)
    SPOIL["cut"](file_of(log, INDEX, name))
    await log.settle()
    log.fail(Crash(), after=True, service="expirer", method="delete", times=1)
    with pytest.raises(Crash):
        await keep(log)
    await log.restart("expirer")
    await assert_healed(log, name, a=execution("a"))
    assert await from_the_bucket(log, "never") == "not_found"


@cases("spoil", "damage", "cold")
async def test_one_bad_pack_does_not_keep_its_neighbours_from_merging(rig, tmp_path, spoil):
    log = await packing(rig, tmp_path)
    names = [await pack(log, execution(f"e{n}"), prune=False) for n in range(9)]
    SPOIL["cut"](file_of(log, EVENTS, names[4])) if spoil == "damage" else freeze(log, EVENTS + names[4])
    await keep(log, 4)
    assert (len(packs(log)), names[4] in packs(log)) == (2, True)


@cases("kept", "other bytes", "nothing")
@cases("key", EVENTS, INDEX, "ebbtide.json")
async def test_a_put_that_was_acknowledged_and_not_kept_prunes_nothing(rig, tmp_path, key, kept):
    async def lie(call):
        return kept == "nothing" or await call.proceed(call.key, b"x" + call.args[1][1:], *call.args[2:])

    log = await packing(rig, tmp_path)
    await log.seal(execution("a"))
    method = "replace" if key == "ebbtide.json" else "create"
    log.hook(lie, place="archive", method=method, containing=key, times=1)
    assert (await log.run("archiver")).failed == (method == "create")
    if method == "create":
        await log.settle("replicator", "pruner")
        assert log.parts
    log.advance(1)
    await assert_healed(log, "", a=execution("a"))
    assert len(packs(log, EVENTS)) == 1


@pytest.mark.slow
async def test_no_pack_is_written_while_the_marker_does_not_say_so(rig, tmp_path):
    async def keep_nothing(call):
        return True

    log = await packing(rig, tmp_path)
    await log.seal(execution("a"))
    log.hook(keep_nothing, place="archive", method="replace", containing="ebbtide.json")
    with pytest.raises(EbbtideError, match="does not keep"):
        await log.run("archiver")
    assert log.files("archive/packs/*/*") == []
    log.hooks.clear()
    await assert_healed(log, "", a=execution("a"))


async def test_a_marker_that_is_written_anew_does_not_hide_the_packs_from_an_erasure(rig, tmp_path):
    log = await packing(rig, tmp_path)
    await pack(log, execution("a"), secret("x"))
    (log.folder / "archive/ebbtide.json").unlink()
    await initialise(log.settings, new_archive=True)
    await log.restart()
    await erase(log, "x")
    await rest(log)
    assert (await pending(log), "secret" in stored_text(log)) == ({}, False)
    assert await read(log, "a") == execution("a")


@cases("halves", [EVENTS, INDEX], [EVENTS])
async def test_a_pack_in_cold_storage_stops_only_what_needs_it(rig, tmp_path, halves):
    log = await packing(rig, tmp_path)
    name = await pack(log, execution("cold"), execution("stuck"))
    await pack(log, execution("warm"), secret("x"))
    rotten = await pack(log, execution("rotten"))
    SPOIL["flipped"](file_of(log, EVENTS, rotten))
    freeze(log, *(half + name for half in halves))
    await log.restart()

    assert (await read(log, "cold"), await read(log, "warm")) == ("cold_storage", execution("warm"))
    async with without_views(log):
        assert await from_the_bucket(log, "cold") == "cold_storage"
        assert await from_the_bucket(log, "warm") == execution("warm")
        assert (await listed(log))[0][-2:] == ["warm", "x"]
    page = await verify(log, repair=True)
    assert [name in each for each in page.cold] == [True]
    assert {rotten in each.key for each in page.findings} == {True}

    await erase(log, "stuck")
    await erase(log, "x")
    await log.seal(late("warm") + late("cold"))
    await rest(log)
    assert (list(await pending(log)), await read(log, "warm")) == (
        ["stuck"],
        execution("warm") + late("warm"),
    )
    failed = {
        (each["execution_id"], each["error"].split(":")[0]) for each in await log.facts("ArchiveFailed")
    }
    assert failed == {("cold", "cold_storage"), ("rotten", "archive_corrupt")}

    log.hooks.clear()
    log.advance(1)
    await rest(log)
    assert (await pending(log), await read(log, "cold")) == ({}, execution("cold") + late("cold"))


async def test_a_successor_that_another_expirer_has_fenced_holds_up_no_erasure(rig, tmp_path):
    log = await packing(rig, tmp_path, prune_grace_secs=600)
    old = await pack(log, execution("a"), secret("b"), prune=False)
    await erase(log, "b")
    await log.run("expirer")
    await log.run("expirer")
    (successor,) = packs(log) - {old}
    file_of(log, INDEX, successor).unlink()
    await put_fence(await (await log.service("expirer")).context.writer(log.settings.archive_url), successor)
    for _ in range(5):
        log.advance(1)
        await rest(log, rounds=1)
    assert (await pending(log), await read(log, "a")) == ({}, execution("a"))
    assert "secret" not in stored_text(log)


@pytest.mark.parametrize("lost", [[EVENTS], [INDEX], [EVENTS, INDEX]])
async def test_a_repeat_does_not_take_the_place_of_a_record_that_is_lost(rig, tmp_path, lost):
    log = await packing(rig, tmp_path)
    first = await pack(log, sent := execution("a", steps=1))
    await pack(log, late("a") + sent, prune=False)
    for half in lost:
        file_of(log, half, first).unlink()
    await log.seal(late("a", "later"))
    await rest(log, 2)
    assert await read(log, "a") == "archive_corrupt"


async def test_a_pack_is_written_again_from_the_objects_of_one_that_it_never_announced(rig, tmp_path):
    log = await packing(rig, tmp_path)
    await log.seal(execution("a") + secret("x"))
    log.fail(
        Crash(), service="archiver", method="create", containing="packs/executions/", after=True, times=1
    )
    with pytest.raises(Crash):
        await log.run("archiver")
    (name,) = packs(log)
    hidden = file_of(log, INDEX, name).rename(tmp_path / "index")
    await log.restart(archive_layout="per-execution")
    await log.settle("archiver")
    assert log.files("archive/execution_id=a/events-*")
    hidden.rename(file_of(log, INDEX, name))
    file_of(log, EVENTS, name).unlink()
    await erase(log, "x")
    await rest(log)
    assert (await pending(log), await read(log, "a"), name in packs(log)) == ({}, execution("a"), False)


async def test_work_that_failed_while_the_clock_was_ahead_is_tried_again_once_it_is_right(rig, tmp_path):
    log = await packing(rig, tmp_path)
    await pack(log, execution("a"), secret("x"))
    await erase(log, "x")
    log.step_clock(2 * 365 * 24)
    log.fail(
        StoreError("it is down"), service="expirer", method="create", containing="packs/events/0", times=1
    )
    assert (await keep(log, 1)).failed
    log.step_clock(-2 * 365 * 24)
    await rest(log)
    assert (await pending(log), "secret" in stored_text(log)) == ({}, False)
