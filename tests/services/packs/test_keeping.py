"""Cutting, merging, rewriting and deleting packs, with crashes and races."""

import pytest

from ebbtide.archive import object_copy
from tests.services.packs.packed import (
    EVENTS,
    INDEX,
    cases,
    erase,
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
    secret,
    stored_text,
    without_views,
)
from tests.services.pipeline.damage import verify
from tests.services.pipeline.governed import confirm, ended, hold
from tests.services.pipeline.volume import bulky
from tests.support.rig import Crash, as_sent, execution


@pytest.fixture
def merging_pairs(monkeypatch):
    monkeypatch.setattr("ebbtide.domain.packs._FEWEST_MERGED", 2)
    monkeypatch.setattr("ebbtide.domain.packs._LEAST_GROWTH", 1)


async def test_a_pack_is_cut_when_it_is_full_or_has_waited(rig, tmp_path, monkeypatch):
    monkeypatch.setattr("ebbtide.domain.packs.CUT_EXECUTIONS", 3)
    log = await packing(rig, tmp_path, archive_interval_secs=600)
    await log.seal(execution("a") + execution("b"))
    assert 500 < (await log.run("archiver")).wake_in_seconds <= 600
    assert packs(log) == set()
    await pack(log, execution("c"), prune=False)
    await log.seal(execution("d"))
    await log.run("archiver")
    assert len(packs(log)) == 1
    log.advance(0.2)
    await log.run("archiver")
    assert (len(packs(log)), len(await log.facts("ExecutionArchived"))) == (2, 4)


@cases("recent", False, True)
async def test_a_pack_does_not_wait_when_the_hot_volume_needs_room(rig, tmp_path, recent):
    log = await packing(rig, tmp_path, archive_interval_secs=86_400, hot_target_bytes=5000)
    events = bulky("a", 10, "completed", recent=recent)
    await log.seal(events)
    await log.service("pruner")
    log.advance(1)
    await log.settle()
    assert (log.parts, await log.history("a", source="archive")) == ([], events)

    more = [each | {"event_id": f"late{n}"} for n, each in enumerate(events[:-1])]
    await log.seal(more)
    await log.settle()
    assert (log.parts, await log.history("a", source="archive")) == ([], events + more)


@pytest.mark.slow
async def test_a_reader_pages_on_while_its_packs_are_merged_and_deleted(rig, tmp_path, merging_pairs):
    log = await packing(rig, tmp_path, prune_grace_secs=0.000001)
    old = {await pack(log, execution("a", 3)), await pack(log, late("a"), execution("b"))}
    first = (await log.get("a", limit=1)).json()

    async def merge(call):
        await keep(log)
        return await call.proceed()

    log.hook(merge, service="api", method="get_range", times=1)
    others = (await log.get("a", after=first["next"])).json()["records"]
    assert as_sent(first["records"] + others) == execution("a", 3) + late("a")
    assert (len(packs(log)), old & packs(log, EVENTS)) == (1, set())


async def test_a_date_is_listed_whole_while_its_packs_are_merged(rig, tmp_path, merging_pairs):
    async def merge(call):
        await keep(log)
        return await call.proceed()

    log = await packing(rig, tmp_path)
    old = {await pack(log, execution(key), prune=False) for key in "ab"}
    log.hook(merge, service="api", method="get", containing=INDEX, times=1)
    assert await listed(log) == (["a", "b"], 0)
    assert not old & packs(log)


async def test_with_pruning_off_no_pack_is_merged_or_deleted(rig, tmp_path, merging_pairs):
    log = await packing(rig, tmp_path, expire_enabled=False)
    for key in "ab":
        await pack(log, execution(key), prune=False)
    for successors in (0, 1):
        await log.restart("expirer", prune_enabled=False)
        await keep(log, 2)
        assert len(packs(log, EVENTS)) == 2 + successors
        await log.restart("expirer", prune_enabled=True)
        await keep(log, 1)
    assert len(packs(log, EVENTS)) == 1


async def test_a_replaced_pack_goes_only_after_the_grace(rig, tmp_path):
    log = await packing(rig, tmp_path)
    await pack(log, execution("a"), secret("x"))
    await log.restart("expirer", prune_grace_secs=600)
    await erase(log, "x")
    await keep(log)
    assert (len(packs(log)), list(await pending(log)), await from_the_bucket(log, "x")) == (
        2,
        ["x"],
        "erased",
    )
    log.advance(1)
    await keep(log)
    assert (len(packs(log)), await pending(log), "secret" in stored_text(log)) == (1, {}, False)


@pytest.mark.slow
async def test_a_pack_stays_until_a_successor_reads_back(rig, tmp_path):
    log = await packing(rig, tmp_path)
    name = await pack(log, execution("a"), secret("x"))
    await erase(log, "x")
    await log.run("expirer")
    (successor,) = packs(log) - {name}
    assert name in packs(log, EVENTS)
    (log.folder / f"archive/{EVENTS}{successor}.parquet").unlink()
    await keep(log, 1)
    assert (name in packs(log, EVENTS), await read(log, "a")) == (True, execution("a"))
    for _ in range(2):
        log.advance(1)
        await keep(log)
    assert (await pending(log), await read(log, "a")) == ({}, execution("a"))
    assert {each.repaired for each in (await verify(log, repair=True)).findings} <= {True}
    await keep(log)
    assert successor not in packs(log)


async def test_a_crash_after_any_write_of_the_packer_or_the_keeper_is_made_good(rig, tmp_path):
    log = await packing(rig, tmp_path)
    await log.seal(execution("a") + execution("b") + secret("x"))

    async def crash(service, **step):
        log.fail(Crash(), after=True, service=service, times=1, **step)
        with pytest.raises(Crash):
            for _ in range(4):
                await log.run(service)
        await log.restart(service)
        assert await read(log, "a") == execution("a"), step

    for half in (EVENTS, INDEX):
        await crash("archiver", method="create", containing=half)
    await log.settle()
    await keep(log, 1)
    await erase(log, "x")
    for method in ("create", "delete"):
        for half in (EVENTS, INDEX):
            await crash("expirer", method=method, containing=half)
    await log.seal()  # The expirer has asked for one, to move the labels out of the last `PartSealed`.
    await log.settle("replicator", "pruner")
    await keep(log)
    page = await verify(log)
    assert (page.findings, page.unreferenced, await pending(log)) == ([], [], {})
    assert (await from_the_bucket(log, "b"), "secret" in stored_text(log)) == (execution("b"), False)


@pytest.mark.parametrize("half", [EVENTS, INDEX])
@pytest.mark.slow
async def test_what_a_packer_writes_after_sleeping_through_an_erasure_is_hidden_and_swept(
    rig, tmp_path, half
):
    async def sleep(call):
        await erase(log, "x")
        await log.settle("replicator", "pruner", "expirer")
        return await call.proceed()

    log = await packing(rig, tmp_path)
    await log.seal(execution("a") + secret("x"))
    log.hook(sleep, service="archiver", method="create", containing=half, times=1)
    await log.run("archiver")
    async with without_views(log):
        assert (await from_the_bucket(log, "x"), await listed(log)) == ("erased", (["a"], 0))
    log.advance(1)
    await rest(log)
    assert (await pending(log), "secret" in stored_text(log)) == ({}, False)
    assert await log.history("a", source="archive") == execution("a")


async def test_what_is_erased_while_a_pack_is_filled_is_left_out_of_it(rig, tmp_path):
    async def meanwhile(call):
        await erase(log, "m")
        return await call.proceed()

    log = await packing(rig, tmp_path)
    log.hook(meanwhile, service="archiver", place="hot", containing="parts/", times=1)
    await pack(log, execution("a"), secret("m"), execution("z"), prune=False)
    assert "secret" not in stored_text(log)
    assert [fact["execution_id"] for fact in await log.facts("ArchiveSkipped")] == ["m"]
    assert [await from_the_bucket(log, key) for key in "az"] == [execution("a"), execution("z")]


@pytest.mark.parametrize("method", ["create", "delete"])
@pytest.mark.slow
async def test_two_expirers_that_replace_the_same_packs_lose_nothing(rig, tmp_path, merging_pairs, method):
    async def overtake(call):
        for _ in range(3):
            await other.worker.run_pass()
        return await call.proceed()

    log = await packing(rig, tmp_path)
    await pack(log, execution("a"), secret("x"))
    await pack(log, late("a"), execution("b"))
    other = await log.start("expirer")
    await erase(log, "x")
    log.hook(overtake, service="expirer", method=method, containing=EVENTS, times=1)
    assert (await keep(log, 5)).failed == 0
    assert (len(packs(log, EVENTS)), await pending(log), "secret" in stored_text(log)) == (1, {}, False)
    assert (await read(log, "a"), await read(log, "b")) == (execution("a") + late("a"), execution("b"))


@pytest.mark.slow
async def test_a_long_history_whose_first_pack_is_written_twice_reads_once(rig, tmp_path, monkeypatch):
    monkeypatch.setattr(object_copy, "SEGMENT_BYTES", 500)
    monkeypatch.setattr("ebbtide.archive.packs.builder.MAX_ROWS", 2)
    log = await packing(rig, tmp_path)
    await log.seal(execution("long", 20))
    log.fail(Crash(), after=True, method="create", containing=INDEX, times=1)
    with pytest.raises(Crash):
        await log.run("archiver")
    assert await from_the_bucket(log, "long") == "not_found"
    await log.restart("archiver")
    await log.settle()
    assert (log.parts, await from_the_bucket(log, "long")) == ([], execution("long", 20))


@pytest.mark.slow
async def test_an_expired_id_is_forgotten_after_30_days_and_an_erased_one_never(rig, tmp_path):
    log = await packing(rig, tmp_path, policy="rules: [{name: old, expire_when: {older_than_days: 90}}]")
    await pack(log, secret("old"), secret("x"), execution("held"))
    await hold(log, "held")
    await erase(log, "x")
    await confirm(log)
    await keep(log)
    assert (await from_the_bucket(log, "old"), "secret" in stored_text(log)) == ("expired", False)
    log.advance(31 * 24)
    await keep(log)
    assert (await read(log, "old"), await from_the_bucket(log, "old")) == ("not_found", "not_found")
    assert (await read(log, "x"), await read(log, "held")) == ("erased", execution("held"))
    again = ended(log, "old", 3)
    await pack(log, again)
    assert await read(log, "old") == await from_the_bucket(log, "old") == again
    assert (await verify(log)).findings == []
