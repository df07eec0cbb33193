"""Facts as Protobuf JSON. The library takes as long over a PartSealed as the sealer does over its events.

So the plain forms, the only ones that we write, are converted here, and any other is left to the library.
"""

import re
from collections.abc import Callable
from functools import cache, partial
from typing import Any

from google.protobuf import json_format
from google.protobuf.descriptor import FieldDescriptor as Field
from google.protobuf.message import Message
from google.protobuf.timestamp_pb2 import Timestamp

from ebbtide.domain.times import SECOND, format_time, parse_time

_Convert = Callable[[Any], Any]
_is_plain_time = re.compile(r"\d{4}-\d\d-\d\dT[0-2]\d:\d\d:[0-5]\d(?:\.\d{1,6})?Z", re.ASCII).fullmatch
_NATIVE: dict[int, type] = {Field.TYPE_STRING: str, Field.TYPE_BOOL: bool, Field.TYPE_UINT32: int}


def to_fields(fact: Message) -> dict[str, Any]:
    """With the .proto file's own names, and with defaults spelt out."""
    try:
        return _written(_writers(fact.DESCRIPTOR), fact)
    except (ValueError, OverflowError):
        return json_format.MessageToDict(
            fact, preserving_proto_field_name=True, always_print_fields_with_no_presence=True
        )


def from_fields(fields: Any, shape: type[Message]) -> Message:
    """Unknown fields are passed over. Raises what `json_format.ParseDict` does."""
    try:
        return shape(**_read(_readers(shape.DESCRIPTOR), fields))
    except (ValueError, TypeError, KeyError):
        return json_format.ParseDict(fields, shape(), ignore_unknown_fields=True)


def _written(writers: list[tuple[str, bool, _Convert | None]], message: Message) -> dict[str, Any]:
    fields = {}
    for name, optional, write in writers:
        if not optional or message.HasField(name):
            value = getattr(message, name)
            fields[name] = write(value) if write else value
    return fields


@cache
def _writers(descriptor: Any) -> list[tuple[str, bool, _Convert | None]]:
    return [(field.name, field.has_presence, _writer(field)) for field in descriptor.fields]


def _writer(field: Any) -> _Convert | None:
    write: _Convert
    if _is_text_map(field):
        return dict
    if field.type in _NATIVE:
        return list if field.is_repeated else None
    if field.type == Field.TYPE_UINT64:
        write = str
    elif field.message_type is Timestamp.DESCRIPTOR:
        write = _write_time
    else:
        write = partial(_written, _writers(field.message_type)) if _is_ours(field) else _unusual
    return (lambda values: list(map(write, values))) if field.is_repeated else write


def _write_time(time: Timestamp) -> str:
    microseconds, rest = divmod(time.nanos, 1000)
    if rest or not 0 <= microseconds < SECOND:
        _unusual(time)
    text = format_time(time.seconds * SECOND + microseconds)
    return f"{text[:-4]}Z" if text.endswith("000Z") else text


def _read(readers: dict[str, tuple[type, _Convert | None]], fields: Any) -> dict[str, Any]:
    if type(fields) is not dict:
        _unusual(fields)
    values = {}
    for name, value in fields.items():
        kind, read = readers[name]
        if type(value) is not kind:
            _unusual(value)
        values[name] = read(value) if read else value
    return values


@cache
def _readers(descriptor: Any) -> dict[str, tuple[type, _Convert | None]]:
    # The library refuses two members of a oneof, where a constructor would keep the last.
    alone = (f for f in descriptor.fields if not f.containing_oneof or len(f.containing_oneof.fields) == 1)
    return {field.name: _reader(field) for field in alone}


def _reader(field: Any) -> tuple[type, _Convert | None]:
    """The JSON type of a field, and what turns that into a constructor's argument."""
    if _is_text_map(field):
        return dict, None
    if field.is_repeated and field.type == Field.TYPE_STRING:
        return list, None
    if _is_ours(field):
        read = partial(_read, _readers(field.message_type))
        return (list, lambda values: list(map(read, values))) if field.is_repeated else (dict, read)
    if field.is_repeated:
        return list, _unusual
    if field.type in _NATIVE:
        return _NATIVE[field.type], None
    if field.message_type is Timestamp.DESCRIPTOR:
        return str, _read_time
    return str, _read_count if field.type == Field.TYPE_UINT64 else _unusual


def _read_count(text: str) -> int:
    return int(text) if text.isdigit() else _unusual(text)


def _read_time(text: str) -> dict[str, int]:
    seconds, microseconds = divmod(parse_time(text) if _is_plain_time(text) else _unusual(text), SECOND)
    return {"seconds": seconds, "nanos": microseconds * 1000}


def _is_text_map(field: Any) -> bool:
    entry = field.message_type
    return bool(entry and entry.GetOptions().map_entry) and all(
        each.type == Field.TYPE_STRING for each in entry.fields
    )


def _is_ours(field: Any) -> bool:
    inner = field.message_type
    return bool(inner) and inner.file is field.file and not inner.GetOptions().map_entry


def _unusual(value: object) -> int:
    raise ValueError("not a plain form")
