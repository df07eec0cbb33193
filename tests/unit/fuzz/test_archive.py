import gzip
import hashlib
import json
from contextlib import suppress

import msgspec
import pytest
import zstandard
from hypothesis import given
from hypothesis import strategies as st

from ebbtide.archive import codec, keys
from ebbtide.archive.codec import ArchiveCorrupt, decode_manifest, decode_segment, encode_manifest
from ebbtide.archive.manifests import describe
from ebbtide.domain.errors import EbbtideError
from ebbtide.domain.events import parse_event
from ebbtide.domain.manifest import Segment
from ebbtide.domain.records import make_record
from ebbtide.domain.summary import observe
from tests.unit.fuzz.inputs import EVENT, altered, damaged, dumps, examples, garbled

PARSED = parse_event(dumps(EVENT))
RECORDS = [make_record(PARSED, sequence, b"2020-01-01T00:00:00Z") for sequence in (5, 7, 9)]
SEGMENT, LINES = codec.encode_segment("a", RECORDS, "none")
MANIFEST = describe("a", observe(None, PARSED, 5, 0), [SEGMENT], None, 0)
KEY = keys.manifest_key("a")
FIELDS = json.loads(msgspec.json.encode(MANIFEST))
BURIED = FIELDS | {"tombstone": {"cause": "expired", "through": 3, "removed_at": "2020-01-01T00:00:00Z"}}
NOETL = {"execution_id": "a", "status": "COMPLETED", **FIELDS["segments"][0]}
PACKERS = {"none": bytes, "gzip": lambda data: gzip.compress(data, mtime=0), "zstd": zstandard.compress}


def signed(fields):
    digest = hashlib.sha256(msgspec.json.encode(fields, order="sorted")).hexdigest()
    return dumps(fields | {"manifest_sha256": digest})


def listed(data, compression):
    return Segment(keys.segment_key("a", 5, 9, compression), hashlib.sha256(data).hexdigest(), 3, 5, 9)


def test_the_undamaged_manifests_read():
    assert decode_manifest(signed(FIELDS), KEY) == MANIFEST
    assert decode_manifest(dumps(NOETL), KEY).record_count == 3


@examples(100)
@given(damaged(encode_manifest(MANIFEST)))
def test_a_damaged_manifest_gives_an_error_or_the_very_manifest(data):
    with suppress(EbbtideError):
        assert decode_manifest(data, KEY) == MANIFEST


@examples(120)
@given(altered(BURIED).map(signed) | garbled(BURIED) | garbled(NOETL))
def test_a_manifest_that_is_accepted_can_be_used_and_written_again(data):
    try:
        manifest = decode_manifest(data, KEY)
    except EbbtideError:
        return
    assert decode_manifest(encode_manifest(manifest), KEY) == manifest
    if manifest.schema_version != codec.FOREIGN_SCHEMA and (reference := codec.date_reference(manifest)):
        assert keys.encoded_id_of_date_reference(reference[0]) == "a"
    for segment in manifest.segments:
        with suppress(ArchiveCorrupt):
            assert [record.line for record in decode_segment(LINES, segment)] == LINES.splitlines()


@examples(100)
@given(st.data(), st.sampled_from(list(PACKERS)))
def test_a_wrong_segment_under_a_good_digest_gives_an_error_or_the_listed_records(data, compression):
    pack, rest = PACKERS[compression], LINES.partition(b"\n")[2]
    first = garbled(json.loads(RECORDS[0].line)).map(lambda line: pack(line + b"\n" + rest))
    stored = data.draw(first | damaged(LINES).map(pack) | damaged(pack(LINES)))
    with suppress(ArchiveCorrupt):
        records = decode_segment(stored, listed(stored, compression))
        assert len(records) == 3
        assert all(5 <= record.sequence <= 9 for record in records)


@pytest.mark.parametrize("started_at", ["", "../../x", "yesterday"])
def test_a_manifest_whose_start_can_name_no_date_reference_is_corrupt(started_at):
    with pytest.raises(ArchiveCorrupt):
        decode_manifest(signed(FIELDS | {"started_at": started_at}), KEY)


def test_a_record_nested_beyond_the_stack_is_corrupt():
    data = dumps({"global_sequence": 5, "body": "@literal1@"})
    with pytest.raises(ArchiveCorrupt):
        decode_segment(data, listed(data, "none"))


@pytest.mark.parametrize("compression", ["gzip", "zstd"])
def test_a_segment_is_not_unpacked_beyond_the_limit(compression, monkeypatch):
    data = PACKERS[compression](LINES)
    monkeypatch.setattr(codec, "MAX_SEGMENT_BYTES", len(LINES))
    assert len(decode_segment(data, listed(data, compression))) == 3
    monkeypatch.setattr(codec, "MAX_SEGMENT_BYTES", len(LINES) - 1)
    with pytest.raises(ArchiveCorrupt, match="unpacks to more"):
        decode_segment(data, listed(data, compression))
