"""Writes docs/asyncapi.yaml, and the reference at the end of docs/facts.md, from facts.proto."""

import io
import sys
import tempfile
from importlib.resources import files
from pathlib import Path
from typing import Any

from google.protobuf.descriptor import Descriptor, FieldDescriptor
from google.protobuf.descriptor_pb2 import (
    DescriptorProto,
    FieldDescriptorProto,
    FileDescriptorProto,
    FileDescriptorSet,
)
from grpc_tools import protoc  # type: ignore[import-untyped]
from ruamel.yaml import YAML

from ebbtide.lifecycle.v1.facts_pb2 import DESCRIPTOR
from ebbtide_client.bus.catalogue import fact_names

ROOT = Path(__file__).resolve().parent.parent
MARK = "<!-- `make proto` writes the rest of this page from facts.proto. -->\n"
TIMESTAMP = "google.protobuf.Timestamp"

Schema = dict[str, Any]
Comments = dict[str, str]

# Protobuf JSON writes 64-bit integers as strings.
_SCALARS: dict[str, Schema] = {
    "string": {"type": "string"},
    "bool": {"type": "boolean"},
    "bytes": {"type": "string", "contentEncoding": "base64"},
    **{name: {"type": "number"} for name in ("float", "double")},
    **{name: {"type": "integer", "minimum": 0} for name in ("uint32", "fixed32")},
    **{name: {"type": "integer"} for name in ("int32", "sint32", "sfixed32")},
    **{name: {"type": "string", "pattern": "^[0-9]+$"} for name in ("uint64", "fixed64")},
    **{name: {"type": "string", "pattern": "^-?[0-9]+$"} for name in ("int64", "sint64", "sfixed64")},
}


def read_comments() -> Comments:
    """By the full name of a message or a field. The generated code has none of them."""
    with tempfile.TemporaryDirectory() as scratch:
        output = Path(scratch, "descriptors")
        includes = [f"-I{ROOT / 'proto'}", f"-I{files('grpc_tools') / '_proto'}"]
        if protoc.main(["protoc", *includes, "--include_source_info", f"-o{output}", DESCRIPTOR.name]):
            sys.exit(f"protoc can't read {DESCRIPTOR.name}")
        (file,) = FileDescriptorSet.FromString(output.read_bytes()).file
    by_path = {tuple(at.path): " ".join(at.leading_comments.split()) for at in file.source_code_info.location}
    comments = {}
    for index, message in enumerate(file.message_type):
        name, path = f"{file.package}.{message.name}", (FileDescriptorProto.MESSAGE_TYPE_FIELD_NUMBER, index)
        comments[name] = by_path[path]
        for place, field in enumerate(message.field):
            comments[f"{name}.{field.name}"] = by_path[*path, DescriptorProto.FIELD_FIELD_NUMBER, place]
    return comments


def map_value(field: FieldDescriptor) -> FieldDescriptor | None:
    entry = field.message_type
    return entry.fields_by_name["value"] if entry and entry.GetOptions().map_entry else None


def scalar_name(field: FieldDescriptor) -> str:
    kinds = FieldDescriptorProto.Type
    return kinds.Name(kinds.ValueType(field.type)).removeprefix("TYPE_").lower()


def published_messages() -> list[Descriptor]:
    """The facts, and then whatever their fields hold."""
    found = [DESCRIPTOR.message_types_by_name[name] for name in fact_names()]
    for message in found:
        for field in message.fields:
            held = (map_value(field) or field).message_type
            if held and held.full_name != TIMESTAMP and held not in found:
                if held.file is not DESCRIPTOR:
                    sys.exit(f"teach this script the JSON form of {held.full_name}")
                found.append(held)
    return found


def value_schema(field: FieldDescriptor) -> Schema:
    if field.enum_type:
        return {"type": "string", "enum": [value.name for value in field.enum_type.values]}
    if not field.message_type:
        return dict(_SCALARS[scalar_name(field)])
    if field.message_type.full_name == TIMESTAMP:
        return {"type": "string", "format": "date-time"}
    return reference("components/schemas", field.message_type.name)


def field_schema(field: FieldDescriptor, comments: Comments) -> Schema:
    if value := map_value(field):
        schema = {"type": "object", "additionalProperties": value_schema(value)}
    elif field.is_repeated:
        schema = {"type": "array", "items": value_schema(field)}
    else:
        schema = value_schema(field)
    if comment := comments.get(field.full_name):
        # Whatever stands beside a $ref is ignored.
        return ({"allOf": [schema]} if "$ref" in schema else schema) | {"description": comment}
    return schema


def message_schema(message: Descriptor, comments: Comments) -> Schema:
    comment = comments.get(message.full_name)
    return ({"description": comment} if comment else {}) | {
        "type": "object",
        "required": [field.name for field in message.fields if not field.has_presence],
        "properties": {field.name: field_schema(field, comments) for field in message.fields},
    }


def reference(*path: str) -> Schema:
    return {"$ref": "/".join(("#", *path))}


def asyncapi(comments: Comments) -> str:
    names = fact_names()
    headers = {
        "ce-specversion": {"type": "string", "const": "1.0"},
        "ce-id": {"type": "string", "description": "The same each time that a fact arrives."},
        "ce-source": {"type": "string", "description": "`/ebbtide/` and the log's name."},
        "ce-type": {"type": "string", "description": f"`{DESCRIPTOR.package}.` and the fact's name."},
        "ce-time": {"type": "string", "format": "date-time"},
    }
    document = {
        "asyncapi": "3.0.0",
        "info": {
            "title": "Ebbtide lifecycle facts",
            "version": DESCRIPTOR.package.rpartition(".")[2],
            "description": "The JetStream stream `{log}-lifecycle` keeps them. Any fact may arrive twice.",
        },
        "defaultContentType": "application/json",
        "servers": {"local": {"host": "127.0.0.1:8422", "protocol": "nats", "description": "`ebbtide up`"}},
        "channels": {
            name: {
                "address": f"{{log}}.lifecycle.{name}.{{shard}}",
                "parameters": {each: reference("components/parameters", each) for each in ("log", "shard")},
                "messages": {name: reference("components/messages", name)},
            }
            for name in names
        },
        "operations": {
            f"send{name}": {"action": "send", "channel": reference("channels", name)} for name in names
        },
        "components": {
            "parameters": {
                "log": {"description": "The setting EBBTIDE_LOG.", "default": "ebbtide"},
                "shard": {"description": "The shard, or 0 for a fact about the whole log.", "default": "0"},
            },
            "messages": {
                name: {
                    "name": f"{DESCRIPTOR.package}.{name}",
                    "headers": reference("components/schemas/CloudEventsHeaders"),
                    "payload": reference("components/schemas", name),
                }
                for name in names
            },
            "schemas": {
                "CloudEventsHeaders": {"type": "object", "required": list(headers), "properties": headers},
                **{message.name: message_schema(message, comments) for message in published_messages()},
            },
        },
    }
    yaml, text = YAML(), io.StringIO()
    yaml.width = sys.maxsize
    yaml.dump(document, text)
    return f"# `make proto` writes this from facts.proto.\n{text.getvalue()}"


def type_in_words(field: FieldDescriptor) -> str:
    value = map_value(field) or field
    if value.enum_type:
        words = " or ".join(f"`{each.name}`" for each in value.enum_type.values)
    elif held := value.message_type:
        words = "time" if held.full_name == TIMESTAMP else f"[{held.name}](#{held.name.lower()})"
    else:
        words = scalar_name(value)
    if field.is_repeated:
        return f"{'list' if value is field else 'map'} of {words}"
    return f"{words}, optional" if field.containing_oneof else words


def field_tables(comments: Comments) -> str:
    lines, facts = ["", "## The facts"], len(fact_names())
    for index, message in enumerate(published_messages()):
        if index == facts:
            lines += ["", "## What their fields hold"]
        lines += ["", f"### {message.name}", ""]
        if comment := comments.get(message.full_name):
            lines += [comment, ""]
        lines += ["| Field | Type | Note |", "|---|---|---|"]
        for field in message.fields:
            note = comments.get(field.full_name, "").replace("|", r"\|")
            lines.append(f"| `{field.name}` | {type_in_words(field)} | {note} |")
    return "\n".join(lines) + "\n"


def documents() -> dict[Path, str]:
    comments, page = read_comments(), ROOT / "docs/facts.md"
    prose = page.read_text(encoding="utf-8").partition(MARK)[0]
    return {ROOT / "docs/asyncapi.yaml": asyncapi(comments), page: prose + MARK + field_tables(comments)}


if __name__ == "__main__":
    for path, content in documents().items():
        path.write_text(content, encoding="utf-8")
