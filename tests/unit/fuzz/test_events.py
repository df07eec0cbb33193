import gzip
import json
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ebbtide.domain.events import MAX_DEPTH, MAX_EVENT_BYTES, InvalidEvent, parse_event
from ebbtide.domain.records import fingerprint, read_records, unpack
from ebbtide.domain.summary import observe
from ebbtide.domain.tail import decode_message
from ebbtide.lifecycle.convert import pack_summary
from ebbtide.web.app import Refused
from ebbtide_ingest.body import lines_by_shard
from ebbtide_ingest.lineage import LineageParser
from ebbtide_ingest.receiver import _Gunzip
from tests.unit.fuzz.inputs import EVENT, LINEAGE, dumps, examples, garbled

PADDING = b" " * 600_000


@examples(120)
@given(st.lists(garbled(EVENT) | st.binary(max_size=20), max_size=3).map(b"\n".join))
def test_each_tail_line_is_quarantined_or_becomes_a_record_that_later_steps_can_read(data):
    decoded = decode_message(data, 1, 0, 0, 1)
    sequences = [record.sequence for _, record in decoded.good] + [bad.sequence for bad in decoded.bad]
    assert sorted(sequences) == [n for n, line in enumerate(data.split(b"\n"), 1024) if line.strip()]
    for event, record in decoded.good:
        assert read_records(record.line) == [record]
        assert fingerprint(unpack(record).event) == fingerprint(event)
        pack_summary(observe(None, event, record.sequence, 0)).SerializeToString()
    assert all(bad.reason.encode() for bad in decoded.bad)


@examples(100)
@given(st.tuples(garbled([EVENT]), st.just(False)) | st.tuples(garbled(LINEAGE), st.just(True)))
def test_what_ingest_accepts_is_never_quarantined(case):
    body, lineage = case
    try:
        shards = lines_by_shard(body, 2, MAX_EVENT_BYTES, LineageParser() if lineage else None)
    except Refused as refusal:
        assert str(refusal).encode()
        return
    for shard, lines in shards.items():
        assert not decode_message(b"\n".join(lines), 1, 0, shard, 2).bad


@examples(40)
@given(garbled([EVENT, EVENT]))
def test_a_large_array_is_read_as_a_small_one_is(body):
    def outcome(text):
        try:
            return [list(lines) for lines in lines_by_shard(text, 1, MAX_EVENT_BYTES).values()]
        except Refused as refusal:
            return refusal.fields["line"]

    if body.startswith(b"["):
        assert outcome(PADDING + body) == outcome(body)


@examples(40)
@given(st.lists(st.tuples(st.binary(max_size=9), st.integers(0, 70_000)), min_size=1, max_size=3), st.data())
def test_gzip_unpacks_alike_wherever_it_is_cut(members, data):
    plain = [text * count for text, count in members]
    packed = b"".join(gzip.compress(each, 1, mtime=0) for each in plain)
    cut, gunzip = data.draw(st.integers(0, len(packed))), _Gunzip()
    assert b"".join([*gunzip.feed(packed[:cut]), *gunzip.feed(packed[cut:])]) == b"".join(plain)
    gunzip.finish()


@examples(50)
@given(st.text('[]{}"\\,', max_size=8), st.sampled_from([MAX_DEPTH, MAX_DEPTH + 1]))
def test_brackets_and_quotes_in_text_do_not_count_as_depth(text, depth):
    quoted = json.dumps(text).encode()
    body = b"[%b," % quoted * (depth - 1) + b'"[["' + b"]" * (depth - 1)
    accepted = False
    with suppress(InvalidEvent):
        accepted = bool(parse_event(b'{"execution_id":1,"event_type":"t","body":%b}' % body))
    assert accepted == (depth == MAX_DEPTH)


@pytest.mark.timeout(60)
def test_a_string_that_never_ends_is_refused_in_linear_time():
    with pytest.raises(InvalidEvent):
        parse_event(dumps([[]] * 300) + b'"' + b'\\"' * 1_000_000)
