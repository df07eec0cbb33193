"""What status says of trouble, and the commands that end it."""

import json
import re

import pytest

from ebbtide import __version__
from ebbtide.bus.heartbeats import Heartbeat, send_heartbeat
from ebbtide.bus.pauses import Pause, Paused, set_pause
from ebbtide.cli.status_text import status_lines
from ebbtide.config.shared import shared_settings
from ebbtide.domain.eligibility import is_parked
from ebbtide.domain.errors import EbbtideError
from ebbtide.stores.base import StoreDenied
from tests.support.rig import Crash, event, execution


async def said(log, kind):
    """Return the printed lines about one kind of problem."""
    status = await log.status()
    status["problems"] = [problem for problem in status["problems"] if problem["kind"] == kind]
    return "\n".join(text for heading, text in status_lines(status) if heading in ("Problem", "  remedy"))


async def stages(log, **params):
    status = (await log.api.get("/api/status", params=params)).json()
    return {each["stage"]: each for each in status["stages"] if each["count"]}, status["backlog"]


async def test_status_names_a_stuck_execution_and_its_remedy(rig):
    log = await rig()
    await log.seal(execution("it's stuck", outcome=None))
    assert await said(log, "stuck_execution") == ""
    log.advance(25)
    assert "ebbtide abandon 'it'\"'\"'s stuck'" in await said(log, "stuck_execution")


async def test_status_names_a_dead_replica_and_its_remedy(rig, tmp_path):
    (tmp_path / "dead").write_text("not a folder")
    log = await rig(replica_urls=tmp_path / "dead")
    await log.run("replicator")
    text = await said(log, "replica_down")
    assert str(tmp_path / "dead") in text
    assert "bring it back" in text


async def test_status_names_a_dead_worker_and_its_remedy(rig):
    log = await rig()
    await log.run("pruner")
    assert "pruner" not in await said(log, "service_down")
    log.advance(0.02)
    assert "the pruner is stale" in (text := await said(log, "service_down"))
    assert "ebbtide run pruner" in text


async def test_status_names_services_whose_settings_disagree(rig):
    log = await rig()
    for service, hours in (("archiver", 1), ("pruner", 48)):
        log.given["retention_hours"] = hours
        beat = Heartbeat(service, "x", __version__, settings=shared_settings(log.settings, service))
        await send_heartbeat(log.bus, beat)
    assert "EBBTIDE_RETENTION_HOURS is 1.0 for archiver; 48.0 for pruner" in await said(
        log, "settings_disagree"
    )


async def test_a_denied_bucket_is_named_then_parked_and_retried_on_request(rig):
    log = await rig(archive_interval_secs=10**6)
    await log.seal(execution("a"))
    log.fail(StoreDenied("AccessDenied"), place="archive", method="create", containing="execution_id=")
    await log.run("archiver")
    text = await said(log, "archive_failing")
    assert "store_denied: AccessDenied" in text
    assert "ebbtide check" in text
    assert (await stages(log))[1]["executions"] == 0

    for _ in range(20):
        log.advance(24)
        await log.run("archiver")
    (failure,) = (await log.status())["archive"]["failures"]
    assert (failure["parked"], failure["attempt"], failure["stage"]) == (True, 17, "write")
    assert failure["key"].startswith("execution_id=a/events-")
    log.hooks.clear()
    await log.settle()
    assert len(log.parts) == 1

    answer = await log.command("archiver", "retry-failed", ids=["a", "b"])
    assert answer == {"retried": 1, "not_failing": ["b"]}
    await log.settle()
    assert await log.history("a", source="archive") == execution("a")


def test_an_outage_of_some_hours_parks_nothing_however_short_the_interval():
    assert not is_parked(3600, 1)
    assert not is_parked(90, 900)
    assert is_parked(110, 900)


async def test_a_dead_archivers_work_is_listed_as_stale_and_returns_by_itself(rig):
    log = await rig()
    await log.seal(execution("a"))
    log.fail(Crash(), place="archive", method="create", containing="manifest", times=1)
    with pytest.raises(Crash):
        await log.run("archiver")
    await log.project()
    assert (await log.command("archiver", "retry-failed", stale_after_seconds=300))["retried"] == 0
    assert (await log.command("archiver", "retry-failed", stale_after_seconds=0))["retried"] == 1
    await log.restart("archiver")
    await log.settle()
    assert await log.history("a", source="archive") == execution("a")


@pytest.mark.parametrize("database", ["sqlite", "postgresql"])
async def test_stages_count_bytes_and_narrow_to_a_workflow(rig, request, database):
    log = await rig(
        **({"database_url": request.getfixturevalue("postgres_url")} if database != "sqlite" else {})
    )
    recent = [event("recent", outcome="failed", workflow="b")]
    await log.seal(execution("due", 4, workflow="a") + execution("open", outcome=None, workflow="a") + recent)
    await log.append([event("new")])
    found, backlog = await stages(log)
    assert list(found) == ["unsealed", "running", "within_window", "due"]
    assert backlog["bytes"] == found["due"]["bytes"] > found["running"]["bytes"] > 0
    assert found["due"]["lag_seconds"] < 600
    assert list((await stages(log, workflow="b"))[0]) == ["within_window"]
    assert (await log.api.get("/api/status?workflow=c")).status_code == 404

    await log.restart(archive_enabled=False, prune_enabled=False)
    assert (await stages(log))[1]["bytes"] == 0


async def test_the_backlog_has_a_rate_and_an_eta_by_bytes(rig):
    log = await rig(archive_max_per_pass=1)
    await log.seal(execution("small", 1))
    await log.seal([each | {"time": "2021-01-01T00:00:00Z"} for each in execution("large", 30)])
    worker = (await log.service("archiver")).worker
    await worker.run_pass()
    await send_heartbeat(log.bus, Heartbeat("archiver", "x", __version__, report=worker.report()))
    await log.project()
    backlog = (await stages(log))[1]
    assert 0 < backlog["progress"] < 0.1
    assert backlog["eta_seconds"] == round(backlog["bytes"] / backlog["bytes_per_second"])


async def test_the_next_step_follows_a_rollout(rig, tmp_path):
    log, steps = await rig(archive_enabled=False, prune_enabled=False), []
    await log.seal(execution("a"))
    replica = f"{tmp_path / 'replica'}?domain=other"
    for settings, service in (
        ({}, "replicator"),
        ({"replica_urls": replica}, "replicator"),
        ({"archive_enabled": True}, "replicator"),
        ({}, "archiver"),
        ({"prune_enabled": True}, "pruner"),
    ):
        await log.restart(**settings)
        await log.run(service)
        steps.append((await log.status())["next_step"]["step"])
    assert steps == ["add_replica", "archive_only", "drain", "verify_then_prune", "done"]


async def test_archive_now_takes_a_finished_execution_heals_it_and_never_a_running_one(rig):
    log, finished = await rig(prune_enabled=False), [event("a", outcome="completed")]
    await log.seal([*finished, event("open")])
    with pytest.raises(EbbtideError, match="running"):
        await log.command("archiver", "archive", execution_id="open", force=True)
    await set_pause(log.bus, "archiver", Pause(True, "test"))
    with pytest.raises(Paused):
        await log.command("archiver", "archive", execution_id="a")

    for outcome in ("archived", "already_archived"):
        assert (await log.command("archiver", "archive", execution_id="a", force=True))["outcome"] == outcome
    (segment,) = log.files("archive/execution_id=a/events-*")
    good = segment.read_bytes()
    segment.write_bytes(b"rot")
    await log.command("archiver", "archive", execution_id="a", force=True)
    assert segment.read_bytes() == good


async def test_compact_now_overrides_its_setting_only_by_force_and_never_the_gate(rig):
    log = await rig(compact_enabled=False)
    for n in range(3):
        await log.seal([event("open", event_id=str(n)), *execution(f"done{n}")])
    await log.settle()
    log.files("archive/execution_id=done1/events-*")[0].unlink()
    with pytest.raises(EbbtideError, match="--force"):
        await log.command("pruner", "compact")

    answer = await log.command("pruner", "compact", force=True)
    await log.run("pruner")

    assert (answer["before"]["parts"], answer["after"]["parts"], len(log.parts)) == (3, 1, 1)
    assert await log.history("done1", source="hot") == execution("done1")
    assert await log.history("done0", source="archive") == execution("done0")
    assert len(await log.history("open")) == 3


async def test_quarantine_is_listed_and_only_the_named_lines_go(rig):
    log = await rig()
    await log.bus.tails[0].append(log.bus.names.events(0), b'one\n\xff\n{"execution_id": "a"}')
    await log.seal()
    entries = (await log.command("pruner", "quarantine-list"))["entries"]
    assert [entry.get("line") for entry in entries] == ["one", None, '{"execution_id": "a"}']
    await log.command("pruner", "quarantine-remove", key=entries[0]["key"], ids=[entries[0]["id"]])
    (file,) = log.files("hot/quarantine/*")
    assert [json.loads(line)["global_sequence"] for line in file.read_text().splitlines()] == [1025, 1026]
    with pytest.raises(EbbtideError, match="not a quarantine file"):
        await log.command("pruner", "quarantine-remove", key="ebbtide.json", ids=[])


async def test_the_backlog_of_one_workflow_shows_its_own_progress(rig):
    log = await rig(archive_max_per_pass=1)
    for name in ("early-1", "early-2", "later-1"):
        ended = execution(name, workflow=name[:-2])
        ended[-1]["time"] = f"202{name[-1] if name[0] == 'e' else 3}-01-01T00:00:00Z"
        await log.seal(ended)
    archiver = (await log.service("archiver")).worker
    await archiver.run_pass()
    await archiver.finish_in_hand()
    await log.project()
    await send_heartbeat(log.bus, Heartbeat("archiver", "x", __version__, report=archiver.report()))

    async def backlog(workflow):
        status = (await log.api.get("/api/status", params={"workflow": workflow})).json()
        return dict(status_lines(status))["Backlog"]

    assert re.fullmatch(r"50% done, .* to go; .*/s, ETA .*", await backlog("early"))
    assert re.fullmatch(r"0% done, .* to go; waiting behind other workflows", await backlog("later"))


async def test_the_scan_counts_all_that_is_not_archived_and_not_only_its_batch(rig):
    log = await rig(archive_max_per_pass=1)
    recent = event("recent", outcome="completed")
    await log.seal([*execution("a"), *execution("b"), *execution("open", outcome=None), recent])
    archiver = (await log.service("archiver")).worker

    async def scan():
        return [await log.metric("archiver", f"archive_scan_{name}") for name in ("examined", "archivable")]

    await archiver.run_pass()
    assert await scan() == [4, 2]
    await log.settle("archiver")
    assert await scan() == [2, 0]


async def test_part_counts_follow_other_sealers_and_compactions(rig, caplog):
    caplog.set_level("INFO")
    log = await rig(prune_grace_secs=10**6, compact_max_parts=3, compact_enabled=False)
    other = await log.start("sealer")

    async def counted():
        await other.worker.run_pass()
        return other.context.metrics.registry.get_sample_value("ebbtide_manifest_parts")

    assert await counted() == 0
    for n in range(3):
        await log.seal([event("open", event_id=str(n))])
    log.advance(0.01)
    assert await counted() == 3
    await log.command("pruner", "compact", force=True)
    assert await counted() == len(log.parts) == 4
    assert [await log.metric("pruner", "compaction_parts", when=when) for when in ("before", "after")] == [
        3,
        1,
    ]
    assert "parts_before=3 parts_after=1" in caplog.text
