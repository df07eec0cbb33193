import json

import pytest

from ebbtide.archive.keys import date_reference_key, manifest_key
from ebbtide.archive.packs.names import events_key, index_key
from ebbtide.deletion.versions import VersionDeletion
from ebbtide.domain.errors import EbbtideError
from ebbtide.domain.records import END_OF_LOG
from ebbtide.lifecycle.v1 import facts_pb2 as pb
from ebbtide.views.log import ProgressInfo
from tests.support.scene import AHEAD_OF_NATS, Scene, build, record, refused
from tests.support.versions import Versions

NAME = f"{1:019}-{2:019}-20300101-20300101-{0:032}"


class Log(Scene):
    """x is erased."""

    def __init__(self):
        super().__init__()
        self.archive.put_history("x", removed_through=END_OF_LOG)
        self.archive.put_entry(1, pb.ExecutionErased(execution_id="x"))
        self.in_hot, self.in_archive = Versions(self.hot), Versions(self.archive)
        self.live = {}

    async def deletion(self, progress=None):
        async def parts(ids):
            return {key: refs for key, refs in self.live.items() if key in ids}

        progress = progress or ProgressInfo()
        return await VersionDeletion.begin(self.agreement, {"x", "y"}, progress, [self.replica], parts)

    def old_part(self, **histories):
        part = build("old", **histories)
        return self.in_hot.put(part.ref.key, part.data)

    async def old_pack(self, **histories):
        name = (await self.archive.put_pack(**histories)).name
        return self.in_archive.hide(events_key(name)), self.in_archive.hide(index_key(name))

    async def delete(self, version):
        store, role = (self.hot, "hot") if version in self.in_hot.old else (self.archive, "archive")
        await (await self.deletion()).delete_shared(store, role, version)

    @property
    def old(self):
        return [*self.in_hot.old, *self.in_archive.old]

    async def keeps(self, version, naming=None, code="still_needed"):
        with refused(code, naming):
            await self.delete(version)
        assert version in self.old


@pytest.fixture
def log():
    return Log()


@pytest.mark.parametrize("key", [manifest_key("x"), date_reference_key("2030-01-01", "x")])
async def test_only_that_version_of_an_erased_executions_own_object_goes(log, key):
    going, other = log.in_archive.put(key), log.in_archive.put(key)
    before = dict(log.archive.objects)
    await (await log.deletion()).delete_own(log.archive, going, "x")
    assert (log.old, log.archive.objects) == ([other], before)


@pytest.mark.parametrize(("owner", "named"), [("y", "y"), ("y", "x"), ("x2", "x")])
async def test_the_own_version_of_another_execution_stays(log, owner, named):
    version = log.in_archive.put(manifest_key(owner))
    with refused("still_needed", "no tombstone that covers it"):
        await (await log.deletion()).delete_own(log.archive, version, named)
    assert log.old == [version]


async def test_a_part_goes_once_each_record_of_the_others_is_live_archived_or_removed(log):
    version = log.old_part(x=[1], live=[2, 3], y=[4, 5], expired=[6])
    await log.keeps(version, "only copy of records of 'expired'")
    log.archive.put_entry(2, pb.ExecutionExpired(execution_id="expired", through=6))
    log.live["live"] = [log.hot.put_part("first", live=[2]).ref]
    await log.keeps(version, "only copy of records of 'live'")
    log.live["live"].append(log.replica.put_part("evicted", live=[3]).ref)
    log.archive.put_history("y", [4])
    await log.keeps(version, "records of 'y': the manifest covers only through sequence 4")
    log.archive.put_history("y", [4, 5])
    await log.delete(version)
    assert log.old == []


async def test_an_expiry_does_not_cover_later_records(log):
    log.archive.put_entry(2, pb.ExecutionExpired(execution_id="y", through=2))
    await log.keeps(log.old_part(x=[1], y=[2, 3]), "only copy of records of 'y'")


async def test_a_live_part_counts_only_for_what_is_read_in_it(log):
    version = log.old_part(x=[1], y=[2])
    for refs in ([build("missing", y=[2]).ref], [log.hot.put_part("other", y=[record("y", 2, "e9")]).ref]):
        log.live["y"] = refs
        with pytest.raises(EbbtideError):
            await log.delete(version)
        assert log.old == [version]


async def test_a_version_with_no_erased_execution_stays_though_all_of_it_is_archived(log):
    log.archive.put_history("y", [1])
    await log.keeps(log.old_part(y=[1]), "no tombstone of any execution")


async def test_a_packs_events_go_for_a_successor_and_its_index_after_them(log):
    events, index = await log.old_pack(x=[1], y=[2, 3])
    await log.keeps(events, "only copy of records of 'y'")
    await log.archive.put_pack(y=[2, 3])
    await log.keeps(index, "events that it indexes are still there")
    await log.delete(events)
    assert log.old == [index]
    await log.delete(index)
    assert log.old == []


async def test_an_index_stays_while_its_events_are_current(log):
    name = (await log.archive.put_pack(x=[1], y=[2])).name
    await log.keeps(log.in_archive.hide(index_key(name)), "events that it indexes are still there")


async def test_an_extract_goes_whole_and_a_foreign_or_damaged_file_stays(log):
    events, _ = await log.old_pack(x=[1], y=[2])
    data = log.in_archive.old[events]
    await log.keeps(log.in_archive.put("packs/events/part-0.parquet", data), "another program's file")
    await log.keeps(log.in_archive.put(events.key, b"rot"), code="archive_corrupt")
    extract = log.in_archive.put("packs/events/_extracts/a.parquet", data)
    await log.delete(extract)
    assert extract not in log.old


async def test_a_quarantine_file_goes_only_for_a_line_of_the_erased(log):
    x, y = (json.dumps({"line": f"execution_id={key}"}).encode() + b"\n" for key in "xy")
    going, staying = (log.in_hot.put("quarantine/0-1.jsonl", data) for data in (y + x, y))
    await log.keeps(staying, "no tombstone of any execution")
    await log.delete(going)
    assert log.old == [staying]


async def test_a_version_that_has_gone_or_is_current_again_is_not_deleted(log):
    version, asked = log.old_part(x=[1]), []
    log.hot.before("delete_version", asked.append)
    log.hot.answer("old_versions", [])
    await log.delete(version)
    log.hot.answer("get_version", None)
    await log.delete(version)
    assert asked == []


async def test_a_deletion_that_was_only_acknowledged_is_named(log):
    log.hot.answer("delete_version")
    await log.keeps(log.old_part(x=[1]), "still holds it", "store_unavailable")


async def test_nothing_goes_after_a_rewind_or_from_a_strange_store(log):
    with refused("rewind"):
        await log.deletion(AHEAD_OF_NATS)
    part, on_replica = build("old", x=[1]), Versions(log.replica)
    version = on_replica.put(part.ref.key, part.data)
    log.replica.unmount()
    with refused("store_unmarked"):
        await (await log.deletion()).delete_shared(log.replica, "replica", version)
    assert list(on_replica.old) == [version]


async def test_a_version_that_cannot_be_read_stays_and_is_named(log):
    await log.keeps(log.in_archive.put(events_key(NAME), b"rot"), NAME, "archive_corrupt")
