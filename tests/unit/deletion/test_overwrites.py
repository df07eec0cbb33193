from contextlib import nullcontext

import pytest
from msgspec.structs import replace

from ebbtide.archive.codec import date_reference, encode_manifest
from ebbtide.archive.keys import manifest_key
from ebbtide.deletion.overwrites import (
    put_audit_entry,
    put_date_reference,
    put_manifest,
    put_part,
    put_quarantine_file,
    put_segment,
)
from ebbtide.lifecycle.v1 import facts_pb2 as pb
from tests.support.scene import Store, build, record, refused, with_first_frame_rotten

NEW = build("p", a=[1, 2], b=[3, 4])
KEY, MANIFEST = NEW.ref.key, manifest_key("a")


@pytest.fixture
def store():
    return Store("hot")


@pytest.mark.parametrize(
    "old",
    [None, NEW.data, NEW.data[:-9], with_first_frame_rotten(NEW), build("p", b=[4]).data],
    ids=["absent", "equal", "no index", "rotten frame", "fewer records"],
)
async def test_a_part_replaces_a_file_that_has_nothing_more(store, old):
    store.objects |= {KEY: old} if old else {}
    await put_part(store, NEW.ref, NEW.data)
    assert store.data == {KEY: NEW.data}


@pytest.mark.parametrize(
    ("old", "new", "code"),
    [
        (build("p", a=[1, 2], c=[5]).data, NEW.data, "overwrite_refused"),
        (NEW.data, build("p", a=[2], b=[3, 4]).data, "overwrite_refused"),
        (with_first_frame_rotten(build("p", a=[1], b=[3, 5])), NEW.data, "overwrite_refused"),
        (build("p", a=[record("a", 1, "other")]).data, NEW.data, "sequence_conflict"),
        (b"rot", with_first_frame_rotten(NEW), "part_damaged"),
    ],
    ids=["an execution", "a record", "a record beside rot", "other bytes", "the new one is damaged"],
)
async def test_a_part_replaces_no_file_that_has_more(store, old, new, code):
    store.objects[KEY] = old
    with refused(code, f"{KEY} in s3://hot" if code == "overwrite_refused" else None):
        await put_part(store, NEW.ref, new)
    assert store.data == {KEY: old}


@pytest.mark.parametrize("request_", ["create", "replace"])
async def test_a_write_that_is_acknowledged_and_not_kept_is_an_error(store, request_):
    store.objects |= {KEY: b"rot"} if request_ == "replace" else {}
    store.answer(request_, True)
    with refused("verify_failed"):
        await put_part(store, NEW.ref, NEW.data)


async def test_bytes_that_came_after_the_comparison_are_not_overwritten(store):
    store.objects[KEY] = b"rot"
    store.before("replace", lambda *_: store.objects.update({KEY: b"theirs"}))
    with refused("verify_failed"):
        await put_part(store, NEW.ref, NEW.data)
    assert store.data == {KEY: b"theirs"}


async def test_a_quarantine_file_keeps_every_entry(store):
    one, two = b'{"global_sequence":1}\n', b'{"global_sequence":2}\n'
    store.objects["q"] = one + b"rot\n"
    for data in (one, one + two):
        await put_quarantine_file(store, "q", data)
        assert store.data == {"q": data}
    for data in (two, two + b'{"global_sequence":1,"received_at":"later"}\n'):
        with refused("overwrite_refused"):
            await put_quarantine_file(store, "q", data)
    assert store.data == {"q": one + two}


async def test_an_audit_entry_is_replaced_only_by_the_bytes_that_its_key_names(store):
    key = store.put_entry(1, pb.HoldPlaced(execution_id="a"))
    sound = store.objects[key]
    with refused("overwrite_refused"):
        await put_audit_entry(store, key, b"other")
    assert store.data == {key: sound}
    store.objects[key] = b"rot"
    await put_audit_entry(store, key, sound)
    assert store.data == {key: sound}


async def test_a_listed_segment_is_replaced_only_by_the_bytes_of_its_digest(store):
    key = store.put_history("a", [1], [2]).segments[0].data_key
    whole = store.data
    with refused("overwrite_refused"):
        await put_segment(store, "a", key, b"other")
    assert store.data == whole
    store.objects[key] = b"rot"
    await put_segment(store, "a", key, whole[key])
    assert store.data == whole


@pytest.mark.parametrize("manifest", ["lists others", "missing", "damaged"])
async def test_a_rotten_segment_that_no_manifest_lists_may_be_replaced(store, manifest):
    if manifest != "missing":
        store.put_history("a", [1])
    store.objects |= {"stray": b"old"} | ({MANIFEST: b"rot"} if manifest == "damaged" else {})
    await put_segment(store, "a", "stray", new := record("a", 1).line)
    assert store.objects["stray"] == new


@pytest.mark.parametrize(
    ("old", "replaced"),
    [
        ([1, 4], True),
        ([1, 3, 4], False),
        ([1, record("a", 3, "e2"), 4], True),
        ([1, record("a", 2, "rot"), 4], True),
    ],
    ids=["shorter", "has another event", "has a repeat", "a record has rotted"],
)
async def test_a_segment_whose_manifest_is_damaged_keeps_events_that_the_new_one_lacks(store, old, replaced):
    key, other = store.put_history("a", old).segments[0].data_key, Store("archive")
    other.put_history("a", [1, 2, 4])
    before, store.objects[MANIFEST] = store.objects[key], b"rot"
    with nullcontext() if replaced else refused("overwrite_refused", key):
        await put_segment(store, "a", key, other.objects[key])
    assert store.objects[key] == (other.objects[key] if replaced else before)


async def test_a_date_reference_is_put_right_and_a_tombstone_has_none(store):
    manifest, tombstone = store.put_history("a", [1]), store.put_history("b", removed_through=5)
    whole = store.data
    store.objects[date_reference(manifest)[0]] = b"stale"
    await put_date_reference(store, manifest)
    await put_date_reference(store, tombstone)
    assert store.data == whole


@pytest.mark.parametrize("old", ["missing", "damaged", "shorter"])
async def test_a_manifest_replaces_one_that_it_extends_unless_that_has_changed(store, old):
    new = Store("archive").put_history("a", [1], [2])
    if old == "shorter":
        store.put_history("a", [1])
    store.objects |= {MANIFEST: b"rot"} if old == "damaged" else {}
    stored = await store.get(MANIFEST)
    assert await put_manifest(store, new, stored)
    assert not await put_manifest(store, replace(new, status="other"), stored)
    assert store.objects[MANIFEST] == encode_manifest(new)


@pytest.mark.parametrize(("segments", "removed_through"), [([[2]], 0), ([[1], [2]], 1)])
async def test_a_manifest_neither_forgets_a_segment_nor_places_a_tombstone(store, segments, removed_through):
    new = Store("archive").put_history("a", *segments, removed_through=removed_through)
    old = store.put_history("a", [1], [2])
    with refused("overwrite_refused", MANIFEST):
        await put_manifest(store, new, await store.get(MANIFEST))
    assert store.objects[MANIFEST] == encode_manifest(old)


async def written_anew(store, *segments):
    """Return a manifest whose segments lie in the store, beside those of the manifest that stands."""
    other = Store("archive")
    new = other.put_history("a", *segments)
    store.objects |= {segment.data_key: other.objects[segment.data_key] for segment in new.segments}
    return new


@pytest.mark.parametrize(
    "segments",
    [[[1], [2, 3]], [[1], [record("a", 2, "e3"), 4]]],
    ids=["between its records", "its record has become a repeat"],
)
async def test_a_manifest_drops_a_segment_whose_events_its_new_segments_hold(store, segments):
    store.put_history("a", [1, 3])
    new = await written_anew(store, *segments)
    assert await put_manifest(store, new, await store.get(MANIFEST))
    assert store.objects[MANIFEST] == encode_manifest(new)


@pytest.mark.parametrize(
    ("segments", "lost", "code"),
    [
        ([[1], [2, 4]], False, "overwrite_refused"),
        ([[1], [record("a", 2, "e3")]], False, "overwrite_refused"),
        ([[1], [2, 3]], True, "archive_corrupt"),
    ],
    ids=["a record is left out", "it covers less", "a new segment is missing"],
)
async def test_a_manifest_drops_no_segment_that_holds_more_than_its_new_ones(store, segments, lost, code):
    old = store.put_history("a", [1, 3])
    new = await written_anew(store, *segments)
    if lost:
        del store.objects[new.segments[-1].data_key]
    with refused(code):
        await put_manifest(store, new, await store.get(MANIFEST))
    assert store.objects[MANIFEST] == encode_manifest(old)
