import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from ebbtide.domain.events import parse_event
from ebbtide.domain.merge import Merge, Repeats, SequenceConflict, merge
from ebbtide.domain.records import fingerprint, make_record


def record(sequence, event_id, body):
    text = f'{{"execution_id":"a","event_type":"t","event_id":{json.dumps(event_id)},"body":{body}}}'
    return make_record(parse_event(text.encode()), sequence, b"2020-01-01T00:00:%02dZ" % sequence)


@settings(derandomize=True, deadline=None, max_examples=100, database=None)
@given(
    st.lists(st.tuples(st.sampled_from([None, "x", "y"]), st.integers(0, 2)), max_size=20),
    st.integers(0, 5),
    st.sampled_from([0, 200, 10**6]),
    st.randoms(use_true_random=False),
)
def test_overlapping_tiers_in_any_pieces_give_the_naive_history(events, removed, unhashed_bytes, random):
    records = [record(n, *each) for n, each in enumerate(events, 1)]
    expected = [
        records[n]
        for n in range(removed, len(events))
        if not events[n][0] or events[n] not in events[removed:n]
    ]
    copies = records + random.sample(records, len(records) // 2)
    random.shuffle(copies)
    assert merge(copies[::2], copies[1::2], removed_through=removed) == expected

    merger = Merge(removed, Repeats(unhashed_bytes))
    merger.add(copies)
    assert [each for below in (3, 4, 11, 99) for each in merger.take(below)] == expected


@pytest.mark.parametrize(
    ("first", "second", "kept"),
    [
        ('{"a":1,"b":[2]}', '{ "b": [ 2 ], "a": 1 }', 1),
        ('"é"', '"\\u00e9"', 1),
        ("1", "true", 2),
        ("1.5", '"1.5"', 2),
        ("0.10000000000000000001", "0.10000000000000000002", 2),
        (str(2**70), str(2**70 + 1), 2),
        ("9" * 5000, "9" * 5000, 1),
        ("9" * 5000, "9" * 4999 + "8", 2),
    ],
    ids=["spacing", "escape", "boolean", "string", "decimals", "large", "endless", "endless-differs"],
)
def test_a_repeat_is_equal_value_for_value(first, second, kept):
    assert len(merge([record(1, "x", first), record(2, "x", second)])) == kept


def test_a_record_in_both_tiers_counts_as_archived():
    hot = record(1, "x", 0)
    archived = replace(hot, archived=True)
    assert merge([hot], [archived]) == merge([archived], [hot]) == [archived]


def test_two_records_with_one_sequence_are_an_error():
    with pytest.raises(SequenceConflict, match=r"^two different records have the sequence 1$"):
        merge([record(1, "x", 0)], [record(1, "x", 1)])


def test_a_piece_ends_just_below_its_bound_and_without_a_memory_keeps_repeats():
    records = [record(n, "x", 0) for n in (1, 2, 3)]
    merger = Merge(0, None)
    merger.add(records)
    assert (merger.take(3), merger.take()) == (records[:2], records[2:])


@pytest.mark.parametrize("unhashed_bytes", [0, 200, 10**6])
def test_a_page_read_again_has_the_same_repeats(unhashed_bytes):
    records = [record(n, *each) for n, each in enumerate([("x", 0), ("y", 0), ("x", 0), (None, 0)], 1)]
    repeats = Repeats(unhashed_bytes)
    assert repeats.through == 0
    for _ in range(2):
        assert [repeats.is_repeat(each) for each in records] == [False, False, True, False]
    repeats.is_repeat(records[0])
    assert repeats.through == 4


@pytest.mark.parametrize("spare_bytes", [-1, 0, 1])
def test_a_repeat_is_found_at_the_point_where_hashing_begins(spare_bytes):
    first, again = record(1, "x", 0), record(2, "x", 0)
    repeats = Repeats(len(first.line) + spare_bytes)
    assert (repeats.is_repeat(first), repeats.is_repeat(again)) == (False, True)


@pytest.fixture
def hashed(monkeypatch):
    """The ids of the events that were hashed."""
    ids = []
    monkeypatch.setattr(
        "ebbtide.domain.merge.fingerprint", lambda e: ids.append(e.event_id) or fingerprint(e)
    )
    return ids


def test_distinct_ids_are_not_hashed_until_their_records_fill_a_mebibyte(hashed):
    small = record(2, "b", 0)
    padding = 2**20 - len(small.line) - len(record(1, "a", '""').line)
    for short_by, expected in [(1, []), (0, ["a", "b"])]:
        repeats = Repeats()
        repeats.is_repeat(record(1, "a", json.dumps("p" * (padding - short_by))))
        repeats.is_repeat(small)
        assert (hashed, len(repeats)) == (expected, 2)


@pytest.mark.parametrize("unhashed_bytes", [0, 1, 200, 10**6])
def test_the_size_of_the_memory_is_the_number_of_events_with_an_id(unhashed_bytes):
    repeats = Repeats(unhashed_bytes)
    for n, event_id in enumerate(["a", None, "b", "c"], 1):
        repeats.is_repeat(record(n, event_id, 0))
    assert len(repeats) == 3
