import re

import pytest
from msgspec.structs import replace

from ebbtide.archive.codec import date_reference
from ebbtide.archive.keys import date_reference_key, encode_id, execution_prefix, segment_key
from ebbtide.archive.manifests import tombstone_manifest
from ebbtide.archive.tombstones import covered_keys, trial_key, with_tombstone
from ebbtide.domain.records import END_OF_LOG
from ebbtide.domain.times import DAY, format_time
from tests.support.scene import START, Store, record, removal

EARLIER, REMEMBERED, TODAYS = (date_reference_key(f"{year}-01-01", "a") for year in (2028, 2029, 2030))


@pytest.fixture
def archive():
    return Store("archive")


async def test_a_tombstone_needs_no_manifest(archive):
    gone = removal("a", 5, date_references=[REMEMBERED])
    assert await with_tombstone(archive, None, gone) == tombstone_manifest("a", gone.tombstone, [REMEMBERED])
    assert (await with_tombstone(archive, None, removal("a", 0))).covered_through == 0


@pytest.mark.parametrize(("covered", "then"), [(2, 5), (7, 7)])
async def test_a_tombstone_keeps_every_date_reference_and_all_that_was_covered(archive, covered, then):
    old = archive.put_history("a", [1, 2], date_references=[EARLIER], covered_through=covered)
    gone = removal("a", 5, date_references=[REMEMBERED])
    bare = tombstone_manifest("a", gone.tombstone, [EARLIER, REMEMBERED, TODAYS])
    assert await with_tombstone(archive, old, gone) == replace(bare, covered_through=then)


@pytest.mark.parametrize("dated", [True, False])
async def test_what_was_archived_after_the_decision_begins_a_new_history(archive, dated):
    old = archive.put_history(
        "a", [1, 2], [3], [4, 5], covered_through=7, **{} if dated else {"archived_at": None}
    )
    gone = removal("a", 2)
    expected = Store("archive").put_history("a", [3], [4, 5], removed_through=2, covered_through=7)
    expected = expected if dated else replace(expected, archived_at=format_time(gone.decided_at))
    assert await with_tombstone(archive, old, gone) == expected


async def test_a_new_history_is_described_by_all_of_its_own_events(archive):
    early = record("a", 3, received_at=START - DAY)
    new = await with_tombstone(archive, archive.put_history("a", [1], [early], [4]), removal("a", 2))
    assert new.started_at == format_time(START - DAY)


async def test_an_expiry_covers_only_its_own_segments_and_stale_date_references(archive):
    neighbours = date_reference(archive.put_history("ab", [1]))[0]
    archive.put_history("a", [1], [4])
    manifest = archive.put_history("a", [3, 5], removed_through=4, date_references=[EARLIER, TODAYS])
    unfinished, unknown = segment_key("a", 5, 6, "none"), execution_prefix("a") + "notes.txt"
    archive.objects |= dict.fromkeys([unfinished, unknown, EARLIER, REMEMBERED], b"x")
    absent = date_reference_key("2020-01-01", "a")
    gone = removal("a", 1, date_references=[REMEMBERED, absent, neighbours, "ebbtide.json"])
    segments = [segment_key("a", n, n, "none") for n in (1, 4)]
    assert await covered_keys(archive, manifest, gone) == [*segments, EARLIER, REMEMBERED]


async def test_an_erasure_covers_all_in_its_folder_but_the_tombstone(archive):
    segment = archive.put_history("a", [1]).segments[0].data_key
    manifest = archive.put_history("a", removed_through=END_OF_LOG, date_references=[TODAYS])
    archive.objects[unknown := execution_prefix("a") + "notes.txt"] = b"x"
    assert await covered_keys(archive, manifest, removal("a", END_OF_LOG)) == [segment, unknown, TODAYS]


def test_a_trial_key_is_new_and_in_no_executions_folder():
    assert re.fullmatch("execution_id=~trial/[0-9a-f]{16}", trial_key()) and trial_key() != trial_key()
    assert encode_id("~trial") != "~trial"
