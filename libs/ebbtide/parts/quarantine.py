"""Keeping the lines of a tail message that are not events."""

import base64
from contextlib import suppress

import msgspec

from ebbtide.domain.tail import BadLine, Decoded
from ebbtide.domain.times import format_time
from ebbtide.lifecycle.v1 import facts_pb2 as pb


class _Entry(msgspec.Struct):
    """The sequence of a line in quarantine."""

    global_sequence: int


def quarantine_file(shard: int, decoded: Decoded) -> tuple[pb.EventsQuarantined, bytes]:
    """The key is the message's own, so a sealer that starts again writes nothing twice."""
    key = f"quarantine/{shard}-{decoded.message:020d}.jsonl"
    data = b"".join(_describe(bad, decoded.received_at) + b"\n" for bad in decoded.bad)
    fact = pb.EventsQuarantined(
        key=key, line_count=len(decoded.bad), first_reason=decoded.bad[0].reason, size_bytes=len(data)
    )
    return fact, data


def entries_in(data: bytes) -> set[int]:
    """Return the sequences of a file's entries, but for those that are damaged."""
    sequences = set()
    for line in data.splitlines():
        with suppress(msgspec.DecodeError, UnicodeDecodeError):
            sequences.add(msgspec.json.decode(line, type=_Entry).global_sequence)
    return sequences


def _describe(bad: BadLine, received_at: int) -> bytes:
    fields = {"global_sequence": bad.sequence, "received_at": format_time(received_at), "reason": bad.reason}
    try:
        fields["line"] = bad.line.decode()
    except UnicodeDecodeError:
        fields["line_base64"] = base64.b64encode(bad.line).decode()
    return msgspec.json.encode(fields)
