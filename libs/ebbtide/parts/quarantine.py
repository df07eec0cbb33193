"""Keeping the lines of a tail message that are not events."""

import base64
from contextlib import suppress

import msgspec

from ebbtide.domain.tail import BadLine, Decoded
from ebbtide.domain.times import format_time
from ebbtide.lifecycle.v1 import facts_pb2 as pb
from ebbtide.stores.base import Reader


class _Entry(msgspec.Struct, frozen=True):
    """What tells a line in quarantine from any other."""

    global_sequence: int
    received_at: str = ""


async def quarantine_file(hot: Reader, shard: int, decoded: Decoded) -> tuple[pb.EventsQuarantined, bytes]:
    """The key is the message's own, so a sealer that starts again writes nothing twice.

    A NATS that was put back uses a message's number again, so the lines of an earlier one are kept.
    """
    key = f"quarantine/{shard}-{decoded.message:020d}.jsonl"
    stored = await hot.get(key)
    own = entries_in(b"\n".join(_describe(bad, decoded.received_at) for bad in decoded.bad))
    lines = (entries_in(stored.data if stored else b"") | own).values()
    data = b"".join(line + b"\n" for line in lines)
    fact = pb.EventsQuarantined(
        key=key, line_count=len(lines), first_reason=decoded.bad[0].reason, size_bytes=len(data)
    )
    return fact, data


async def is_in_quarantine(hot: Reader, shard: int, decoded: Decoded) -> bool:
    """Whether the message's file has each of its bad lines."""
    fact, data = await quarantine_file(hot, shard, decoded)
    stored = await hot.get(fact.key)
    return stored is not None and entries_in(stored.data).keys() == entries_in(data).keys()


def entries_in(data: bytes) -> dict[_Entry, bytes]:
    """Return a file's entries, but for those that are damaged."""
    entries = {}
    for line in data.splitlines():
        with suppress(msgspec.DecodeError, UnicodeDecodeError):
            entries[msgspec.json.decode(line, type=_Entry)] = line
    return entries


def _describe(bad: BadLine, received_at: int) -> bytes:
    fields = {"global_sequence": bad.sequence, "received_at": format_time(received_at), "reason": bad.reason}
    try:
        fields["line"] = bad.line.decode()
    except UnicodeDecodeError:
        fields["line_base64"] = base64.b64encode(bad.line).decode()
    return msgspec.json.encode(fields)
