"""Running `merge` over records that are loaded a piece at a time."""

from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from dataclasses import dataclass
from operator import attrgetter

from ebbtide.domain.merge import Merge
from ebbtide.domain.records import END_OF_LOG, Record


@dataclass(frozen=True, slots=True)
class Chunk:
    """Records of one execution within known bounds: a span of a part, a segment, or a tail message."""

    min_sequence: int
    max_sequence: int
    load: Callable[[], Awaitable[list[Record]]]


async def merged(chunks: Iterable[Chunk], merger: Merge) -> AsyncIterator[list[Record]]:
    """Yield the merged records in order, holding only the chunks that overlap."""
    ordered = sorted(chunks, key=attrgetter("min_sequence"))
    for position, chunk in enumerate(ordered, 1):
        merger.add(await chunk.load())
        if records := merger.take(ordered[position].min_sequence if position < len(ordered) else END_OF_LOG):
            yield records


def in_memory(records: list[Record]) -> Chunk:
    async def load() -> list[Record]:
        return records

    return Chunk(records[0].sequence, records[-1].sequence, load)


def what_is_left(chunk: Chunk, damage: type[Exception], *, archived: bool) -> Chunk:
    """Return a chunk that is empty if it is damaged, with its records marked as asked."""

    async def load() -> list[Record]:
        try:
            return [Record(r.sequence, r.event_id, r.line, archived) for r in await chunk.load()]
        except damage:
            return []

    return Chunk(chunk.min_sequence, chunk.max_sequence, load)
