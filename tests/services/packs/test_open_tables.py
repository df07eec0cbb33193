"""The packs as two Delta Lake tables."""

import shutil
from datetime import UTC, datetime

import polars as pl
import pyarrow as pa
import pytest
from deltalake import DeltaTable, QueryBuilder

from ebbtide.archive import object_copy
from ebbtide.domain.errors import UsageError
from ebbtide.stores.base import StoreDenied
from tests.services.packs.open_tables import ENGINES, completed, derived_text, extracts, shown, version
from tests.services.packs.packed import (
    EVENTS,
    INDEX,
    SPOIL,
    cases,
    erase,
    file_of,
    keep,
    late,
    let_labels_go,
    pack,
    packing,
    packs,
    pending,
    read,
    rest,
    secret,
)
from tests.services.pipeline.damage import flip, verify
from tests.services.pipeline.governed import confirm, ended, hold
from tests.support.rig import Crash, event, execution

A, B, C = (execution(key) for key in "abc")


@pytest.fixture
def merging_pairs(monkeypatch):
    monkeypatch.setattr("ebbtide.domain.packs._FEWEST_MERGED", 2)
    monkeypatch.setattr("ebbtide.domain.packs._LEAST_GROWTH", 1)


async def publish(log, *histories, prune=False):
    name = await pack(log, *histories, prune=prune)
    assert (await log.run("expirer")).failed == 0
    return name


async def problem(log):
    return (await log.status())["expiry"]["tables"]["problem"]


async def pack_twice(log, first, second):
    """One archiver sleeps over its pack, while another packs the same events and some more."""

    async def sleep(call):
        await log.seal(second)
        await (await log.start("archiver")).worker.run_pass()
        return await call.proceed()

    await log.seal(first)
    log.hook(sleep, method="create", containing=EVENTS, times=1)
    await log.run("archiver")
    assert len(pl.read_parquet(log.files(f"archive/{EVENTS}*.parquet"))) == 2 * len(first) + len(second)


def pack_bytes(log):
    return {
        path.name + path.parent.name: path.read_bytes() for path in log.files("archive/packs/*/0*.parquet")
    }


async def test_each_engine_reads_the_packs_own_files_wherever_the_bucket_is_moved(rig, tmp_path):
    log = await packing(rig, tmp_path)
    first = event(
        "é/1", "paid", time="2021-03-04T05:06:07.123456Z", body={"n": 1}, labels={"k": "v"}, refs=["r"]
    )
    odd = [first | {"workflow": "order"}, event("é/1", time="2021-03-05T00:00:00Z", outcome="completed")]
    names = {await publish(log, A), await publish(log, odd)}
    moved = shutil.move(log.folder / "archive", log.folder / "moved here")

    for table in (EVENTS, INDEX):
        listed = DeltaTable(moved / table).get_add_actions().column("path").to_pylist()
        assert set(listed) == {f"{name}.parquet" for name in names}
    for engine, rows_in in ENGINES.items():
        assert shown(log, engine, "moved here") == completed(a=A, **{"é/1": odd}), engine
        (row,) = (each for each in rows_in(moved / EVENTS).to_pylist() if each["event_type"] == "paid")
        assert (row["time"], row["body"], row["labels"], row["refs"]) == (
            datetime(2021, 3, 4, 5, 6, 7, 123456, UTC),
            '{"n": 1}',
            [("k", "v")],
            ["r"],
        )


async def test_statistics_let_an_engine_skip_files_and_change_no_answer(rig, tmp_path):
    log = await packing(rig, tmp_path)
    times = ["1969-07-20T20:17:00Z", "2021-03-04T00:00:00Z", "2021-06-04T23:59:59.999999Z"]
    for n, time in enumerate(times):
        await log.seal([event(f"e{n}", time=time, outcome="completed")])
        log.advance(1000)  # An end before 1970 counts from its receipt.
        await log.run("archiver")
    await keep(log, 1)
    for table, column in ((EVENTS, "time"), (INDEX, "started_at"), (INDEX, "completed_at")):
        delta = DeltaTable(log.folder / "archive" / table)
        bounds = pa.table(delta.get_add_actions(flatten=True))[f"max.{column}"].drop_null().to_pylist()
        assert sorted(str(each.date()) for each in bounds) == ["2021-03-05", "2021-06-05"]
        for n, time in enumerate(map(datetime.fromisoformat, times)):
            found = pl.scan_delta(delta).filter(pl.col(column) == time).collect()
            assert found["execution_id"].to_list() == [f"e{n}"]
        query = f"select max({column}) as latest from t where {column} > '2000-01-01'"
        for each in (query, query.partition(" where")[0]):
            answer = pa.table(QueryBuilder().register("t", delta).execute(each).read_all())
            assert answer["latest"].to_pylist() == [datetime.fromisoformat(times[-1])]


async def test_late_events_leave_one_current_row_and_copy_no_event(rig, tmp_path, merging_pairs):
    log = await packing(rig, tmp_path)
    await publish(log, execution("a", workflow="order"), B)
    failure = event(
        "a", event_id="late", time="2020-02-02T00:00:00Z", outcome="failed", labels={"why": "late"}
    )
    await pack(log, [failure], C, prune=False)
    expected = completed(a=[*A, failure], b=B, c=C)
    expected[1][0] = ("a", "failed", 3)
    for _ in range(3):  # Before their merge, beside it, and after it.
        await keep(log, 1)
        assert shown(log) == shown(log, "polars") == expected
    assert (len(packs(log)), len(extracts(log, INDEX)), extracts(log, EVENTS)) == (1, 1, [])
    (row,) = pl.read_delta(str(log.folder / "archive" / INDEX)).filter(execution_id="a").to_dicts()
    assert (row["workflow"], row["started_at"].month, row["completed_at"].month) == ("order", 1, 2)


async def test_a_pack_that_was_written_twice_shows_once_and_is_not_copied(rig, tmp_path):
    log = await packing(rig, tmp_path)
    await pack_twice(log, A + B, C)
    await keep(log, 1)
    assert (len(packs(log)), shown(log)) == (2, completed(a=A, b=B, c=C))
    assert log.files("archive/packs/*/_extracts/*") == []


async def test_of_packs_that_overlap_in_part_each_event_shows_once(rig, tmp_path, monkeypatch, merging_pairs):
    monkeypatch.setattr("ebbtide.archive.packs.events_file.GROUP_RAW_BYTES", 500)
    log = await packing(rig, tmp_path)
    await pack_twice(log, execution("a", 7) + execution("b", 7) + C, late("b"))
    expected = completed(a=execution("a", 7), b=execution("b", 7) + late("b"), c=C)
    for _ in range(3):
        await keep(log, 1)
        assert shown(log) == expected
    assert (len(packs(log)), len(extracts(log, EVENTS))) == (1, 1)
    assert [shown(log, engine) for engine in ENGINES] == [expected] * len(ENGINES)

    flip(extracts(log, EVENTS)[0], at=40)
    assert [(each.kind, each.repaired) for each in (await verify(log, repair=True)).findings] == [
        ("table", True)
    ]
    assert shown(log) == expected


@cases(("half", "how"), (EVENTS, "flipped"), (EVENTS, "missing"), (INDEX, "cut"), (INDEX, "missing"))
async def test_a_healed_history_shows_once(rig, tmp_path, half, how):
    log = await packing(rig, tmp_path)
    await publish(log, A, C, prune=True)
    name = await publish(log, late("a"), B)
    SPOIL[how](file_of(log, half, name))
    await rest(log, 2)
    log.advance(1)
    await rest(log, 2)
    assert (name in packs(log, EVENTS), shown(log)) == (False, completed(a=A + late("a"), b=B, c=C))


@pytest.mark.slow
async def test_a_history_that_spans_packs_has_one_row(rig, tmp_path, monkeypatch):
    monkeypatch.setattr(object_copy, "SEGMENT_BYTES", 500)
    monkeypatch.setattr("ebbtide.archive.packs.builder.MAX_ROWS", 2)
    log = await packing(rig, tmp_path)
    await log.seal(execution("long", 20))
    await log.run("archiver")
    await keep(log, 1)
    assert (len(packs(log)) > 2, shown(log)) == (True, completed(long=execution("long", 20)))


@pytest.mark.slow
async def test_a_history_that_began_in_the_other_layout_has_its_row_once_it_is_repacked(rig, tmp_path):
    log = await packing(rig, tmp_path, archive_layout="per-execution")
    await log.seal(A)
    await log.settle()
    with pytest.raises(UsageError, match="has no packs"):
        await log.command("expirer", "rebuild-tables")
    await log.restart(archive_layout="packed")
    await publish(log, late("a"), B)
    assert shown(log) == ({"a": ["late"], "b": ["0", "1"]}, [("b", "completed", 2)])
    await log.command("archiver", "repack", after="", dry_run=False)
    await keep(log, 1)
    assert shown(log) == completed(a=A + late("a"), b=B)


async def test_an_erasure_is_complete_only_when_no_log_entry_or_extract_tells_of_it(rig, tmp_path):
    log = await packing(rig, tmp_path)
    own_day = [secret("secret-x")[0] | {"time": "2011-11-11T00:00:00Z"}]
    names = [await publish(log, A, own_day), await publish(log, late("a"), late("secret-x"), prune=True)]
    assert all(each in derived_text(log) for each in ("secret", "2011-11-11", *names))
    log.fail(StoreDenied("no right to delete"), method="delete", containing="_delta_log")
    await erase(log, "secret-x")
    await keep(log)
    assert not set(names) & packs(log, EVENTS)
    assert await pending(log) == {"secret-x": {"tables": "no right to delete"}}

    log.hooks.clear()
    await keep(log, 1)
    assert (await pending(log), shown(log)) == ({}, completed(a=A + late("a")))
    assert [each for each in ("secret", "2011-11-11", "20111111", *names) if each in derived_text(log)] == []


async def test_a_reader_has_the_grace_and_an_erasure_waits_for_it(rig, tmp_path):
    log = await packing(rig, tmp_path)
    name = await publish(log, secret("x"), prune=True)
    await log.restart("expirer", prune_grace_secs=600)
    await erase(log, "x")
    await keep(log, 2)
    assert (packs(log), shown(log), name in derived_text(log)) == (set(), ({}, []), True)
    assert list((await pending(log))["x"]) == ["tables"]
    log.advance(1)
    await keep(log, 1)
    assert (await pending(log), name in derived_text(log)) == ({}, False)


@pytest.mark.slow
async def test_an_expired_id_that_is_used_again_shows_only_its_new_history(rig, tmp_path):
    log = await packing(rig, tmp_path)
    await publish(log, secret("old"), A, prune=True)
    await hold(log, "a")
    await confirm(log)
    await keep(log)
    assert (await pending(log), shown(log)) == ({}, completed(a=A))
    again = ended(log, "old", 3)
    await publish(log, again)
    assert (shown(log), "secret" in derived_text(log)) == (completed(a=A, old=again), False)


async def test_what_a_packer_writes_after_sleeping_through_an_erasure_never_enters(rig, tmp_path):
    async def sleep(call):
        await erase(log, "x")
        await log.settle("replicator", "pruner", "expirer")
        await let_labels_go(log)
        assert await pending(log) == {}
        return await call.proceed()

    log = await packing(rig, tmp_path)
    await log.seal(A + secret("x"))
    log.hook(sleep, service="archiver", method="create", containing=EVENTS, times=1)
    await log.run("archiver")
    for _ in range(2):
        await keep(log, 1)
        assert (shown(log), "secret" in derived_text(log)) == (completed(a=A), False)


async def test_packs_that_come_together_share_a_commit_and_a_quiet_table_costs_nothing(rig, tmp_path):
    log = await packing(rig, tmp_path, prune_enabled=False, expire_enabled=False)
    for events in (A, B):
        await pack(log, events, prune=False)
    await log.restart("expirer", archive_interval_secs=900)
    await keep(log, 1)
    assert (version(log), shown(log)) == (0, completed(a=A, b=B))
    for events in (C, execution("d")):
        await publish(log, events)
    assert version(log) == 0
    log.advance(0.01)
    await keep(log, 1)
    assert (version(log), shown(log)) == (1, completed(a=A, b=B, c=C, d=execution("d")))
    log.calls.clear()
    log.advance(0.05)
    await keep(log, 2)
    assert [call for call in log.calls if "packs/" in call.key] == []


@pytest.mark.slow
async def test_the_log_stays_short(rig, tmp_path, monkeypatch):
    monkeypatch.setattr("ebbtide.archive.tables.log._CHECKPOINT_EVERY", 3)
    log = await packing(rig, tmp_path, prune_enabled=False, expire_enabled=False)
    histories = {f"e{n}": execution(f"e{n}") for n in range(9)}
    for events in histories.values():
        await publish(log, events)
        assert len(log.files(f"archive/{EVENTS}_delta_log/*")) <= 4
    assert shown(log) == shown(log, "polars") == completed(**histories)


@cases("how", "cut", "missing", "flipped")
async def test_a_damaged_log_is_found_and_built_again(rig, tmp_path, how):
    log = await packing(rig, tmp_path)
    await publish(log, A)
    await publish(log, B)
    path = log.files(f"archive/{EVENTS}_delta_log/*")[0]
    flip(path, at=0) if how == "flipped" else SPOIL[how](path)
    assert [each.key for each in (await verify(log)).findings] == [f"{EVENTS}_delta_log/"]
    log.advance(0.1)
    await keep(log, 1)
    assert (shown(log), (await verify(log)).findings) == (completed(a=A, b=B), [])


@cases("place", "_extracts", "_delta_log")
async def test_what_the_store_spoils_as_it_is_written_is_not_built_on(rig, tmp_path, place):
    async def spoil(call):
        return await call.proceed(call.args[0], b"?" + call.args[1][1:])

    log = await packing(rig, tmp_path)
    await publish(log, A)
    more = late("a") if place == "_extracts" else []
    await pack(log, more, B, prune=False)
    log.hook(spoil, method="create", containing=INDEX + place, times=1)
    assert [(await keep(log, 1)).failed for _ in range(2)] == [1, 0]
    assert (shown(log), (await verify(log)).findings) == (completed(a=A + more, b=B), [])


async def test_a_failure_of_the_tables_is_named_and_holds_up_no_pack(rig, tmp_path, merging_pairs):
    log = await packing(rig, tmp_path)
    log.fail(RuntimeError("unforeseen"), method="create", containing="_delta_log")
    await pack(log, A)
    await pack(log, B)
    assert (await keep(log, 2)).failed == 1
    assert (len(packs(log, EVENTS)), await read(log, "a"), await problem(log)) == (1, A, "unforeseen")
    assert await log.metric("expirer", "tables_behind") == 1
    assert "tables_behind" in [each["kind"] for each in (await log.status())["problems"]]
    log.hooks.clear()
    await keep(log, 1)
    assert (shown(log), await problem(log)) == (completed(a=A, b=B), None)


@pytest.mark.slow
async def test_a_pack_whose_index_is_unreadable_is_left_out_by_name(rig, tmp_path):
    log = await packing(rig, tmp_path)
    await pack(log, A)
    name = await pack(log, B)
    SPOIL["cut"](file_of(log, INDEX, name))
    answer = await log.command("expirer", "rebuild-tables")
    assert (answer["packs"], name in answer["left_out"][0], shown(log)) == (1, True, completed(a=A))
    await keep(log, 1)
    assert name in await problem(log)


@pytest.mark.slow
@pytest.mark.parametrize("step", range(9))
async def test_a_crash_after_any_change_to_the_tables_is_made_good(rig, tmp_path, step):
    async def crash(call):
        answer = await call.proceed()
        if len(changes := [*seen, call]) > step:
            raise Crash
        seen[:] = changes
        return answer

    log, seen = await packing(rig, tmp_path), []
    await publish(log, A, secret("x"))
    name = await publish(log, late("a"), late("x"), prune=True)
    await erase(log, "x")
    for method in ("create", "replace", "delete"):
        log.hook(crash, method=method, containing="/_")
    with pytest.raises(Crash):
        await keep(log)
    log.hooks.clear()
    assert shown(log)[0]["a"] == ["0", "1", "late"]
    await log.restart("expirer")
    await keep(log)
    assert (await pending(log), shown(log)) == ({}, completed(a=A + late("a")))
    assert (name in derived_text(log), "secret" in derived_text(log)) == (False, False)


@pytest.mark.slow
async def test_an_expirer_that_sleeps_through_an_erasure_brings_nothing_back(rig, tmp_path):
    async def sleep(call):
        await other.worker.commands()["erase"]({"execution_id": "x", "reason": "asked", "by": "ann"})
        for _ in range(4):
            await log.project()
            for name in ("replicator", "pruner"):
                await log.run(name)
            await other.worker.run_pass()
        await log.project()
        assert await pending(log) == {}
        return await call.proceed()

    log = await packing(rig, tmp_path)
    await publish(log, A)
    name = await pack(log, B, secret("x"))
    other = await log.start("expirer")
    log.hook(sleep, method="create", containing="_delta_log", times=1)
    await keep(log, 1)
    assert shown(log) == completed(a=A, b=B)
    await keep(log, 2)
    assert (shown(log), name in derived_text(log)) == (completed(a=A, b=B), False)


async def test_a_foreign_optimize_is_found_and_its_copy_holds_up_an_erasure(rig, tmp_path):
    log = await packing(rig, tmp_path)
    await publish(log, A)
    await publish(log, secret("x"), prune=True)
    DeltaTable(log.folder / "archive" / EVENTS).optimize.compact()
    (copy,) = log.files(f"archive/{EVENTS}part-*")
    first, second = (await verify(log)).findings
    assert ("has run OPTIMIZE" in first.problem, second.key) == (True, EVENTS + copy.name)

    await erase(log, "x")
    await keep(log, 2)
    assert "has run OPTIMIZE" in (await pending(log))["x"]["tables"]
    before = pack_bytes(log)
    await log.command("expirer", "rebuild-tables")
    await keep(log, 1)
    assert (shown(log), pack_bytes(log)) == (completed(a=A), before)
    assert copy.name in (await pending(log))["x"]["tables"]
    copy.unlink()
    await keep(log, 1)
    assert (await pending(log), (await verify(log)).findings) == ({}, [])


async def test_a_foreign_vacuum_deletes_nothing_unless_it_is_forced_and_is_then_found(rig, tmp_path):
    log = await packing(rig, tmp_path)
    await publish(log, A, B)
    await publish(log, late("a"), prune=True)
    table, before = DeltaTable(log.folder / "archive" / INDEX), pack_bytes(log)
    table.vacuum(dry_run=False, full=True)
    with pytest.raises(Exception, match="retention"):
        table.vacuum(retention_hours=168, dry_run=False, full=True)
    assert pack_bytes(log) == before

    table.vacuum(retention_hours=0, enforce_retention_duration=False, dry_run=False, full=True)
    problems = [each.problem for each in (await verify(log)).findings]
    assert any("has run VACUUM" in each for each in problems)
    assert any("is missing" in each for each in problems)


@cases("store", "s3_url", "gcs_url", "azure_url")
@pytest.mark.slow
async def test_every_kind_of_store_gets_tables(rig, tmp_path, request, store):
    log = await packing(rig, tmp_path, archive_url=request.getfixturevalue(store))
    for events in (A + secret("x"), late("a")):
        await log.seal(events)
        await log.settle("replicator", "archiver", "pruner", "expirer")
    await erase(log, "x")
    await keep(log)
    assert await pending(log) == {}
    bucket = await (await log.service("expirer")).context.reader(log.settings.archive_url)
    async for entry in bucket.list("packs/"):
        (copy := log.folder / "archive" / entry.key).parent.mkdir(parents=True, exist_ok=True)
        copy.write_bytes((await bucket.get(entry.key)).data)
    assert (shown(log), "secret" in derived_text(log)) == (completed(a=A + late("a")), False)
