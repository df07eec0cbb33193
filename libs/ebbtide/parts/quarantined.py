"""Finding whose lines are in quarantine."""

import base64
import hashlib

import msgspec

from ebbtide.domain.tail import ids_in_bad_line
from ebbtide.stores.base import Reader

QUARANTINE_PREFIX = "quarantine/"


class _Line(msgspec.Struct):
    """The text of a line in quarantine."""

    line: str = ""
    line_base64: str = ""


def entry_id(entry: bytes) -> str:
    return hashlib.sha256(entry.rstrip()).hexdigest()[:24]


def line_in_entry(entry: bytes) -> bytes:
    try:
        found = msgspec.json.decode(entry, type=_Line)
        return found.line.encode() or base64.b64decode(found.line_base64)
    except (msgspec.DecodeError, ValueError):
        return entry.replace(b'\\"', b'"')


def ids_in_entry(entry: bytes) -> set[str]:
    return ids_in_bad_line(line_in_entry(entry))


def origin_of(key: str) -> tuple[int, int] | None:
    """Return the shard and the tail message that a quarantine file came from."""
    shard, _, message = key.removeprefix(QUARANTINE_PREFIX).removesuffix(".jsonl").partition("-")
    return (int(shard), int(message)) if shard.isdecimal() and message.isdecimal() else None


class QuarantineIndex:
    """Knows which executions have lines in quarantine.

    Reads each file once, and again when its size changes.
    """

    def __init__(self, hot: Reader) -> None:
        self._hot = hot
        self._read: dict[tuple[str, int], set[str]] = {}

    async def ids_by_key(self) -> dict[str, set[str]]:
        read = {}
        async for entry in self._hot.list(QUARANTINE_PREFIX):
            ids = self._read.get((entry.key, entry.size))
            if ids is None:
                stored = await self._hot.get(entry.key)
                ids = set().union(*map(ids_in_entry, stored.data.splitlines() if stored else []))
            read[entry.key, entry.size] = ids
        self._read = read
        return {key: ids for (key, _), ids in read.items()}
