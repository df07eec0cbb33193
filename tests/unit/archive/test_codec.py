import json
from contextlib import suppress

import pytest
from msgspec.structs import replace

from ebbtide.archive import keys
from ebbtide.archive.codec import (
    ArchiveCorrupt,
    decode_manifest,
    decode_segment,
    encode_manifest,
    encode_segment,
)
from ebbtide.archive.manifests import describe
from ebbtide.domain.errors import NewerFormat
from ebbtide.domain.events import Event
from ebbtide.domain.records import make_record
from ebbtide.domain.summary import Summary

RECORDS = [make_record(Event("a", "t"), sequence, b"2020-01-01T00:00:00Z") for sequence in (5, 9)]
SEGMENT, DATA = encode_segment("a", RECORDS, "none")
MANIFEST = describe("a", Summary(0, 0), [SEGMENT], None, 0)
KEY = keys.manifest_key("a")


@pytest.mark.parametrize("compression", keys.SUFFIXES)
def test_a_segment_is_deterministic_and_reads_back(compression):
    segment, data = encode_segment("a", RECORDS, compression)
    assert encode_segment("a", RECORDS, compression) == (segment, data)
    assert decode_segment(data, segment) == [replace(record, archived=True) for record in RECORDS]


@pytest.mark.parametrize(
    ("data", "change"),
    [(None, {}), (DATA[:-1], {}), (DATA, {"record_count": 3}), (DATA, {"max_sequence": 8})],
    ids=["missing", "cut", "count", "range"],
)
def test_a_segment_that_differs_from_its_entry_is_corrupt(data, change):
    with pytest.raises(ArchiveCorrupt):
        decode_segment(data, replace(SEGMENT, **change))


def test_no_flipped_bit_changes_what_a_manifest_says():
    data = encode_manifest(MANIFEST)
    assert decode_manifest(data, KEY) == MANIFEST
    for position in range(len(data)):
        for bit in (1, 2, 32, 128):
            flipped = data[:position] + bytes([data[position] ^ bit]) + data[position + 1 :]
            with suppress(ArchiveCorrupt, NewerFormat):
                assert decode_manifest(flipped, KEY) == MANIFEST


def test_the_manifest_of_another_execution_is_corrupt():
    with pytest.raises(ArchiveCorrupt):
        decode_manifest(encode_manifest(MANIFEST), keys.manifest_key("b"))


@pytest.mark.parametrize("name", ["../execution_id=b/events.jsonl", "", "é"])
def test_a_manifest_names_only_files_of_its_own_folder(name):
    segments = [replace(SEGMENT, data_key=keys.execution_prefix("a") + name)]
    with pytest.raises(ArchiveCorrupt):
        decode_manifest(encode_manifest(replace(MANIFEST, segments=segments)), KEY)


def test_a_noetl_manifest_reads_as_one_segment():
    fields = json.loads(encode_manifest(MANIFEST))
    theirs = {name: fields[name] for name in ("data_sha256", "record_count", "min_sequence", "max_sequence")}
    theirs |= {"execution_id": 7, "status": "COMPLETED", "data_key": keys.segment_key("7", 5, 9, "none")}
    manifest = decode_manifest(json.dumps(theirs).encode(), keys.manifest_key("7"))
    assert (manifest.execution_id, manifest.status) == ("7", "completed")
    assert len(decode_segment(DATA, manifest.segments[0])) == 2
