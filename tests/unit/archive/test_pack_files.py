"""A pack's two files give back exactly what went in, or refuse."""

import json

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ebbtide.archive.codec import ArchiveCorrupt
from ebbtide.archive.packs import events_file
from ebbtide.archive.packs.builder import PackBuilder
from ebbtide.archive.packs.events_file import EventsWriter, read_alone, read_footer, read_group
from ebbtide.archive.packs.index_file import PackIndex, encode_index
from ebbtide.archive.packs.layout import Header
from ebbtide.archive.packs.names import pack_name
from ebbtide.archive.packs.parquet import UNREADABLE
from ebbtide.domain.events import Event
from ebbtide.domain.packs import PackRow
from ebbtide.domain.records import Record, make_record, unpack

TEXT = st.text(max_size=4)
TIMES = ["2016-12-31T23:59:60Z", "2020-01-01T00:00:00.123456789Z", "2020-01-01T00:00:00.120Z"]
TIMES += ["0001-01-01T00:00:00Z", "9999-12-31T23:59:59.999999Z", "1969-12-31T23:59:59.5Z"]
BODIES = [
    "null",
    '""',
    "{}",
    "1.0",
    "1e400",
    str(2**70),
    '{"b": 1,  "a":"\\u0000\\u00e9"}',
    '"\\ud83d\\ude00"',
]
FIELDS = st.fixed_dictionaries(
    {"execution_id": st.just("a"), "event_type": TEXT},
    optional={
        "event_id": TEXT,
        "time": st.sampled_from(TIMES),
        "outcome": st.sampled_from(["completed", "failed"]),
        "workflow": TEXT,
        "kind": TEXT,
        "parent_id": TEXT,
        "refs": st.lists(TEXT, max_size=2),
        "labels": st.dictionaries(TEXT, TEXT, max_size=2),
        "body": st.sampled_from(BODIES).map(lambda text: msgspec.Raw(text.encode())),
    },
)


def records_of(events):
    return [
        make_record(Event(**each), 1024 + n, b"2026-01-01T00:00:00.000001Z") for n, each in enumerate(events)
    ]


def written(records):
    writer = EventsWriter()
    writer.add([(record, unpack(record)) for record in records])
    return writer.finish()


def plain(records):
    return [(record.sequence, record.event_id, record.line) for record in records]


@settings(derandomize=True, database=None, deadline=None, max_examples=60)
@given(st.lists(FIELDS, max_size=5), st.sampled_from([1, 300, 100_000]))
def test_records_read_back_byte_for_byte_by_range_and_without_an_index(events, group_bytes):
    records = records_of(events)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(events_file, "GROUP_RAW_BYTES", group_bytes)
        data, layout = written(records)
    footer, found = read_footer(data[layout.footer.offset :]), []
    for number, place in enumerate(layout.row_groups):
        found += read_group(footer, number, place, data[place.offset :][: place.length], 0, place.records)
    assert plain(found) == plain(records)
    assert plain(record for group in read_alone(data) for _, record in group) == plain(records)


def test_a_record_that_is_spelt_otherwise_is_kept_whole():
    (record,) = records_of([{"execution_id": "a", "event_type": "t"}])
    odd = Record(record.sequence, None, json.dumps(json.loads(record.line) | {"new": 1}).encode())
    assert [plain([each]) for group in read_alone(written([odd])[0]) for _, each in group] == [plain([odd])]


def flips(data, step):
    for at in range(0, len(data), step):
        yield data[:at] + bytes([data[at] ^ (1 << at % 8)]) + data[at + 1 :]


def test_an_events_file_read_alone_hides_no_record_behind_a_flipped_bit():
    records = records_of([{"execution_id": "a", "event_type": f"t{n}"} for n in range(3)])
    refused = 0
    for spoiled in flips(written(records)[0], 1):
        try:
            found = [(key, record.sequence) for group in read_alone(spoiled) for key, record in group]
        except UNREADABLE:
            refused += 1
        else:
            assert found == [("a", record.sequence) for record in records]
    assert refused


def test_an_index_gives_back_its_rows_and_refuses_a_flipped_bit():
    builder = PackBuilder()
    for key in "ab":
        records = records_of([{"execution_id": key, "event_type": "t", "labels": {"k": "v"}, "refs": ["r"]}])
        row = PackRow(execution_id=key, after=0, covered_through=1024, last=True, archived_at=5)
        builder.add(row, [(record, unpack(record)) for record in records])
    data = encode_index(builder.rows, Header(token="t"))
    name = pack_name(builder.rows, data)
    found = PackIndex(name, data).rows()
    assert [(r.identity, r.summary) for r in found] == [(r.identity, r.summary) for r in builder.rows]
    assert [r.first_record for r in found] == [0, 1]
    for spoiled in flips(data, 3):
        with pytest.raises(ArchiveCorrupt):
            PackIndex(name, spoiled)
