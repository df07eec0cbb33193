import json
import shutil

import pytest

from ebbtide.admin.initialise import initialise
from ebbtide.domain.errors import EbbtideError, UsageError
from ebbtide.parts.format import decode_index
from ebbtide.parts.from_tail import build_part
from ebbtide.stores.base import StoreError
from ebbtide_sealer import shard
from tests.services.pipeline.bucket import (
    archived_events,
    contents,
    manifest_path,
    outcomes,
    seal,
    segments_of,
)
from tests.services.pipeline.damage import flip, found, keep_snapshots, verify
from tests.services.pipeline.volume import with_replica
from tests.support.rig import execution

DONE, OPEN = execution("done", 3), execution("open", 3, outcome=None)


@pytest.fixture
async def log(rig, tmp_path):
    """`done` is archived and pruned, and the replica keeps its part; `open` is in the one hot part."""
    log = await with_replica(rig, tmp_path, compact_enabled=False)
    await log.seal(DONE)
    await log.seal(OPEN)
    await log.settle()
    await keep_snapshots(log)
    assert (len(log.parts), len(log.files("replica/parts/*"))) == (1, 2)
    assert (await log.bus.tails[0].state()).messages == 0
    return log


def copy_of(log, part):
    return log.folder / "replica/parts" / part.name


async def set_aside(log, part, reason="the disk rotted"):
    return await log.command("pruner", "part-set-aside", part=part.name, reason=reason, by="ada")


async def test_a_sound_log_has_no_findings_and_verifying_changes_nothing(log):
    before = contents(log.files("*/**/*"))
    for repair in (False, True):
        page = await verify(log, repair=repair)
        assert (page.objects, page.findings, page.unreferenced) == (8, [], [])
    assert contents(log.files("*/**/*")) == before


@pytest.mark.parametrize(
    ("kind", "pattern"),
    [
        ("part", "hot/parts/*"),
        ("replica copy", "replica/parts/*"),
        ("manifest", "archive/*/manifest.json"),
        ("segment", "archive/*/events-*"),
        ("date reference", "archive/date=*/*"),
    ],
)
async def test_a_flipped_byte_or_a_lost_file_is_found_never_served_and_repaired(log, kind, pattern):
    path = log.files(pattern)[-1]
    for damage in (lambda: flip(path, 20), lambda: flip(path), path.unlink):
        sound = path.read_bytes()
        damage()
        await log.restart("api", "archiver")  # Neither may have the sound bytes in memory.
        assert await log.history("open") == OPEN
        if kind in ("manifest", "segment"):
            assert (await log.get("done")).json()["error"] == "archive_corrupt"
        assert await found(log) == [(kind, False)]
        assert not path.exists() or path.read_bytes() != sound
        assert await found(log, repair=True) == [(kind, True)]
        assert path.read_bytes() == sound
        assert await log.history("done", source="archive") == DONE
    assert await found(log) == []


@pytest.mark.parametrize("pattern", ["snapshot.json", "*.zst"])
async def test_a_damaged_snapshot_is_found_and_replaced(log, pattern):
    (path,) = log.files(f"snapshots/views/*/*/{pattern}")
    flip(path)
    assert await found(log) == [("snapshot", False)]
    assert await found(log, repair=True) == [("snapshot", True)]
    assert await found(log) == []
    assert not path.exists()
    assert len(log.files(f"snapshots/views/*/*/{pattern}")) == 1


async def test_a_manifest_of_a_later_release_is_named_and_left_alone(log):
    path = manifest_path(log, "done")
    later = json.dumps(json.loads(path.read_bytes()) | {"schema_version": 99})
    path.write_text(later)
    (finding,) = (await verify(log, repair=True)).findings
    assert "has schema 99" in finding.problem
    assert (finding.repaired, path.read_text()) == (False, later)


async def test_a_segment_with_no_other_copy_stays_damaged(log):
    (segment,) = segments_of(log, "done")
    flip(segment)
    flip(log.files("replica/parts/*")[0], 20)
    damaged = segment.read_bytes()
    await log.restart("archiver")
    assert await found(log, repair=True) == [("replica copy", False), ("segment", False)]
    assert segment.read_bytes() == damaged
    assert (await log.get("done")).json()["error"] == "archive_corrupt"


async def test_a_part_is_made_again_from_the_tail(rig):
    log = await rig()
    await log.append(OPEN[:1])
    part = await seal(log, OPEN[1:])
    sound = flip(part, 20)
    assert (await log.get("open")).status_code == 500
    with pytest.raises(EbbtideError, match="the tail still holds"):
        await set_aside(log, part)
    assert await found(log, repair=True) == [("part", True)]
    assert part.read_bytes() == sound
    assert await log.history("open") == OPEN


@pytest.mark.parametrize("as_release_1", [False, True])
async def test_a_part_is_made_again_in_whichever_order_it_was_sealed(rig, monkeypatch, as_release_1):
    if as_release_1:
        monkeypatch.setattr(shard, "build_part", lambda *given, by_id: build_part(*given))
    part = await seal(log := await rig(), [OPEN[0] | {"execution_id": key} for key in "ba"])
    assert list(decode_index(part.read_bytes(), part.name).executions) == list("ba" if as_release_1 else "ab")
    sound = flip(part, 20)
    assert await found(log, repair=True) == [("part", True)]
    assert part.read_bytes() == sound


async def test_a_part_is_repaired_from_a_copy_that_was_never_announced(rig, tmp_path):
    log = await rig(tmp_path)
    part = await seal(log, OPEN)
    await log.run("replicator")
    await log.restart(replica_urls=tmp_path / "replica")
    await initialise(log.settings)
    shutil.copytree(part.parent, tmp_path / "replica/parts")
    sound = flip(part)
    assert await found(log, repair=True) == [("part", True)]
    assert part.read_bytes() == sound


async def test_a_lost_hot_store_is_refused_until_it_is_declared_new_and_then_filled(log):
    before = contents(log.parts)
    await log.restart()
    shutil.rmtree(log.folder / "hot")
    with pytest.raises(UsageError, match="--new-hot"):
        await initialise(log.settings)
    await initialise(log.settings, new_hot=True)
    assert await found(log, repair=True) == [("part", True)]
    assert contents(log.parts) == before
    await log.seal(execution("open", 4)[3:])
    await log.settle()
    assert archived_events(log, "open") == OPEN + execution("open", 4)[3:]


async def test_the_replicator_mends_a_copy_by_itself(log):
    (part,) = log.parts
    copy = copy_of(log, part)
    for damage in (lambda: flip(copy), copy.unlink, lambda: copy.write_bytes(b"short")):
        damage()
        log.advance(0.02)
        await log.run("replicator")
        assert copy.read_bytes() == part.read_bytes()
    assert await log.metric("replicator", "survives_node_loss") == 1


async def test_a_sample_checks_a_share_and_pages_miss_nothing(rig, monkeypatch):
    monkeypatch.setattr("ebbtide_archiver.archive_verifier._PAGE_EXECUTIONS", 4)
    monkeypatch.setattr("ebbtide_archiver.archive_verifier._PAGE_KEYS", 7)
    monkeypatch.setattr("ebbtide_replicator.part_verifier._PAGE_PARTS", 2)
    log = await rig(prune_enabled=False)
    for first in range(0, 12, 4):
        await log.seal([each for n in range(first, first + 4) for each in execution(f"e{n}", 1)])
    await log.settle("archiver")
    for path in log.files("archive/*/events-*") + log.parts:
        flip(path)
    everything = await verify(log)
    keys = {finding.key for finding in everything.findings}
    assert (len(keys), len(everything.findings), everything.unreferenced) == (15, 15, [])
    sample = await verify(log, share=0.5, seed=1)
    assert set() < {finding.key for finding in sample.findings} < keys
    assert sample.objects < everything.objects


async def test_unreferenced_objects_are_listed_and_kept(log):
    strays = [
        "hot/parts/stray",
        "replica/parts/stray",
        "archive/execution_id=done/events-1-2.jsonl",
        "archive/date=2020-01-01/execution_id=nobody.json",
        "archive/notes.txt",
    ]
    for stray in strays:
        (log.folder / stray).write_text("?")
    page = await verify(log, repair=True)
    assert page.findings == []
    listed = [line.partition(" in ")[0] for line in page.unreferenced]
    assert sorted(listed) == sorted(stray.partition("/")[2] for stray in strays)
    assert all((log.folder / stray).exists() for stray in strays)


async def test_a_part_is_not_set_aside_while_a_good_copy_may_exist(log):
    (part,) = log.parts
    flip(part, 20)
    with pytest.raises(EbbtideError, match="has a good copy"):
        await set_aside(log, part)
    with pytest.raises(UsageError, match="--reason"):
        await set_aside(log, part, " ")
    log.fail(StoreError("down"), place="replica")
    with pytest.raises(EbbtideError, match="out of reach"):
        await set_aside(log, part)
    log.hooks.clear()
    assert await log.facts("PartSetAside") == []
    assert await log.history("open") == OPEN


@pytest.mark.parametrize("compacting", [False, True])
async def test_setting_a_part_aside_keeps_its_bytes_and_lets_the_rest_move_on(rig, compacting):
    log = await rig(compact_enabled=compacting)
    split = execution("split", 4)
    await log.seal(split[:1])
    part = await seal(log, split[1:3] + execution("gone"))
    await log.seal(split[3:] + DONE)
    await log.run("replicator")
    flip(part, 20)
    damaged = part.read_bytes()
    await log.settle()
    assert await found(log, repair=True) == [("part", False)]

    assert (await set_aside(log, part))["unarchived_records"] == 4
    log.advance(24)
    await log.settle()

    assert contents(log.parts) == {part: damaged}
    (fact,) = await log.facts("PartSetAside")
    assert (fact["reason"], fact["by"]) == ("the disk rotted", "ada")
    assert archived_events(log, "split") == [split[0], split[3]]
    assert await log.history("done", source="archive") == DONE
    for name, left in (("split", ["0", "3"]), ("gone", [])):
        assert (await log.get(name)).json()["error"] == "incomplete"
        page = (await log.get(name, accept_incomplete=True)).json()
        assert (page["incomplete"], [record["event_id"] for record in page["records"]]) == (True, left)
    assert (await outcomes(log))["out_of_coverage"] == 1
    assert await found(log) == []
