"""Our conversion of facts to and from JSON agrees with Protobuf's own."""

import json
from unittest.mock import patch

import pytest
from google.protobuf import json_format
from google.protobuf.descriptor import FieldDescriptor as Field
from google.protobuf.timestamp_pb2 import Timestamp
from hypothesis import given
from hypothesis import strategies as st

from ebbtide.lifecycle import codec
from ebbtide.lifecycle.v1 import facts_pb2 as pb
from tests.unit.fuzz.inputs import altered, examples

SCALARS = {Field.TYPE_STRING: "é", Field.TYPE_BOOL: True, Field.TYPE_UINT32: 7, Field.TYPE_UINT64: 2**64 - 1}


def filled(descriptor):
    def value(field):
        inner = field.message_type
        if inner and inner.GetOptions().map_entry:
            return {"k": "v"}
        if inner is Timestamp.DESCRIPTOR:
            return {"seconds": 1_700_000_000, "nanos": 1000}
        one = filled(inner) if inner else SCALARS[field.type]
        return [one, one] if field.is_repeated else one

    return {field.name: value(field) for field in descriptor.fields}


def library_fields(fact):
    return json_format.MessageToDict(
        fact, preserving_proto_field_name=True, always_print_fields_with_no_presence=True
    )


SEALED = pb.PartSealed(**filled(pb.PartSealed.DESCRIPTOR))


def test_every_fact_empty_or_full_converts_as_the_library_would():
    for name, descriptor in pb.DESCRIPTOR.message_types_by_name.items():
        shape = getattr(pb, name)
        for fact in (shape(), shape(**filled(descriptor))):
            assert codec.to_fields(fact) == library_fields(fact)
            assert codec.from_fields(library_fields(fact), shape) == fact


def test_a_seal_needs_no_help_from_the_library():
    with patch.object(codec, "json_format", None):
        assert codec.from_fields(codec.to_fields(SEALED), pb.PartSealed) == SEALED


@pytest.mark.parametrize("seconds", [-62_135_596_800, -1, 0, 253_402_300_799])
def test_times_are_written_and_read_with_the_librarys_digits(seconds):
    for nanos in (0, 1, 1000, 10_000, 100_000_000, 123_000_000, 999_999_000):
        fact = pb.PartSealed(sealed_through_time=Timestamp(seconds=seconds, nanos=nanos))
        assert codec.to_fields(fact) == library_fields(fact)
        assert codec.from_fields(library_fields(fact), pb.PartSealed) == fact


@examples(120)
@given(altered(library_fields(SEALED)) | st.sampled_from([[], None, {"sealedThrough": 1}, {"follows": "²"}]))
def test_odd_json_is_read_or_refused_as_by_the_library(fields):
    def outcome(read):
        try:
            return read(json.loads(json.dumps(fields)))
        except Exception as error:
            return type(error)

    expected = outcome(lambda f: json_format.ParseDict(f, pb.PartSealed(), ignore_unknown_fields=True))
    assert outcome(lambda f: codec.from_fields(f, pb.PartSealed)) == expected
