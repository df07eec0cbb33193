"""Status names each thing that is wrong, with what it is about and a command."""

import shlex
import shutil
from contextlib import closing

import pytest
from sqlalchemy import update

from ebbtide.cli.status_text import status_lines
from ebbtide.stores.base import Space
from ebbtide.views.database import Views
from ebbtide.views.tables import executions, shards
from ebbtide_api import governance
from tests.services.pipeline.governed import archive, confirm, ended, governed, scheduled_pass
from tests.services.pipeline.traces import erase, finish
from tests.services.pipeline.volume import bulky
from tests.support.rig import event, execution

NDJSON = {"Accept": "application/x-ndjson"}
ODD = '-it\'s "a"  run'


async def problems(log):
    """But for the services that the test has not run."""
    return [each for each in (await log.status())["problems"] if each["kind"] != "service_down"]


async def printed(log):
    return "\n".join(f"{heading}{text}" for heading, text in status_lines(await log.status()))


async def test_an_archive_that_is_gone_is_named_though_nothing_is_due(rig):
    log = await rig()
    await archive(log, ended(log, "a"))
    assert await problems(log) == []
    folder, away = log.folder / "archive", log.folder / "away"
    folder.rename(away)
    folder.mkdir()
    await log.settle()
    (problem,) = await problems(log)
    assert (problem["kind"], problem["command"]) == ("archive_unreachable", "ebbtide check archiver")
    assert f"{folder} has no marker" in problem["cause"]
    assert "  commandebbtide check archiver" in await printed(log)
    away.rename(folder)
    assert await problems(log) == []


@pytest.mark.parametrize("database", ["sqlite", pytest.param("postgres_url", marks=pytest.mark.slow)])
async def test_a_silent_run_that_holds_the_disk_is_named_behind_an_older_healthy_one(rig, request, database):
    log = await rig(**({} if database == "sqlite" else {"database_url": request.getfixturevalue(database)}))
    await log.seal([event("healthy"), event("small"), *bulky(ODD, 20, None)])
    assert await problems(log) == []
    log.advance(25)
    await log.seal([event("healthy")])
    # NATS stamps what it receives by the real clock.
    with closing(Views(log.settings.database_url, writable=True)) as views:
        heard = update(executions).where(executions.c.execution_id == "healthy")
        views.run_now(lambda connection: connection.execute(heard.values(last_received_at=log.clock.now())))
    status = await log.status()
    assert status["floor"]["blocked_by"] == "healthy"
    (problem,) = await problems(log)
    assert (problem["kind"], problem["execution_id"]) == ("stuck_execution", ODD)
    assert shlex.split(problem["command"]) == ["ebbtide", "abandon", "--", ODD]
    assert "1 more that are silent" in problem["cause"]
    assert 0.9 < status["hot"]["largest_silent"]["bytes"] / log.parts[0].stat().st_size <= 1


async def test_a_full_volume_is_named_before_a_write_fails(rig):
    log = await rig()
    await log.seal(execution("open", outcome=None))
    assert (await log.status())["hot"]["volume"]["total_bytes"] == shutil.disk_usage(log.folder).total

    async def full(call):
        return Space(10**9, 10**6)

    log.hook(full, method="space")
    hot, cold = await problems(log)
    assert (hot["kind"], hot["execution_id"], hot["part"]) == ("disk_full", "open", log.parts[0].name)
    assert "1.0 MB of 1.0 GB free" in hot["cause"] and "kept as running" in hot["cause"]
    assert "the volume of the archive is full" in cold["cause"]


async def test_an_unmet_target_names_the_largest_running_execution(rig):
    log = await rig(hot_target_bytes=1000)
    await log.seal([event("older"), *bulky(ODD, 10, None)])
    await log.run("pruner")
    (problem,) = await problems(log)
    assert (problem["kind"], problem["execution_id"]) == ("target_unmet", ODD)
    assert "running executions hold their only copies" in problem["cause"]
    assert shlex.split(problem["command"]) == ["ebbtide", "why", "--", ODD]


async def test_an_erasure_is_a_problem_until_every_place_is_free(rig, monkeypatch):
    log = await rig(expire_enabled=True)
    await log.seal([event(ODD), event("b"), event("kept")])
    await erase(log, ODD)
    await log.run("expirer")
    (problem,) = await problems(log)
    (request,) = (await log.api.get("/api/erasures")).json()["erasures"]
    assert (problem["kind"], problem["request_id"]) == ("erasure_pending", request["request_id"])
    assert (problem["execution_id"], problem["part"]) == (ODD, log.parts[0].name)
    assert f"1 left in parts (parts/{problem['part']} is yet to be rewritten)" in problem["cause"]
    assert problem["command"] == f"ebbtide erasures {request['request_id']}"
    assert "asked to" not in str(await log.status())

    monkeypatch.setattr(governance, "_ERASURES_SHOWN", 1)
    await erase(log, "b")
    assert (await problems(log))[1]["cause"] == "further erasures are not complete: 1"
    await finish(log)
    assert await problems(log) == []


async def test_a_braked_policy_is_a_problem_until_it_is_confirmed(rig, tmp_path):
    log = await governed(rig, tmp_path)
    await archive(log, ended(log, "a"))
    await scheduled_pass(log)

    async def reported():
        await log.run("expirer")
        offset, log.clock.offset = log.clock.offset, 0  # By a moved clock every heartbeat is stale.
        found = await problems(log)
        log.clock.offset = offset
        return [(each["kind"], each["command"]) for each in found]

    assert await reported() == [("policy_braked", "ebbtide policy confirm")]
    await confirm(log)
    assert await reported() == []


async def test_bytes_received_stay_counted_when_their_parts_have_gone(rig):
    log = await rig()
    await log.seal(execution("a", 50))
    received = sum(
        len(line) + 1
        for line in (await log.api.get("/api/executions/a/events", headers=NDJSON)).content.splitlines()
    )
    await log.settle()
    status = await log.status()
    kept = sum(count for name, count in status["footprint"].items() if name.endswith("_bytes"))
    assert log.parts == []
    assert status["savings"] == {"received_bytes": received, "kept_bytes": kept, "whole": True}
    assert f"kept in all, of {received / 1000:.1f} kB received" in await printed(log)

    # As in views that an earlier release wrote.
    with closing(Views(log.settings.database_url, writable=True)) as views:
        views.run_now(lambda c: c.execute(update(shards).values(received_bytes=None, received_all=None)))
    await log.seal(execution("b", 50))
    assert "kept in all, of at least" in await printed(log)


async def test_one_shard_that_is_nearly_full_is_named_though_the_others_are_empty(rig):
    log = await rig(shard_count=2, tail_max_bytes=2**23)
    for _ in range(7):
        assert "tail_filling" not in {each["kind"] for each in await problems(log)}
        await log.append([event("a", body="x" * 10**6)])
    assert "tail_filling" in {each["kind"] for each in await problems(log)}
