"""The audit trail: one object for each commit of holds and removals. Nothing ever deletes one.

The replicas hold the same objects, and a restore replays them.
"""

import hashlib
from collections.abc import AsyncIterator, Sequence
from typing import Any, NamedTuple

import msgspec
from google.protobuf import json_format
from google.protobuf.message import Message as Fact

from ebbtide.archive.codec import ArchiveCorrupt
from ebbtide.domain.erasures import request_id_of
from ebbtide.domain.errors import NewerFormat
from ebbtide.domain.manifest import RemovalCause
from ebbtide.domain.records import END_OF_LOG
from ebbtide.domain.times import format_time, parse_time
from ebbtide.lifecycle.v1 import facts_pb2 as pb
from ebbtide.stores.base import Reader

AUDIT_PREFIX = "audit/"
_DIGEST_CHARACTERS = 16
_ACTIONS = {
    "HoldPlaced": "hold",
    "HoldReleased": "release",
    "ExecutionExpired": "expiry",
    "ExecutionErased": "erasure",
    "TombstoneDropped": "tombstone_dropped",
    "ErasureRequested": "erasure_requested",
    "ErasureSkipped": "erasure_skipped",
    "ErasureConfirmed": "erasure_completed",
}
_FACTS = {action: name for name, action in _ACTIONS.items()}
_CAUSES = {
    "ExecutionErased": RemovalCause.ERASED,
    "ExecutionExpired": RemovalCause.EXPIRED,
    "TombstoneDropped": None,
}


class RemovalLine(NamedTuple):
    """An erasure or an expiry; or, with no cause, the dropping of an expiry's tombstone."""

    execution_id: str
    cause: RemovalCause | None
    through: int
    decided_at: str
    reason: str
    workflow: str | None


def encode_entry(facts: list[Fact]) -> bytes:
    """A line for each decision, with its fact's own fields."""
    lines = (
        {
            "action": _ACTIONS[fact.DESCRIPTOR.name],
            **json_format.MessageToDict(fact, preserving_proto_field_name=True),
        }
        for fact in facts
    )
    return b"".join(msgspec.json.encode(line, order="sorted") + b"\n" for line in lines)


def entry_key(facts: list[Fact], decided_at: int) -> str:
    """Keys sort in the order of the decisions, and each carries its object's digest."""
    return key_of(encode_entry(facts), decided_at, AUDIT_PREFIX)


def key_of(data: bytes, decided_at: int, prefix: str) -> str:
    time = format_time(decided_at)
    digest = hashlib.sha256(data).hexdigest()[:_DIGEST_CHARACTERS]
    return f"{prefix}{time[:10]}/{decided_at:017d}-{digest}.jsonl"


def is_sound(key: str, data: bytes) -> bool:
    return key.endswith(f"-{hashlib.sha256(data).hexdigest()[:_DIGEST_CHARACTERS]}.jsonl")


def time_of(key: str) -> int:
    digits = key.rpartition("/")[2].partition("-")[0]
    return int(digits) if digits.isdecimal() else 0


async def read_entry(stores: Sequence[Reader], key: str) -> bytes:
    for store in stores:
        stored = await store.get(key)
        if stored is not None and is_sound(key, stored.data):
            return stored.data
    raise ArchiveCorrupt(key, "is missing, or does not match the digest in its name")


def lines_of(data: bytes) -> list[dict[str, Any]]:
    return [msgspec.json.decode(line) for line in data.splitlines()]


def request_of(line: dict[str, Any]) -> str:
    """Return the id of the request to erase that a line belongs to, if any."""
    if line["action"] == "erasure" and "request_id" not in line:
        return request_id_of(parse_time(line["decided_at"]), line["execution_id"])
    return str(line.get("request_id", ""))


def facts_of(data: bytes, *only: type[Fact]) -> list[Fact]:
    facts = []
    for line in lines_of(data):
        kind = getattr(pb, fact_name(line["action"]))
        if not only or kind in only:
            facts.append(json_format.ParseDict(line, kind(), ignore_unknown_fields=True))
    return facts


def removal_lines(data: bytes) -> list[RemovalLine]:
    """Entries are read for these again and again, and making facts of their lines is slow."""
    return [
        RemovalLine(
            line.get("execution_id", ""),
            _CAUSES[name],
            END_OF_LOG if name == "ExecutionErased" else int(line.get("through", 0)),
            line.get("decided_at", format_time(0)),
            line.get("reason", ""),
            line.get("workflow") or None,
        )
        for line in lines_of(data)
        if (name := fact_name(line["action"])) in _CAUSES
    ]


def fact_name(action: str) -> str:
    if action not in _FACTS:
        raise NewerFormat(f"the audit trail has an action of a later release, {action!r}. Upgrade.")
    return _FACTS[action]


async def entry_keys(store: Reader, after: str = "", prefix: str = AUDIT_PREFIX) -> AsyncIterator[str]:
    async for entry in store.list(prefix, after):
        if time_of(entry.key):
            yield entry.key
