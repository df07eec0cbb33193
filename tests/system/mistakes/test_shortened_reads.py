"""A history is read whole, or is an error, or is plainly marked incomplete."""

import asyncio
import json
import shutil

import pytest

from ebbtide.admin.restore import Refused, restore
from tests.services.export.conftest import cli  # noqa: F401
from tests.services.pipeline.bucket import manifest_path, references_of, seal, segments_of
from tests.services.pipeline.damage import flip, found
from tests.services.pipeline.test_restore import Disk, restored
from tests.support.rig import Crash, as_sent, event, execution

DONE = execution("done", 3)
LATE = event("done", "late")
OPEN = [event("open", body=n) for n in range(3)]
LINES = {"Accept": "application/x-ndjson"}
ARCHIVED = "/api/archive/executions/done"
OBJECTS = "/api/archive/objects/done"


async def errors(log, *routes):
    """What each route says is wrong, asked as JSON and as lines; None stands for a 200."""
    answers = [await log.api.get(route, headers=headers) for route in routes for headers in ({}, LINES)]
    return {None if answer.is_success else answer.json()["error"] for answer in answers}


@pytest.fixture
def commands_fail(cli, tmp_path):  # noqa: F811
    async def check(log, execution_id):
        output = tmp_path / "exported"
        await cli(log, "history", execution_id, status=1)
        for choice in ([execution_id], [], [execution_id, "--evidence"]):
            await cli(log, "export", *choice, "-o", output, status=1)
            assert not output.exists()

    return check


async def lose_nats(log):
    """Under another name, the log finds nothing of its own in NATS."""
    await log.close()
    log.given["log"] += "b"


async def test_an_older_nats_is_an_error_even_if_the_views_were_built_again_from_it(
    rig, nats_server, tmp_path, commands_fail
):
    log, disk = await rig(nats_url=nats_server.url), Disk(nats_server, tmp_path)
    await log.seal(OPEN[:1])
    await disk.save(log)
    await log.seal([*OPEN[1:], event("newer")])
    await log.restart()
    log.projecting = False
    (log.folder / "views.db").unlink()
    await disk.put_back(log)
    log.projecting = True
    await log.project()

    routes = [f"/api/executions{rest}" for rest in ("", "/open", "/open/events", "/newer/events")]
    assert await errors(log, *routes) == {"rewind"}
    await commands_fail(log, "open")

    await log.close()
    await restored(log)
    assert await log.history("open") == OPEN


async def test_an_older_nats_is_an_error_to_a_running_api_whose_views_lag(rig, nats_server, tmp_path):
    log, disk = await rig(nats_url=nats_server.url), Disk(nats_server, tmp_path)
    await log.seal(OPEN[:1])
    await disk.save(log)
    log.projecting = False
    await log.seal(OPEN[1:])
    assert await log.history("open") == OPEN

    nats_server.stop()
    shutil.rmtree(nats_server.data_dir)
    shutil.copytree(tmp_path / "saved", nats_server.data_dir)
    nats_server.start()
    while (said := await errors(log, "/api/executions/open/events")) & {"nats_unavailable"}:
        await asyncio.sleep(0.05)

    assert said == {"rewind"}


async def pruned_with_a_late_event(rig):
    log = await rig(compact_enabled=False)
    await log.seal([*DONE, *execution("other")])
    await log.settle()
    await log.seal([LATE])
    await lose_nats(log)
    return log


@pytest.mark.parametrize("harm", [lambda path: path.unlink(), flip], ids=["missing", "damaged"])
async def test_a_restore_without_a_manifest_keeps_its_segments_and_marks_the_history(
    rig, harm, commands_fail
):
    log = await pruned_with_a_late_event(rig)
    harm(manifest_path(log, "done"))
    with pytest.raises(Refused, match="execution_id=done/manifest"):
        await restore(log.settings, accept_partial=False)
    await restored(log, accept_partial=True)

    assert await errors(log, "/api/executions/done/events") == {"incomplete"}
    assert await errors(log, ARCHIVED, OBJECTS) == {"archive_corrupt"}
    await commands_fail(log, "done")

    await log.settle()
    assert await found(log) == []
    left = (await log.get("done", accept_incomplete=True)).json()
    assert (left["incomplete"], as_sent(left["records"])) == (True, [*DONE, LATE])
    assert (await log.api.get(ARCHIVED)).json()["incomplete"] is True
    assert await log.history("other") == execution("other")


@pytest.mark.parametrize("left", ["a date reference", "a cut segment"])
async def test_a_restore_that_finds_only_a_trace_of_a_history_serves_no_rest_of_it(rig, left):
    log = await pruned_with_a_late_event(rig)
    manifest_path(log, "done").unlink()
    if left == "a date reference":
        segments_of(log, "done")[0].unlink()
    else:
        references_of(log, "done")[0].unlink()
        segments_of(log, "done")[0].write_bytes(segments_of(log, "done")[0].read_bytes()[:-9])
    with pytest.raises(Refused, match="execution_id=done/manifest"):
        await restore(log.settings, accept_partial=False)
    await restored(log, accept_partial=True)
    await log.settle()

    assert await errors(log, "/api/executions/done/events") == {"incomplete"}
    assert await errors(log, ARCHIVED, "/api/executions/done/events?accept_incomplete=true") == {
        "archive_corrupt"
    }


async def test_a_segment_whose_manifest_was_never_written_is_no_loss(rig):
    log = await rig()
    await log.seal(DONE)
    log.fail(Crash(), method="create", containing="manifest.json", times=1)
    with pytest.raises(Crash):
        await log.run("archiver")
    assert segments_of(log, "done")
    await lose_nats(log)

    assert (await restored(log)).losses == []
    await log.settle()
    assert await log.history("done", source="archive") == DONE


async def test_what_is_left_of_an_erased_history_is_not_brought_back(rig):
    log = await rig(expire_enabled=True)
    await log.seal([*DONE, *execution("other")])
    await log.settle()
    (segment,) = segments_of(log, "done")
    data = segment.read_bytes()
    await log.command("expirer", "erase", execution_id="done", reason="asked", by="me")
    await log.settle("expirer")
    await lose_nats(log)
    manifest_path(log, "done").unlink()
    segment.write_bytes(data)

    assert (await restored(log)).archived_executions == 1
    assert await errors(log, "/api/executions/done/events?accept_incomplete=true") == {"erased"}


@pytest.mark.parametrize("lost", ["first", "late"])
async def test_every_route_tells_of_a_part_that_was_set_aside(rig, lost, commands_fail):
    log = await rig()
    part = await seal(log, DONE[:1])
    await log.seal(DONE[1:])
    if lost == "late":
        await log.settle()
        part = await seal(log, [LATE])
    await log.run("replicator")
    part.unlink()
    await log.command("pruner", "part-set-aside", part=part.name, reason="lost")
    if lost == "first":
        await log.settle()
    left = DONE[1:] if lost == "first" else DONE

    assert await errors(log, "/api/executions/done/events") == {"incomplete"}
    assert (await log.api.get(ARCHIVED, headers=LINES)).json()["error"] == "incomplete"
    assert (await log.api.get(ARCHIVED)).json()["incomplete"] is True
    lines = await log.api.get(f"{ARCHIVED}?accept_incomplete=true", headers=LINES)
    assert as_sent(map(json.loads, lines.text.splitlines())) == left
    segment = await log.api.get(OBJECTS, params={"name": segments_of(log, "done")[0].name})
    assert lines.headers["Ebbtide-Incomplete"] == segment.headers["Ebbtide-Incomplete"] == "true"
    await commands_fail(log, "done")


async def test_the_archive_routes_refuse_a_manifest_that_was_put_back(rig, commands_fail):
    log = await rig()
    await log.seal(DONE)
    await log.settle()
    older = manifest_path(log, "done").read_bytes()
    await log.seal([LATE])
    await log.settle()
    manifest_path(log, "done").write_bytes(older)

    assert await errors(log, "/api/executions/done/events", ARCHIVED, OBJECTS) == {"archive_corrupt"}
    await commands_fail(log, "done")


async def test_the_archive_routes_tell_of_sealed_events_that_are_not_archived_yet(rig):
    log = await rig()
    await log.seal(DONE)
    await log.settle()
    assert "partly_archived" not in (await log.api.get(ARCHIVED)).json()
    await log.seal([LATE])

    answer = (await log.api.get(ARCHIVED)).json()
    assert (answer["partly_archived"], as_sent(answer["records"])) == (True, DONE)
    assert (await log.api.get(ARCHIVED, headers=LINES)).headers["Ebbtide-Partly-Archived"] == "true"
