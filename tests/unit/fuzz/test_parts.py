import asyncio
import json
import struct
import zlib
from contextlib import suppress

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ebbtide.domain.errors import EbbtideError
from ebbtide.domain.events import parse_event
from ebbtide.domain.parts import PartRef
from ebbtide.domain.records import join_records, make_record
from ebbtide.domain.summary import observe
from ebbtide.parts.format import PartDamaged, check_whole, compress, decode_index
from ebbtide.parts.shelf import LoadedPart, Shelf
from ebbtide.parts.writer import PartWriter, describe_part
from tests.unit.fuzz.inputs import EVENT, damaged, dumps, examples, garbled
from tests.unit.parts.test_format import OneFile

RECORDS, writer = {}, PartWriter()
for name, sequences in {"a": (1024, 1026, 1028), "b": (1025,)}.items():
    event = parse_event(dumps(EVENT | {"execution_id": name}))
    RECORDS[name] = [make_record(event, sequence, b"2020-01-01T00:00:00Z") for sequence in sequences]
    writer.add(RECORDS[name])
    writer.close_execution(name, observe(None, event, sequences[0], 0))
PART = writer.finish(name="p", shard=0, tail_ranges=[(1, 1)], inputs=[], oldest_received_at=0)
INDEX = json.loads(msgspec.json.encode(PART.index))
FRAME = PART.data[: PART.index.frames[0].length]
LINES = join_records(RECORDS["a"] + RECORDS["b"])


def signed(frame, index_text):
    """A part whose checksums hold, whatever it says."""
    packed = compress(index_text)
    ending = packed + struct.pack("<III4s", len(packed), zlib.crc32(packed, 1), 1, b"EBBT")
    return frame + struct.pack("<II", 0x184D2A5E, len(ending)) + ending


def with_frame(frame):
    return signed(frame, dumps(INDEX | {"frames": [[0, len(frame), zlib.crc32(frame)]]}))


def read_every_way(data):
    """Each history that some reader gives without an error."""
    ref = PartRef("p", len(data), "")

    async def read():
        found = []
        for name in RECORDS:
            with suppress(EbbtideError):
                found.append((name, [r for c in LoadedPart("p", data).chunks(name) for r in await c.load()]))
            with suppress(EbbtideError):
                chunks = await Shelf(OneFile(data)).chunks(ref, name)
                found.append((name, [r for c in chunks for r in await c.load()]))
        return found

    with suppress(EbbtideError):
        describe_part(ref, decode_index(data, "p"), summaries=True)
    with suppress(EbbtideError):
        check_whole(data, "p")
    return asyncio.run(read())


def test_the_undamaged_part_reads():
    assert dict(read_every_way(with_frame(FRAME))) == RECORDS


@examples(100)
@given(damaged(PART.data) | st.binary())
def test_damaged_bytes_give_an_error_or_the_very_records(data):
    assert all(records == RECORDS[name] for name, records in read_every_way(data))
    with suppress(EbbtideError):
        check_whole(data, "p")
        assert data == PART.data


@examples(120)
@given(garbled(INDEX))
def test_a_wrong_index_under_a_good_checksum_invents_no_record(text):
    for _, records in read_every_way(signed(FRAME, text)):
        assert set(records) <= {*RECORDS["a"], *RECORDS["b"]}


@examples(100)
@given(damaged(LINES).map(compress) | damaged(FRAME))
def test_a_wrong_frame_under_a_good_checksum_gives_an_error_or_records_in_order(frame):
    for name, records in read_every_way(with_frame(frame)):
        sequences = [record.sequence for record in records]
        assert len(records) == len(RECORDS[name])
        assert sequences == sorted(set(sequences))


SPAN, SUMMARY = INDEX["executions"]["a"][0][0], INDEX["executions"]["a"][1]


@pytest.mark.parametrize(
    "change",
    [
        {"name": "@literal5@"},
        {"unknown": "@literal1@"},
        {"frames": []},
        {"frames": [[-1, 5, 0]]},
        {"oldest_received_at": 2**62},
        {"tail_ranges": [[-1, 1]]},
        {"executions": {"a": [[], SUMMARY]}},
        {"executions": {"a": [[[-1, *SPAN[1:]]], SUMMARY]}},
        {"executions": {"a": [[SPAN], None]}},
        {"executions": {"a": [[SPAN], SUMMARY | {"started_at": 10**30}]}},
    ],
)
def test_an_impossible_index_is_damage(change):
    with pytest.raises(PartDamaged):
        describe_part(PART.ref, decode_index(signed(FRAME, dumps(INDEX | change)), "p"), summaries=True)
