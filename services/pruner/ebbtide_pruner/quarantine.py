"""Showing operators the lines in quarantine, and removing those that they have dealt with."""

import hashlib
from collections.abc import Callable

import msgspec

from ebbtide.bus.bus import Bus
from ebbtide.bus.commands import Json, arguments
from ebbtide.domain.errors import UsageError
from ebbtide.lifecycle.v1 import facts_pb2 as pb
from ebbtide.parts.quarantined import QUARANTINE_PREFIX
from ebbtide.stores.base import Deleter, Reader, StoreError

_PAGE_BYTES = 256 * 1024
_SHOWN_CHARACTERS = 1000


class _Place(msgspec.Struct):
    key: str = ""
    skip: int = 0


class _Removal(msgspec.Struct):
    key: str
    ids: set[str]


async def list_entries(bus: Bus, hot: Reader, request: Json) -> Json:
    start = arguments(request, _Place)
    entries: list[Json] = []
    size = 0
    async for file in hot.list(QUARANTINE_PREFIX, start.key[:-1]):
        stored = await hot.get(file.key) if file.key >= start.key else None
        for position, line in enumerate(stored.data.splitlines() if stored else []):
            if file.key == start.key and position < start.skip:
                continue
            if entries and size + len(line) > _PAGE_BYTES:
                return {"entries": entries, "next": {"key": file.key, "skip": position}}
            entries.append({"key": file.key, "id": _id(line)} | _fields(line, bus.limits.message_bytes))
            size += len(line)
    return {"entries": entries, "next": None}


async def remove_entries(bus: Bus, hot: Deleter, request: Json) -> Json:
    asked = arguments(request, _Removal)
    if not asked.key.startswith(QUARANTINE_PREFIX):
        raise UsageError(f"{asked.key!r} is not a quarantine file")
    return {"removed": await remove_where(bus, hot, asked.key, lambda entry: _id(entry) in asked.ids)}


async def remove_where(bus: Bus, hot: Deleter, key: str, goes: Callable[[bytes], bool]) -> int:
    """Return how many of a file's lines went."""
    stored = await hot.get(key)
    entries = stored.data.splitlines(keepends=True) if stored else []
    kept = [entry for entry in entries if not goes(entry)]
    data = b"".join(kept)
    if stored and not kept:
        await hot.delete([key])
    elif stored and not await hot.replace(key, data, stored.version):
        raise StoreError(f"{key} changed meanwhile; try again")
    await bus.lifecycle.publish(pb.QuarantineCleansed(key=key, line_count=len(kept), size_bytes=len(data)), 0)
    return len(entries) - len(kept)


def _id(entry: bytes) -> str:
    return hashlib.sha256(entry.rstrip()).hexdigest()[:24]


def _fields(entry: bytes, most_bytes: int) -> Json:
    try:
        fields = msgspec.json.decode(entry, type=Json)
    except (msgspec.DecodeError, UnicodeDecodeError):
        return {"global_sequence": None, "reason": "this entry is damaged", "truncated": True}
    if len(entry) <= most_bytes:
        return fields
    return {k: v[:_SHOWN_CHARACTERS] if isinstance(v, str) else v for k, v in fields.items()} | {
        "truncated": True
    }
