"""Each shortcut on the way of an event gives exactly what the long way gives."""

import json
from unittest.mock import patch

import msgspec
from hypothesis import example, given
from hypothesis import strategies as st

from ebbtide.domain import tail
from ebbtide.domain.events import MAX_EVENT_BYTES, OUTCOMES, InvalidEvent, parse_event, parse_events
from ebbtide.domain.open_part import OpenPart
from ebbtide.domain.records import Received, line_of, lines_from, make_record, unpack
from ebbtide.domain.summary import observe, observe_all
from ebbtide.domain.tail import decode_message
from ebbtide.domain.time_columns import earliest, format_times, parse_times
from ebbtide.web.app import Refused
from ebbtide_client.rules import times
from ebbtide_ingest import body
from tests.unit.fuzz.inputs import EVENT, damaged, dumps, examples, garbled

NORMAL_TIMES = [f"2020-01-01T00:00:{end}Z" for end in ("00", "00.0", "00.5", "00.49", "01", "59.9999999")]
TIMES = [*NORMAL_TIMES, "2020-01-01T00:00:60Z", "2020-01-01t01:00:00.2+01:00", "1969-12-31T23:59:59Z"]
ids = st.sampled_from(["a", "é🌊", "1", 1])
names = st.sampled_from([None, "", "x", "y"])
valid = st.fixed_dictionaries(
    {"execution_id": ids, "event_type": st.sampled_from(["t", '%b"\n'])},
    optional={
        "event_id": ids,
        "time": st.sampled_from(TIMES),
        "outcome": st.sampled_from([None, None, None, *OUTCOMES]),
        "workflow": names,
        "kind": names,
        "parent_id": ids,
        "refs": st.lists(ids, max_size=2),
        "labels": st.dictionaries(st.sampled_from("km"), st.sampled_from("vw")),
        "body": st.sampled_from([None, 1.5, {"a": ["\n", "%d"]}, [[]] * 201]),
    },
).map(dumps)
odd = garbled(EVENT) | st.sampled_from([b"", b" ", dumps(EVENT) + b"\r", dumps(EVENT) * 2])
messages = st.builds(
    lambda lines, others, at: b"\n".join(lines[:at] + others + lines[at:]),
    st.lists(valid, max_size=4),
    st.lists(odd, max_size=1),
    st.integers(0, 4),
)


def one_by_one(module):
    return patch.object(module, "parse_events", lambda lines: None)


@examples(100)
@given(messages)
@example(dumps(EVENT | {"body": "x" * MAX_EVENT_BYTES}))
def test_lines_parse_together_exactly_when_each_parses_alone(data):
    lines = data.split(b"\n")
    try:
        alone = [parse_event(line) for line in lines]
    except InvalidEvent:
        alone = None
    assert parse_events(lines) == (None if b"\r" in data else alone)


def test_every_rule_holds_for_lines_parsed_together():
    long, deep = "x" * 513, json.loads("[" * 200 + "]" * 200)
    wrong = {
        "execution_id": ["", "\x7f", long],
        "event_type": [""],
        "time": ["", "2020-02-30T00:00:00Z", "2020-01-01T24:00:01Z", "\n".join(NORMAL_TIMES)],
        "workflow": ["\0", long],
        "kind": ["\0", long],
        "parent_id": ["", "\x7f", long],
        "refs": [[""], [1] * 1001],
        "labels": [{"": "v"}, {"k": long}, {str(n): "" for n in range(17)}],
        "body": [deep],
        "global_sequence": [1],
    }
    good = EVENT | {"time": NORMAL_TIMES[0]}
    assert parse_events([dumps(good)] * 2)
    for field, values in wrong.items():
        for value in values:
            assert parse_events([dumps(good), dumps(good | {field: value})]) is None, (field, value)
    assert parse_events([dumps(good).replace(b"text", b"\xff")]) is None


@examples(80)
@given(messages, st.sampled_from([1, 2]))
def test_a_message_gives_the_same_record_bytes_either_way(data, shard_count):
    quick = decode_message(data, 7, 10**15, 0, shard_count)
    with one_by_one(tail):
        assert quick == decode_message(data, 7, 10**15, 0, shard_count)


@examples(80)
@given(messages, st.sampled_from([1, 2]))
def test_lines_that_ingest_passes_on_as_sent_give_the_records_that_rewritten_ones_do(data, shard_count):
    def outcome():
        try:
            shards = body.lines_by_shard(data, shard_count, MAX_EVENT_BYTES)
        except Refused as refusal:
            return str(refusal)
        return {n: decode_message(b"\n".join(lines), 1, 0, n, shard_count) for n, lines in shards.items()}

    quick = outcome()
    with one_by_one(body):
        assert quick == outcome()


@examples(150)
@given(st.sampled_from(TIMES).flatmap(lambda time: damaged(time.encode(), [b"9", b"6", b"24", b"0000"])))
def test_a_time_counts_as_normal_only_if_the_long_way_leaves_it_alone(data):
    def outcome():
        try:
            return times.normalise_time(text)
        except ValueError as error:
            return str(error)

    text = data.decode(errors="replace")
    quick, normal = outcome(), times.are_normal([*NORMAL_TIMES, text])
    with patch.object(times, "_NORMAL_SHAPES", frozenset()):
        assert quick == outcome()
    assert times.are_normal(NORMAL_TIMES)
    assert quick == text or not normal


def _timed(time):
    return dumps({"execution_id": "a", "event_type": "t", "time": time})


@examples(80)
@given(
    st.lists(
        st.tuples(
            st.lists(valid | st.sampled_from([*TIMES, None]).map(_timed), max_size=6),
            st.sampled_from([0, 5, 2 * 10**15]),
        ),
        max_size=3,
    )
)
def test_an_open_part_and_a_pack_summarise_as_if_they_looked_at_every_event(arrivals):
    part, expected = OpenPart(1), {}
    together = {}
    for number, (lines, received_at) in enumerate(arrivals, 1):
        decoded = decode_message(b"\n".join(lines), number, received_at, 0, 1)
        part.add(decoded, 0, 0)
        for event, record in decoded.good:
            known = expected.get(event.execution_id)
            expected[event.execution_id] = observe(known, event, record.sequence, received_at)
        for key in expected:
            own = [unpack(record) for event, record in decoded.good if event.execution_id == key]
            together[key] = observe_all(together.get(key), own)
    assert part.summaries == together == expected
    assert sum(map(len, part.records.values())) == sum(len(lines) for lines, _ in arrivals)


@examples(60)
@given(st.lists(st.integers(-62_135_596_800 * 10**6, 253_402_300_800 * 10**6 - 1) | st.none(), max_size=3))
@example([0, -1, 10**6, 10**6 + 1000, -62_135_596_800 * 10**6])
def test_times_formatted_together_are_spelt_as_each_is_alone(instants):
    assert format_times(instants) == [None if at is None else times.format_time(at) for at in instants]


@examples(40)
@given(st.lists(st.sampled_from(TIMES).map(times.normalise_time), min_size=1, max_size=3))
def test_times_parsed_together_are_the_instants_that_each_is_alone(texts):
    alone = list(map(times.parse_time, texts))
    assert parse_times([*texts, None]) == [*alone, None]
    assert earliest(texts) == min(alone)


@examples(40)
@given(valid)
def test_a_record_has_the_same_bytes_and_fields_by_columns_as_alone(line):
    event, stamp = parse_event(line), "1970-01-01T00:00:01Z"
    columns = ([value] for value in (7, stamp, *msgspec.structs.astuple(event)))
    assert lines_from(*columns) == [line_of(event, 7, stamp.encode())]
    assert unpack(make_record(event, 7, stamp.encode())) == Received(event, 7, 10**6)
