import asyncio
import hashlib
import json

import pytest

from ebbtide.stores.base import StoreError
from tests.services.pipeline.bucket import (
    archived_events,
    assert_drained,
    contents,
    manifest_of,
    outcomes,
    references_of,
    seal,
    segments_of,
)
from tests.support.rig import LONG_AGO, event, execution


def requests(log):
    return [(c.service, c.method, c.key) for c in log.calls if c.place == "archive"]


async def test_nothing_is_archived_or_pruned_by_default(rig):
    log = await rig(archive_enabled=None, prune_enabled=None)
    before = contents([await seal(log, execution("a"))])
    await log.settle()
    assert contents(log.parts) == before
    assert log.files("archive/*/*") == []
    assert await log.history("a", source="hot") == execution("a")


async def test_archiving_alone_keeps_every_part(rig):
    log = await rig(prune_enabled=None)
    before = contents([await seal(log, execution(name)) for name in "ab"])
    await log.settle()
    assert contents(log.parts) == before
    assert await log.facts("FloorAdvanced") == []
    for name in "ab":
        assert archived_events(log, name) == await log.history(name, source="hot") == execution(name)


async def test_a_running_execution_is_never_archived_and_keeps_its_first_event(rig):
    log, events = await rig(), execution("a", 3)
    await seal(log, events[:2] + execution("b"))
    log.advance(24 * 365)
    await log.settle()
    assert segments_of(log, "a") == []
    assert archived_events(log, "b") == execution("b")
    assert await log.history("a", source="hot") == events[:2]

    await seal(log, events[2:])
    await log.settle()
    await assert_drained(log, a=events, b=execution("b"))


async def test_wild_dates_pin_nothing_and_archive_nothing_that_runs(rig):
    log = await rig()
    times = {
        "future": "2099-01-01T00:00:00Z",
        "epoch": "1970-01-01T00:00:00Z",
        "first": "0001-01-01T00:00:00Z",
    }
    ended = {name: [event(name, time=time, outcome="failed")] for name, time in times.items()}
    ended["now"] = [event("now", outcome="completed")]
    running = [event("running", time=time) for time in times.values()]
    await seal(log, [each for events in ended.values() for each in events])
    pinned = await seal(log, running)
    log.advance(47)
    await log.settle()
    assert await log.facts("ExecutionArchived") == []  # A time that was never set counts from its receipt.

    log.advance(2)
    await log.settle()
    assert log.parts == [pinned]
    assert {name: archived_events(log, name) for name in ended} == ended
    assert segments_of(log, "running") == []
    assert await log.history("running", source="hot") == running


async def test_the_manifest_and_date_reference_have_the_published_fields(rig):
    log = await rig()
    described = {"workflow": "w", "kind": "k", "labels": {"order": "7"}, "parent_id": "p", "refs": ["r"]}
    end = "2020-01-03T04:05:06Z"
    await seal(log, [event("a", time=LONG_AGO, **described), event("a", time=end, outcome="failed")])
    await log.settle()
    (path,) = segments_of(log, "a")
    first, last = (json.loads(line)["global_sequence"] for line in path.read_bytes().splitlines())
    key = f"execution_id=a/events-{first:020d}-{last:020d}.jsonl"
    manifest = manifest_of(log, "a")
    segment = {
        "data_key": key,
        "data_sha256": hashlib.sha256(path.read_bytes()).hexdigest(),
        "record_count": 2,
        "min_sequence": first,
        "max_sequence": last,
    }
    reference = {
        "execution_id": "a",
        "status": "failed",
        "started_at": LONG_AGO,
        "completed_at": end,
        "record_count": 2,
        "data_key": key,
        "archived_at": manifest["archived_at"],
    }
    expected = described | segment | reference | {"schema_version": 1, "covered_through": last}
    assert {name: manifest[name] for name in expected} == expected
    assert [{name: each[name] for name in segment} for each in manifest["segments"]] == [segment]
    assert json.loads((log.folder / "archive/date=2020-01-01/execution_id=a.json").read_bytes()) == reference


async def test_an_execution_costs_ten_requests(rig):
    log = await rig()
    await seal(log, execution("a"))
    await log.settle()
    manifest = manifest_of(log, "a")
    gate = [
        ("pruner", "get", "execution_id=a/manifest.json"),
        ("pruner", "get", manifest["data_key"]),
        ("pruner", "get", "date=2020-01-01/execution_id=a.json"),
    ]
    assert [request for request in requests(log) if "execution_id=" in request[2]] == [
        ("archiver", "create", manifest["data_key"]),
        ("archiver", "get", manifest["data_key"]),
        ("archiver", "create", "execution_id=a/manifest.json"),
        ("archiver", "create", "date=2020-01-01/execution_id=a.json"),
        *gate,
        *gate,  # Again after the grace.
    ]
    assert await outcomes(log) == {"archived": 1, "verified_durable": 1, "indexed": 1}


@pytest.mark.parametrize("pruning", [True, False])
async def test_a_restart_asks_the_archive_nothing_about_what_is_known(rig, pruning):
    log = await rig(prune_enabled=pruning)
    await seal(log, [each for n in range(20) for each in execution(f"e{n}")])
    await log.settle()
    assert len(log.files("archive/*/manifest.json")) == 20
    log.calls.clear()
    await log.restart()
    await log.settle()
    # Each service checks these two as it starts, and never again while it is idle.
    assert {key for _, _, key in requests(log)} == {"ebbtide.json", "notes/position.json"}
    log.calls.clear()
    await log.settle()
    assert requests(log) == []


@pytest.mark.parametrize(("compression", "suffix"), [("none", ".jsonl"), ("gzip", ".gz"), ("zstd", ".zst")])
async def test_a_large_execution_is_cut_into_segments(rig, monkeypatch, compression, suffix):
    monkeypatch.setattr("ebbtide.archive.object_copy.SEGMENT_BYTES", 1000)
    log, events = await rig(archive_compression=compression), execution("a", 40)
    await seal(log, events[:17])
    await seal(log, events[17:])
    await log.settle()
    assert len(segments_of(log, "a")) > 3
    assert {path.suffix for path in segments_of(log, "a")} == {suffix}
    assert "data_key" not in manifest_of(log, "a")
    await assert_drained(log, a=events)
    assert await log.history("a", limit=7) == events


async def keep_nothing(call):
    return True


async def keep_other_bytes(call):
    key, data, *version = call.args
    return await call.proceed(key, data[:-9], *version)


@pytest.mark.parametrize("lie", [keep_nothing, keep_other_bytes])
@pytest.mark.parametrize("target", ["events-", "manifest.json", "date="])
async def test_a_store_that_lies_about_a_put_costs_no_hot_copy(rig, lie, target):
    log = await rig()
    before = contents([await seal(log, execution("a"))])
    for method in ("create", "replace"):
        log.hook(lie, place="archive", method=method, containing=target)
    await log.settle()
    assert contents(log.parts) == before
    assert await log.history("a", source="hot") == execution("a")
    assert (await outcomes(log)).keys() >= {
        "archive_failed",
        "index_failed" if "=" in target else "verify_failed",
    }

    log.hooks.clear()
    log.advance(1)
    await log.settle()
    await assert_drained(log, a=execution("a"))


async def test_more_failures_than_a_pass_holds_do_not_stop_the_rest(rig):
    log = await rig(archive_max_per_pass=3)
    bad, good = [f"bad{n}" for n in range(7)], [f"good{n}" for n in range(7)]
    pinned = await seal(log, [each for name in bad for each in execution(name)])
    await seal(log, [each for name in good for each in execution(name)])
    log.fail(StoreError("refused"), place="archive", containing="=bad")
    await log.settle()
    assert log.parts == [pinned]
    assert [archived_events(log, name) for name in good] == [execution(name) for name in good]
    assert await log.metric("archiver", "archive_failing_executions") == 7

    log.hooks.clear()
    log.advance(1)
    await log.settle()
    await assert_drained(log, **{name: execution(name) for name in bad})
    assert await log.metric("archiver", "archive_failing_executions") == 0


async def test_an_unforeseen_error_in_one_execution_holds_up_no_other(rig):
    log = await rig(archive_concurrency=1)
    pinned = await seal(log, execution("a"))
    await seal(log, execution("b"))
    log.fail(ValueError("a bug"), service="archiver", containing="execution_id=a")
    await log.settle()
    assert log.parts == [pinned]
    assert archived_events(log, "b") == execution("b")
    assert "a bug" in (await log.facts("ArchiveFailed"))[0]["error"]


async def test_executions_with_nothing_left_to_copy_cost_none_of_the_bound(rig):
    log = await rig(archive_max_per_pass=50)
    names = [f"e{n}" for n in range(6)]
    await seal(log, [each for name in names for each in execution(name)])
    log.fail(StoreError("down"), place="archive", containing="date=")
    await log.run("archiver")
    assert await outcomes(log) == {"archive_failed": 6, "index_failed": 6, "verified_durable": 6}

    log.hooks.clear()
    await log.restart("archiver", archive_max_per_pass=2)
    await (await log.service("archiver")).worker.run_pass()
    assert await outcomes(log) == {"already_archived": 6, "indexed": 6}
    await log.settle()
    await assert_drained(log, **{name: execution(name) for name in names})


async def test_two_archivers_and_two_pruners_at_once_make_one_copy(rig):
    log = await rig()
    histories = {f"e{n}": execution(f"e{n}") for n in range(10)}
    await seal(log, [each for events in histories.values() for each in events])
    await log.run("replicator")
    for name in ("archiver", "pruner", "pruner"):
        await asyncio.gather(
            *[running.worker.run_pass() for running in [await log.start(name) for _ in "12"]]
        )
    await log.settle()
    await assert_drained(log, **histories)
    assert await log.facts("ArchiveFailed") == await log.facts("ArchiveDamaged") == []
    commits = await log.facts("PartPruned")
    assert len({fact["part"] for fact in commits}) == 1


@pytest.mark.parametrize("asleep_before", ["events-", "manifest.json", "date="])
async def test_an_archiver_that_slept_undoes_nothing_of_a_later_one(rig, asleep_before):
    log, late = await rig(), [event("a", "late")]
    await seal(log, execution("a"))
    asleep, wake = asyncio.Event(), asyncio.Event()

    async def sleep(call):
        asleep.set()
        await wake.wait()
        return await call.proceed()

    log.hook(sleep, times=1, method="create", containing=asleep_before)
    sleeper = asyncio.create_task((await log.start("archiver")).worker.run_pass())
    await asleep.wait()
    await log.run("archiver")
    await seal(log, late)
    await log.settle()
    before = contents(log.files("archive/*/*"))
    wake.set()
    await sleeper
    await log.settle()
    assert contents(log.files("archive/*/*")) == before
    assert len(references_of(log, "a")) == 1
    await assert_drained(log, a=execution("a") + late)


async def test_stale_views_archive_once_and_delete_nothing_newer(rig, monkeypatch):
    async def behind(self):
        return False

    log, late = await rig(), [event("a", "late")]
    await seal(log, execution("a"))
    monkeypatch.setattr("ebbtide.views.log.CatchUp.wait", behind)
    log.projecting = False
    unknown = await seal(log, late)
    for _ in range(2):
        await log.run("archiver")
        await log.run("pruner")
    assert unknown in log.parts
    assert len(log.parts) == 2
    assert len(await log.facts("ExecutionArchived")) == 1

    log.projecting = True
    await log.settle()
    await assert_drained(log, a=execution("a") + late)
