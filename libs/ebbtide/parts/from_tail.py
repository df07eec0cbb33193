"""From tail messages to a part. The same messages and name always give the same bytes."""

from ebbtide.bus.bus import Bus
from ebbtide.bus.stream import Gap, read_all
from ebbtide.domain.open_part import OpenPart
from ebbtide.domain.parts import PartInfo
from ebbtide.domain.tail import decode_message
from ebbtide.parts.writer import BuiltPart, PartWriter


def build_part(part: OpenPart, name: str, shard: int, *, by_id: bool = False) -> BuiltPart:
    """The archiver and the gate read executions `by_id`. In that order, they decompress each frame once."""
    writer = PartWriter()
    for execution_id in sorted(part.records) if by_id else part.records:
        writer.add(part.records[execution_id])
        writer.close_execution(execution_id, part.summaries[execution_id])
    return writer.finish(
        name=name,
        shard=shard,
        tail_ranges=[(part.first_message, part.last_message)],
        inputs=[],
        oldest_received_at=part.first_received_at,
    )


async def rebuild_from_tail(bus: Bus, part: PartInfo) -> bytes | None:
    """Return a sealed part's very bytes, if the tail still holds what it was made of."""
    if not part.tail_last or len(part.tail_ranges) != 1:
        return None
    first, last = part.tail_ranges[0]
    again = OpenPart(first)
    try:
        async for message in read_all(bus.tails[part.shard], first, last):
            again.add(
                decode_message(message.data, message.sequence, message.time, part.shard, len(bus.tails)), 0, 0
            )
    except Gap:
        return None
    # Release 0.1.0 sealed executions in the order of their arrival.
    both = (build_part(again, part.name, part.shard, by_id=by_id) for by_id in (True, False))
    return next((built.data for built in both if built.ref.sha256 == part.sha256), None)
