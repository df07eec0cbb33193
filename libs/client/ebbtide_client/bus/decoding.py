"""From a message of the lifecycle stream to its fact."""

from typing import Any

import msgspec
from google.protobuf import json_format
from google.protobuf.message import Message as Fact

from ebbtide_client import facts as pb
from ebbtide_client.bus.stream import Message
from ebbtide_client.errors import Halted

TYPE_PREFIX = "ebbtide.lifecycle.v1."


def decode_fact(message: Message) -> Fact | None:
    """Return None for what is no fact of ours, or one that a later release added."""
    name = message.headers.get("ce-type", "").removeprefix(TYPE_PREFIX)
    if name not in pb.DESCRIPTOR.message_types_by_name:
        return None
    try:
        return from_fields(msgspec.json.decode(message.data), getattr(pb, name))
    except (msgspec.DecodeError, json_format.ParseError, TypeError, UnicodeDecodeError) as error:
        raise Halted("bad_fact", f"lifecycle message {message.sequence} is not a {name}: {error}") from None


def from_fields(fields: Any, shape: type[Fact]) -> Fact:
    """Unknown fields are passed over. Raises what `json_format.ParseDict` does."""
    return json_format.ParseDict(fields, shape(), ignore_unknown_fields=True)
