"""Faults that several mishaps must meet to show. Seeds drift as the code changes, so each is kept here."""

import json

import pytest

from ebbtide.domain.errors import EbbtideError
from ebbtide.views.database import Views
from ebbtide.views.log import stored_progress
from ebbtide.views.reset import empty_tables, reset
from tests.services.pipeline.damage import flip, found, keep_snapshots
from tests.services.pipeline.governed import SERVICES, archive, confirm, ended, governed, hold, young
from tests.support.rig import Crash, execution


async def keep_other_bytes(call):
    return await call.proceed(call.key, call.args[1][:20], *call.args[2:])


def change_views(log, query, *args):
    views = Views(log.settings.database_url, writable=True)
    try:
        return views.run_now(query, *args)
    finally:
        views.close()


async def test_a_note_that_the_store_garbles_is_written_again(rig):
    log = await rig()
    log.hook(keep_other_bytes, method="create", containing="notes/", times=2)
    await archive(log, execution("a"))
    assert await log.history("a", source="archive") == execution("a")
    assert log.parts == []
    assert [path.read_bytes()[-2:] for path in log.files("hot/notes/*")] == [b"}\n", b"}\n"]


async def test_a_rotten_note_on_a_replica_stops_nothing(rig, tmp_path):
    log = await rig(replica_urls=tmp_path / "replica")
    await archive(log, execution("a"))
    (tmp_path / "replica/notes/pruned-0.json").write_text("rot")
    await archive(log, execution("b"))
    assert (await log.bus.tails[0].state()).messages == 0
    assert (
        tmp_path / "replica/notes/pruned-0.json"
    ).read_text() == '{"ranges":[[1,2]],"ever_dropped":true}\n'


async def test_a_rotten_note_of_the_last_seal_halts_until_an_operator_forces_it(rig):
    log = await rig()
    await log.seal(execution("a"))
    (log.folder / "hot/notes/sealed-0.json").write_text("rot")
    with pytest.raises(EbbtideError, match="seal --force"):
        await log.seal(execution("b"))
    assert (await log.command("sealer", "seal", force=True))["sealed_records"] == 2
    await log.settle()
    assert await log.history("b", source="archive") == execution("b")


@pytest.mark.parametrize("trimmed", [False, True])
async def test_a_part_whose_write_comes_again_after_its_deletion_is_swept(rig, trimmed):
    log = await rig(lifecycle_keep_hours=1)
    await log.seal(execution("a"))
    (path,) = log.parts
    data = path.read_bytes()
    await archive(log, execution("b"))
    if trimmed:
        log.advance(2)
        await keep_snapshots(log)
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(data)
    await log.settle()
    assert log.parts == []


async def test_views_that_have_lost_a_live_part_do_not_get_it_swept(rig):
    log = await rig()
    await log.seal(execution("a", outcome=None))
    before = log.parts
    change_views(log, lambda connection: connection.exec_driver_sql("DELETE FROM parts"))
    await log.settle("pruner")
    assert log.parts == before != []


@pytest.mark.parametrize("beside", ["its segment", "nothing", "a stranger"])
async def test_a_garbled_manifest_that_was_never_announced_is_made_again(rig, beside):
    log = await rig()
    await log.seal(execution("a"))
    log.hook(keep_other_bytes, method="create", containing="manifest", times=1)
    log.fail(Crash(), containing="date=", times=1)
    with pytest.raises(Crash):
        await log.run("archiver")
    stranger = beside == "a stranger"
    if beside == "nothing":
        log.files("archive/execution_id=a/events-*")[0].unlink()
    if stranger:  # Records that no part holds: only the lost manifest could have said whose they are.
        (log.folder / f"archive/execution_id=a/events-{1:020}-{2:020}.jsonl").write_text("older")
    await log.restart("archiver")
    await log.settle()
    assert await log.history("a", source="hot" if stranger else "archive") == execution("a")


async def test_views_that_are_lost_during_an_erasure_do_not_hide_a_hold(rig, tmp_path):
    log = await governed(rig, tmp_path)
    await archive(log, ended(log, "a"))
    await hold(log, "a")
    await log.run("expirer")
    log.projecting = False

    async def lose_views(call):
        change_views(log, empty_tables)
        return await call.proceed()

    # The second look at the tail is the last call before the holds are read.
    log.hook(lambda call: call.proceed(), service="expirer", place="tail", method="state", times=1)
    log.hook(lose_views, service="expirer", place="tail", method="state", times=1)
    with pytest.raises(EbbtideError):
        await log.command("expirer", "erase", execution_id="a", reason="asked", by="ann")
    assert await log.facts("ExecutionErased") == []


async def test_a_tombstone_that_a_sleeper_writes_again_hides_no_later_history(rig, tmp_path):
    log = await governed(rig, tmp_path)
    await archive(log, ended(log, "a"), young(log, 4))
    await confirm(log)
    await log.settle(*SERVICES)
    (manifest,) = log.files("archive/execution_id=a/manifest.json")
    tombstone = manifest.read_bytes()
    log.advance(31 * 24)
    await log.run("expirer")
    assert (len(await log.facts("TombstoneDropped")), manifest.exists()) == (1, False)
    manifest.parent.mkdir(exist_ok=True)
    manifest.write_bytes(tombstone)
    await archive(log, again := execution("a"))
    assert await log.history("a", source="archive") == again


async def test_a_read_that_an_expiry_overtakes_gives_the_later_history(rig, tmp_path):
    log = await governed(rig, tmp_path)
    await archive(log, ended(log, "a"), young(log, 4))

    async def expire_and_run_again(call):
        await confirm(log)
        await log.seal(execution("a"))
        return await call.proceed()

    log.hook(expire_and_run_again, service="api", method="get", containing="execution_id=a/events", times=1)
    assert await log.history("a") == execution("a")
    assert len(await log.facts("ExecutionExpired")) == 1


@pytest.mark.parametrize("index", [0, 1])
async def test_a_message_number_that_is_used_again_loses_no_line_in_quarantine(rig, index):
    log = await rig()
    earlier = {"global_sequence": 1024 + index, "received_at": "2020-01-01T00:00:00Z", "line": "earlier"}
    file = log.folder / f"hot/quarantine/0-{1:020d}.jsonl"
    file.parent.mkdir(exist_ok=True)
    file.write_text(json.dumps(earlier | {"reason": "not JSON"}) + "\n")
    await log.bus.tails[0].append(log.bus.names.events(0), b"later")
    await log.seal(execution("a"))
    assert [json.loads(line)["line"] for line in file.read_text().splitlines()] == ["earlier", "later"]
    assert ((await log.status())["tail"]["quarantined_lines"], await log.history("a")) == (2, execution("a"))


async def test_a_projector_that_slept_does_not_let_old_views_be_read(rig):
    log = await rig()
    await archive(log, execution("a"))
    log.projecting = False
    reached = change_views(log, stored_progress).position
    change_views(log, reset, log.bus.identity, 1)
    assert change_views(log, stored_progress).catch_up_to == reached > 1


async def test_repair_gives_up_the_copy_of_a_pruned_part_only_once_it_is_gone(rig, tmp_path):
    log = await rig(replica_urls=f"file://{tmp_path}/replica?domain=far")
    await archive(log, execution("a"))
    assert (await log.status())["durability"]["survives_node_loss"]
    (copy,) = (tmp_path / "replica/parts").iterdir()
    flip(copy)
    assert await found(log, repair=True) == [("replica copy", False)]
    copy.unlink()
    assert await found(log, repair=True) == [("replica copy", True)]
    assert await found(log) == []
    assert not (await log.status())["durability"]["survives_node_loss"]


@pytest.mark.parametrize("damage", [flip, lambda path: path.write_text("short")])
async def test_a_rotten_decision_on_a_replica_does_not_stop_its_erasure(rig, tmp_path, damage):
    log = await governed(rig, tmp_path, replica_urls=f"file://{tmp_path}/replica?domain=far")
    await archive(log, ended(log, "a"), ended(log, "b"))
    await log.command("expirer", "erase", execution_id="a", reason="asked", by="ann")
    (entry,) = (tmp_path / "replica/audit").glob("*/*")
    sound = entry.read_bytes()
    damage(entry)
    await log.settle(*SERVICES)
    assert entry.read_bytes() == sound
    assert len(await log.facts("ErasureCompleted")) == 1


async def test_a_quarantine_file_that_was_not_read_is_not_deleted(rig):
    async def absent(call):
        return None

    log = await rig()
    await log.bus.tails[0].append(log.bus.names.events(0), b"not an event")
    await log.seal()
    (path,) = log.files("hot/quarantine/*")
    before = path.read_bytes()
    log.hook(absent, service="pruner", method="get", containing="quarantine/")
    await log.command("pruner", "quarantine-remove", key=f"quarantine/{path.name}", ids=["0"])
    assert path.read_bytes() == before
