"""The JSON that subscribers get."""

import pytest

from ebbtide.lifecycle.codec import to_fields
from ebbtide.lifecycle.v1 import facts_pb2 as pb
from ebbtide_client.bus.decoding import from_fields


def test_a_fact_has_snake_case_names_its_defaults_and_large_numbers_as_text():
    extent = pb.Extent(execution_id="é", record_count=7, max_sequence=2**64 - 1, summary={"workflow": ""})
    fields = {
        "execution_id": "é",
        "record_count": 7,
        "raw_bytes": "0",
        "min_sequence": "0",
        "max_sequence": "18446744073709551615",
        "summary": {"status": "", "workflow": "", "labels": {}, "refs": [], "endings": []},
        "dropped_through": "0",
    }
    assert to_fields(extent) == fields
    assert from_fields(fields, pb.Extent) == extent


@pytest.mark.parametrize(
    ("seconds", "nanos", "text"),
    [
        (-62_135_596_800, 0, "0001-01-01T00:00:00Z"),
        (-1, 123_000_000, "1969-12-31T23:59:59.123Z"),
        (0, 1000, "1970-01-01T00:00:00.000001Z"),
        (253_402_300_799, 999_999_000, "9999-12-31T23:59:59.999999Z"),
    ],
)
def test_a_time_keeps_every_digit(seconds, nanos, text):
    fact = pb.PartSealed(sealed_through_time={"seconds": seconds, "nanos": nanos})
    assert to_fields(fact)["sealed_through_time"] == text
    assert from_fields({"sealed_through_time": text}, pb.PartSealed) == fact


def test_a_field_of_a_later_release_is_passed_over():
    assert from_fields({"follows": "3", "novelty": [1]}, pb.PartSealed) == pb.PartSealed(follows=3)
