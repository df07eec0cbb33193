import json
import secrets
import shutil

import pytest

from ebbtide.admin import restore as restoring
from ebbtide.admin import restored_facts as announcing
from ebbtide.admin.initialise import initialise
from ebbtide.admin.restore import Refused, restore
from ebbtide.domain.errors import EbbtideError, Halted, NewerFormat
from ebbtide.domain.times import HOUR, parse_time
from ebbtide.markers.marker import WrongStore
from tests.services.pipeline.bucket import archived_events, contents, manifest_path, seal
from tests.services.pipeline.damage import flip, found, keep_snapshots
from tests.services.pipeline.volume import bulky
from tests.support.rig import Crash, event, execution
from tests.support.unlocked import purge

DONE = execution("done", 3, labels={"k": "v"})
# Without ids, nothing but its sequence keeps an event from appearing twice.
OPEN = [event("open", body=n) for n in range(6)]


@pytest.fixture
def node(rig, tmp_path):
    """A log whose replica and archive lie outside its own folder."""

    def make(**settings):
        away = {
            "replica_urls": f"file://{tmp_path}/replica?domain=b",
            "archive_url": f"file://{tmp_path}/archive?domain=c",
            "compact_enabled": False,
        }
        return rig(**away | settings)

    return make


async def fill(log):
    await log.seal(DONE)
    await log.seal(OPEN[:1])
    await log.seal(OPEN[1:2])
    await log.settle()
    assert await log.history("done", source="archive") == DONE
    return log


async def lose_node(log):
    """Under another name, the log finds nothing of its own in NATS."""
    await log.close()
    shutil.rmtree(log.folder)
    log.folder.mkdir()
    log.given["log"] = f"t{secrets.token_hex(6)}"


async def restored(log, accept_partial=False):
    report = await restore(log.settings, accept_partial=accept_partial)
    await log.reopen()
    await log.project()
    return report


async def records(log, *ids):
    return [(await log.get(each)).raise_for_status().json()["records"] for each in ids]


async def newest_sequence(log, execution_id="open"):
    return (await records(log, execution_id))[0][-1]["global_sequence"]


def copies(log):
    return sorted(log.folder.parent.glob("replica/parts/*"))


@pytest.mark.parametrize("setup", ["sqlite", "postgresql", "four shards"])
async def test_a_lost_node_comes_back_equal_and_goes_on_above_every_sequence(node, request, setup):
    settings = {"shard_count": 4} if setup == "four shards" else {}
    if setup == "postgresql":
        settings["database_url"] = request.getfixturevalue("postgres_url")
    log = await fill(await node(**settings))
    others = [f"run/{n}" for n in range(8)]
    await log.seal([event(name) for name in others])
    await log.settle()
    before = await records(log, "done", "open", *others)
    listing = (await log.api.get("/api/executions")).json()
    await log.append([event("open", "never replicated")])
    highest = await newest_sequence(log)
    await lose_node(log)
    if setup == "postgresql":
        log.given["database_url"] = request.getfixturevalue("postgres_server").new_url()

    report = await restored(log)

    assert (report.part_records, report.archived_records, report.losses) == (10, 3, [])
    assert report.recovered_through in {history[-1]["received_at"] for history in before[2:]}
    assert await records(log, "done", "open", *others) == before
    assert (await log.api.get("/api/executions")).json() == listing
    endings = [event(name, outcome="failed", time="2020-01-01T00:00:00Z") for name in ("open", *others)]
    await log.seal([*endings, event("done", "late")])
    assert await newest_sequence(log) > highest
    await log.settle()
    assert log.parts == copies(log) == []
    assert await log.history("open", source="archive") == [*OPEN[:2], endings[0]]
    assert await log.history("done", source="archive") == [*DONE, event("done", "late")]
    assert await found(log) == []


async def test_a_working_log_is_refused_and_so_is_another_logs_nats(node, rig):
    log, other = await fill(await node()), await rig()
    await log.append(OPEN[2:])
    await other.append(OPEN)
    with pytest.raises(Refused, match="already holds this log"):
        await restore(log.settings, accept_partial=True)
    assert await log.history("open") == OPEN
    await lose_node(log)
    log.given["log"] = other.given["log"]
    with pytest.raises(WrongStore, match="another log"):
        await restore(log.settings, accept_partial=True)
    assert await other.history("open") == OPEN


@pytest.mark.parametrize(
    ("harm", "said", "left"),
    [
        (lambda log: copies(log)[0].unlink(), "tail messages 2-2", {"open": OPEN[1:2], "done": DONE}),
        (lambda log: flip(copies(log)[1], 20), "no copy of these parts", {"open": OPEN[:1], "done": DONE}),
        (lambda log: shutil.rmtree(log.folder.parent / "archive"), "archive is missing", {"open": OPEN[:2]}),
        (
            lambda log: next(log.folder.parent.glob("archive/*/manifest.json")).unlink(),
            "manifests",
            {"open": OPEN[:2], "done": "incomplete"},
        ),
        (
            lambda log: [shutil.rmtree(each) for each in log.folder.parent.glob("archive/*=*")],
            "empty",
            {"open": OPEN[:2]},
        ),
        (
            lambda log: flip(*log.folder.parent.glob("archive/*/manifest.json")),
            "manifests",
            {"open": OPEN[:2], "done": "incomplete"},
        ),
        (lambda log: shutil.rmtree(log.folder.parent / "replica"), "no replica", {"done": DONE}),
    ],
    ids=[
        "gap",
        "damaged part",
        "no archive",
        "no manifest",
        "empty archive",
        "damaged manifest",
        "no replica",
    ],
)
async def test_a_known_loss_must_be_accepted(node, harm, said, left):
    log = await fill(await node())
    await lose_node(log)
    harm(log)
    with pytest.raises(Refused, match=f"(?s){said}.*--accept-partial"):
        await restore(log.settings, accept_partial=False)
    assert log.files("**/*") == []
    assert said in " ".join((await restored(log, accept_partial=True)).losses)
    await log.settle()
    for name in ("open", "done"):
        if left.get(name) == "incomplete":
            assert (await log.get(name)).json()["error"] == "incomplete"
        elif name in left:
            assert await log.history(name) == left[name]
        else:
            assert (await log.get(name)).status_code == 404


async def test_kept_copies_bring_back_what_was_archived_on_the_lost_node(node, tmp_path):
    log = await node(folder=tmp_path / "n", archive_url=tmp_path / "n/archive", compact_enabled=True)
    running, finished = bulky("open", 1, outcome=None), bulky("done", 6)
    await log.seal([*finished, *running, *OPEN[:2]])
    await log.settle()
    assert await log.facts("PartsCompacted")
    assert len(copies(log)) == 2
    await lose_node(log)
    await restored(log, accept_partial=True)
    assert await log.history("open") == running + OPEN[:2]
    await log.settle()
    assert await log.history("open") == running + OPEN[:2]
    assert archived_events(log, "done") == finished
    assert await found(log) == []


@pytest.mark.slow
async def test_a_restored_log_is_restored_again_and_reuses_no_sequence(node):
    log = await fill(await node())
    sent = OPEN[:2]
    for number, replicated in enumerate([False, True, True], 2):
        highest = await newest_sequence(log)
        await lose_node(log)
        assert (await restored(log)).losses == []
        assert (await log.history("open"), await log.history("done")) == (sent, DONE)
        await log.seal(OPEN[number : number + 1])
        assert await newest_sequence(log) > highest
        if replicated:
            await log.settle()
            sent = [*sent, OPEN[number]]


async def test_evicted_parts_stay_on_the_replica_and_are_served(node):
    log = await node(hot_target_bytes=3000)
    events = bulky("open", 6, outcome=None)
    for first in (0, 2, 4):
        await log.seal(events[first : first + 2])
    await log.settle()
    assert len(await log.facts("PartEvicted")) >= 2
    await lose_node(log)
    assert (await restored(log)).parts_left_on_replicas == 2
    assert sum(part.stat().st_size for part in log.parts) <= 3000
    assert await log.history("open") == events
    assert await found(log) == []
    await log.seal([ending := event("open", outcome="failed", time="2020-01-01T00:00:00Z")])
    await log.settle()
    assert await log.history("open", source="archive") == [*events, ending]
    assert log.parts == copies(log) == []


async def test_an_incomplete_history_stays_so(rig):
    log = await rig()
    part = await seal(log, DONE[:1])
    await log.seal(DONE[1:])
    await log.run("replicator")
    part.unlink()
    await log.command("pruner", "part-set-aside", part=part.name, reason="lost")
    await log.settle()
    await log.close()
    log.given["log"] += "b"
    await restored(log, accept_partial=True)
    assert (await log.get("done")).json()["error"] == "incomplete"


@pytest.mark.parametrize("kind", ["marker", "manifest", "part"])
async def test_a_newer_format_is_refused_by_name(node, tmp_path, monkeypatch, kind):
    log = await fill(await node())
    await lose_node(log)
    if kind == "part":
        monkeypatch.setattr("ebbtide.parts.format.FORMAT_VERSION", 0)
    else:
        log.folder = tmp_path
        path = tmp_path / "replica/ebbtide.json" if kind == "marker" else manifest_path(log, "done")
        path.write_text(json.dumps(json.loads(path.read_bytes()) | {"format": 9, "schema_version": 9}))
    with pytest.raises(NewerFormat, match="Upgrade"):
        await restore(log.settings, accept_partial=True)


def crash_at(patch, module, name, call=1, after=True):
    real, calls = getattr(module, name), []

    async def crashing(*args, **kwargs):
        calls.append(name)
        result = await real(*args, **kwargs) if after or len(calls) != call else None
        if len(calls) == call:
            raise Crash
        return result

    patch.setattr(module, name, crashing)


async def cut_short(log, monkeypatch, *where):
    with monkeypatch.context() as patch, pytest.raises(Crash):
        crash_at(patch, *where)
        await restore(log.settings, accept_partial=False)


async def test_a_restore_that_was_cut_short_is_never_served_and_is_resumed(node, monkeypatch):
    log = await fill(await node())
    before = await records(log, "done", "open")
    await lose_node(log)
    for where in [
        (restoring, "claim_store"),
        (restoring, "start_afresh"),
        (restoring, "announce_archive"),
        (announcing, "_announce"),
        (restoring, "announce_parts"),
    ]:
        await cut_short(log, monkeypatch, *where)
        with pytest.raises(Halted, match="cut short"):
            await initialise(log.settings)
    await cut_short(log, monkeypatch, restoring, "provision", 1, False)
    await restored(log)
    assert await records(log, "done", "open") == before
    await log.settle()
    assert await found(log) == []


async def test_a_resumed_restore_misses_a_replica_that_has_gone_since(node, monkeypatch, tmp_path):
    log = await fill(await node())
    await lose_node(log)
    await cut_short(log, monkeypatch, announcing, "_announce")
    (tmp_path / "replica").rename(tmp_path / "unmounted")
    (tmp_path / "replica").mkdir()
    with pytest.raises(Refused, match="has a gap"):
        await restore(log.settings, accept_partial=False)


async def test_an_abandoned_restore_never_wipes_a_later_one(node, monkeypatch):
    log = await fill(await node())
    await lose_node(log)
    await cut_short(log, monkeypatch, restoring, "start_afresh")
    abandoned = log.settings
    log.given["hot_url"] = log.folder / "other"
    await restored(log)
    await log.append(OPEN[2:])
    with pytest.raises(Refused, match="another has filled NATS"):
        await restore(abandoned, accept_partial=True)
    assert await log.history("open") == OPEN


class Disk:
    """NATS's data folder, to be saved and put back while the log is down."""

    def __init__(self, server, folder):
        self._server, self._saved = server, folder / "saved"

    async def save(self, log):
        await log.close()
        self._server.stop()
        shutil.copytree(self._server.data_dir, self._saved)
        self._server.start()
        await log.reopen()

    async def put_back(self, log):
        await log.close()
        self._server.stop()
        shutil.rmtree(self._server.data_dir)
        shutil.copytree(self._saved, self._server.data_dir)
        self._server.start()
        await log.reopen(init=False)


async def test_an_empty_nats_beside_parts_is_reported_and_mended(rig):
    log = await fill(await rig())
    before = await records(log, "done", "open")
    await log.close()
    log.given["log"] += "b"
    with pytest.raises(Halted, match="ebbtide restore"):
        await initialise(log.settings)
    assert (await restored(log)).losses == []
    assert await records(log, "done", "open") == before
    await log.seal(OPEN[2:])
    await log.settle()
    assert await log.history("open") == OPEN


@pytest.mark.parametrize("crashes", [False, True])
async def test_what_an_older_nats_acknowledged_is_neither_skipped_nor_doubled(
    node, nats_server, tmp_path, monkeypatch, crashes
):
    log, disk = await node(nats_url=nats_server.url), Disk(nats_server, tmp_path)
    await log.append(DONE)
    await log.append(OPEN[:1])
    await disk.save(log)
    await log.seal(OPEN[1:2])
    await log.seal(OPEN[2:3])
    await log.settle()
    before, parts = await records(log, "done", "open"), contents(log.parts)
    await disk.put_back(log)
    # These take the numbers of sealed messages, and then go past them.
    for each in OPEN[3:]:
        await log.append([each])
    for service in ("sealer", "projector"):
        with pytest.raises(Halted, match="ebbtide restore"):
            await (await log.service(service)).worker.run_pass()
    assert (await log.get("open")).status_code >= 500
    assert contents(log.parts) == parts
    await log.close()
    if crashes:
        await cut_short(log, monkeypatch, restoring, "hold_producers")
        await cut_short(log, monkeypatch, restoring, "note_restore", 2, False)
        await cut_short(log, monkeypatch, restoring, "start_afresh")
        await cut_short(log, monkeypatch, restoring, "announce_parts")

    report = await restored(log)

    assert (report.rescued_records, report.losses) == (3, [])
    assert parse_time(report.recovered_through) == parse_time(before[1][-1]["received_at"])
    done, running = await records(log, "done", "open")
    assert [done, running[:3]] == before
    await log.seal([event("open", "new")])
    await log.settle()
    assert await log.history("open") == [*OPEN, event("open", "new")]
    assert await found(log) == []


async def test_nor_is_it_skipped_if_the_clock_went_back_with_nats(node, nats_server, tmp_path):
    log, disk = await node(nats_url=nats_server.url), Disk(nats_server, tmp_path)
    await log.append(DONE)
    await log.append(DONE[:1])  # No store keeps a repeat, but it is not new.
    await disk.save(log)
    for each in OPEN[:3]:
        await log.seal([each])
    await log.settle()
    (note,) = log.files("hot/notes/sealed-0.json")
    sealed = json.loads(note.read_text())
    note.write_text(json.dumps(sealed | {"message_time": sealed["message_time"] + HOUR}))
    await disk.put_back(log)
    await log.bus.tails[0].append(log.bus.names.events(0), b"no event")
    for each in OPEN[3:]:
        await log.append([each])
    await log.close()

    report = await restored(log)

    assert (report.rescued_records, report.losses) == (3, [])
    await log.settle()
    assert (await log.history("done"), await log.history("open")) == (DONE, OPEN)
    assert [json.loads(each.read_text())["line"] for each in log.files("hot/quarantine/*")] == ["no event"]


@pytest.mark.parametrize("views_lost", [False, True])
async def test_a_nats_that_lost_only_facts_is_mended(node, nats_server, tmp_path, views_lost):
    log, disk = await node(nats_url=nats_server.url), Disk(nats_server, tmp_path)
    for events in (DONE, OPEN[:1], OPEN[1:]):
        await log.seal(events)
    if views_lost:
        log.advance(1000)
        await keep_snapshots(log)
    await disk.save(log)
    await log.settle()
    if views_lost:
        await keep_snapshots(log)
        await log.close()
        (log.folder / "views.db").unlink()
        log.projecting = False
        await log.reopen()
    await disk.put_back(log)
    log.projecting = True
    with pytest.raises(Halted, match="ebbtide restore"):
        await log.project()
    await log.close()
    await restored(log)
    assert (await log.history("done"), await log.history("open")) == (DONE, OPEN)


async def test_a_tail_that_was_purged_unsealed_is_mended(rig):
    log = await rig()
    await log.seal(OPEN[:1])
    await log.append(OPEN[1:2])
    await log.append(OPEN[2:])
    await purge(log.bus.tails[0], below=3)
    with pytest.raises(EbbtideError, match="ebbtide restore"):
        await log.seal()
    await log.close()
    with pytest.raises(Refused, match="message 2, which was never sealed"):
        await restore(log.settings, accept_partial=False)
    await restored(log, accept_partial=True)
    assert await log.history("open") == OPEN[:1] + OPEN[2:]


async def test_a_lost_part_that_the_tail_still_holds_keeps_its_sequences(rig):
    log = await rig()
    part = await seal(log, OPEN[:2])
    await log.seal(OPEN[2:])
    before = await records(log, "open")
    await log.connection.api(f"STREAM.DELETE.{log.bus.names.lifecycle_stream}")
    await log.close()
    part.unlink()
    assert (await restored(log)).losses == []
    assert await records(log, "open") == before
