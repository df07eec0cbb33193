"""Keeping the lines of a tail message that are not events."""

import base64

import msgspec

from ebbtide.domain.tail import BadLine, Decoded
from ebbtide.domain.times import format_time
from ebbtide.lifecycle.v1 import facts_pb2 as pb
from ebbtide.stores.base import Writer
from ebbtide.stores.proven import put_proven


async def quarantine(hot: Writer, shard: int, decoded: Decoded) -> pb.EventsQuarantined:
    """The key is the message's own, so a sealer that starts again writes nothing twice."""
    key = f"quarantine/{shard}-{decoded.message:020d}.jsonl"
    data = b"".join(_describe(bad, decoded.received_at) + b"\n" for bad in decoded.bad)
    await put_proven(hot, key, data)
    return pb.EventsQuarantined(
        key=key, line_count=len(decoded.bad), first_reason=decoded.bad[0].reason, size_bytes=len(data)
    )


def _describe(bad: BadLine, received_at: int) -> bytes:
    fields = {"global_sequence": bad.sequence, "received_at": format_time(received_at), "reason": bad.reason}
    try:
        fields["line"] = bad.line.decode()
    except UnicodeDecodeError:
        fields["line_base64"] = base64.b64encode(bad.line).decode()
    return msgspec.json.encode(fields)
