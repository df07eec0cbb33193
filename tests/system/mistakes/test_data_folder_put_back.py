"""NATS, the hot store, the snapshots and the views come back from a backup; the other stores are newer."""

import json
import shutil

import pytest

from ebbtide.admin.restore import restore
from ebbtide.domain.times import HOUR
from tests.services.pipeline.damage import verify
from tests.services.pipeline.governed import archive, confirm, ended, expired
from tests.services.pipeline.volume import events_in
from tests.support.rig import LONG_AGO, as_sent, event, execution
from tests.system.mistakes.backups import (
    SERVICES,
    Refusals,
    are_intact,
    attempt,
    back_up,
    files_in,
    init,
    node,
    put_back,
    verifies,
    work,
)

DONE, SECRET = execution("done"), execution("secret")
NEWER = execution("newer", outcome=None)
POLICY = "rules: [{name: old, match: {workflow: w}, expire_when: {older_than_days: 30}}]"


@pytest.fixture
async def log(rig, tmp_path, nats_server):
    return await node(rig, tmp_path, nats_url=nats_server.url, policy_file=None)


async def restored(log):
    await log.close()
    assert (await restore(log.settings, accept_partial=False)).losses == []
    await log.reopen()
    assert await work(log) == {}


async def test_an_execution_that_was_erased_since_is_not_served(log, nats_server, tmp_path):
    await log.seal(DONE + SECRET)
    backup = await back_up(log, nats_server, log.folder)
    await log.settle()
    await log.command("expirer", "erase", execution_id="secret", reason="asked", by="ann")
    await log.settle("expirer", "replicator", "pruner")
    await put_back(log, nats_server, backup)

    refusals = Refusals()
    with refusals.noted():
        assert (await log.get("secret")).status_code != 200
    refusals |= await work(log)

    assert files_in(tmp_path, "archive/execution_id=secret/events-*") == {}
    assert SECRET[0] not in events_in(tmp_path.glob("replica/parts/*"))
    assert "ebbtide restore" in refusals["store_ahead"]
    assert not await verifies(log)
    await restored(log)
    assert (await log.get("secret")).status_code == 410
    assert await log.history("done") == DONE
    assert SECRET[0] not in events_in(log.parts)


async def test_the_only_copy_of_a_newer_part_stays_and_is_restored(log, nats_server, tmp_path):
    await archive(log, DONE)
    backup = await back_up(log, nats_server, log.folder)
    await archive(log, NEWER)
    copy = files_in(tmp_path, "replica/parts/*")
    await put_back(log, nats_server, backup)

    # These take the place in the tail that the newer part's events had.
    later = execution("later")
    await log.append(later)
    refusals = await attempt(log.seal()) | await work(log)
    log.advance(1)
    refusals |= await work(log)

    assert are_intact(copy)
    assert "ebbtide restore" in refusals["store_ahead"]
    assert not await verifies(log)
    await restored(log)
    assert [await log.history(name) for name in ("done", "newer", "later")] == [DONE, NEWER, later]
    assert await verifies(log)


async def test_what_was_archived_since_is_not_written_over(log, nats_server, tmp_path):
    await archive(log, NEWER)
    backup = await back_up(log, nats_server, log.folder)
    ending = event("newer", "end", outcome="completed", time=NEWER[0]["time"])
    await archive(log, [ending])
    archived = files_in(tmp_path, "archive/execution_id=*/*")
    await put_back(log, nats_server, backup)

    other = ending | {"outcome": "failed"}
    await log.append([other])
    refusals = await attempt(log.seal()) | await work(log)

    assert are_intact(archived)
    assert "store_ahead" in refusals
    await restored(log)
    assert await log.history("newer") == [*NEWER, ending, other]


async def test_it_is_noticed_at_the_start_with_no_work_to_do(log, nats_server):
    await archive(log, DONE)
    backup = await back_up(log, nats_server, log.folder)
    await archive(log, NEWER)
    await put_back(log, nats_server, backup)
    assert "ebbtide restore" in await init(log)
    assert "store_ahead" in await work(log, *SERVICES, rounds=1)


async def test_a_replica_that_was_away_at_the_start_is_noticed_before_it_loses_a_copy(
    log, nats_server, tmp_path
):
    await archive(log, DONE)
    backup = await back_up(log, nats_server, log.folder)
    await archive(log, NEWER)
    copy = files_in(tmp_path, "replica/parts/*")
    await put_back(log, nats_server, backup)
    (tmp_path / "replica").rename(tmp_path / "away")
    await log.append(execution("later"))
    await attempt(log.seal())
    await work(log)
    assert not (tmp_path / "replica").exists()
    (tmp_path / "away").rename(tmp_path / "replica")

    log.advance(1)
    refusals = await work(log)

    assert are_intact(copy)
    assert "store_ahead" in refusals


async def test_a_backup_that_nothing_is_newer_than_just_works(log, nats_server):
    await archive(log, DONE, NEWER)
    await put_back(log, nats_server, await back_up(log, nats_server, log.folder))
    await log.seal(SECRET)
    assert await work(log) == {}
    assert [await log.history(name) for name in ("done", "newer", "secret")] == [DONE, NEWER, SECRET]
    assert await verifies(log)


async def test_another_event_under_its_sequence_does_not_stand_in_for_one_without_a_manifest(
    rig, tmp_path, nats_server
):
    log = await node(rig, tmp_path, nats_url=nats_server.url, policy_file=None, replica_urls="")
    await archive(log, DONE)
    backup = await back_up(log, nats_server, log.folder)
    await archive(log, SECRET)
    (tmp_path / "archive/execution_id=secret/manifest.json").unlink()
    await put_back(log, nats_server, backup)
    await log.seal(forked := [event("secret", body=n) for n in range(len(SECRET))])
    await log.close()

    losses = (await restore(log.settings, accept_partial=True)).losses

    assert "execution_id=secret/manifest.json" in " ".join(losses)
    await log.reopen()
    await log.project()
    assert (await log.get("secret")).json()["error"] == "incomplete"
    await verify(log, repair=True)
    left = (await log.get("secret", accept_incomplete="true")).json()
    assert as_sent(left["records"]) == SECRET + forked


@pytest.mark.parametrize("clock_went_back", [False, True])
async def test_parts_that_were_sealed_after_the_backup_are_renumbered_once(
    log, nats_server, tmp_path, clock_went_back
):
    """The backup has an unsealed event, which both histories then seal. No event has an id."""
    shared, newer, forked = (event("open", body=body) for body in ("shared", "newer", "forked"))
    await archive(log, DONE)
    await log.append([shared])
    backup = await back_up(log, nats_server, log.folder)
    await archive(log, [newer])
    for note in tmp_path.glob("*/notes/position.json") if clock_went_back else ():
        noted = json.loads(note.read_text())
        note.write_text(json.dumps(noted | {"fact_time": noted["fact_time"] - HOUR}))
    await put_back(log, nats_server, backup)
    await log.seal([forked, forked])
    await log.append([forked])

    await restored(log)

    assert await log.history("open") == [shared, newer, forked, forked, forked]
    assert sorted(each["body"] for each in events_in(log.parts)) == ["forked"] * 3 + ["newer", "shared"]
    assert await verifies(log)


@pytest.mark.parametrize("replica", [True, False])
async def test_a_restore_beside_an_old_nats_does_not_renumber_what_was_pruned(
    rig, nats_server, tmp_path, replica
):
    """Only the hot store and the views are lost. The old tail holds events without ids, archived since."""
    log = await node(
        rig, tmp_path, nats_url=nats_server.url, policy=POLICY, **({} if replica else {"replica_urls": None})
    )
    old, done = (
        ended(log, "old", 400, workflow="w"),
        [event("done", time=LONG_AGO), event("done", time=LONG_AGO, outcome="failed")],
    )
    running = [event("running", body=n) for n in range(2)]
    await log.append([*done, *old, *running])
    backup = await back_up(log, nats_server)
    await log.seal()
    await log.settle()
    await log.command("pruner", "compact", force=True)
    await confirm(log)
    await log.settle("expirer", "replicator", "pruner")
    assert await expired(log) == {"old"}
    await put_back(log, nats_server, backup, lose_views=True)
    await log.close()
    shutil.rmtree(log.folder / "hot")

    await restore(log.settings, accept_partial=not replica)
    await log.reopen()
    await log.project()

    assert (await log.history("done"), await log.history("running")) == (done, running)
    assert (await log.get("old")).status_code == 410
