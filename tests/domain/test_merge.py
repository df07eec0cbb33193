import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from ebbtide.domain.events import parse_event
from ebbtide.domain.merge import Merge, Repeats, SequenceConflict, merge
from ebbtide.domain.records import make_record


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
    ids=lambda value: str(value)[:24],
)
def test_a_repeat_is_equal_value_for_value(first, second, kept):
    assert len(merge([record(1, "x", first), record(2, "x", second)])) == kept


def test_a_record_in_both_tiers_counts_as_archived():
    hot = record(1, "x", 0)
    archived = replace(hot, archived=True)
    assert merge([hot], [archived]) == merge([archived], [hot]) == [archived]


def test_two_records_with_one_sequence_are_an_error():
    with pytest.raises(SequenceConflict):
        merge([record(1, "x", 0)], [record(1, "x", 1)])
