"""Facts as Protobuf JSON."""

from typing import Any

from google.protobuf import json_format
from google.protobuf.message import Message


def to_fields(fact: Message) -> dict[str, Any]:
    """With the .proto file's own names, and with defaults spelt out."""
    return json_format.MessageToDict(
        fact, preserving_proto_field_name=True, always_print_fields_with_no_presence=True
    )
