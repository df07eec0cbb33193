"""Reading the evidence on which the gate decides. Nothing here comes from a view or a cache."""

import asyncio
from collections.abc import Iterable, Mapping

from ebbtide.archive.codec import ArchiveCorrupt
from ebbtide.archive.reading import date_reference_matches, read_manifest, segment_chunks
from ebbtide.domain.chunks import Chunk, merged
from ebbtide.domain.errors import EbbtideError
from ebbtide.domain.gate import Evidence, Refusal, judge
from ebbtide.domain.merge import Merge, Repeats, SequenceConflict
from ebbtide.parts.shelf import LoadedPart
from ebbtide.stores.base import InColdStorage, Reader
from ebbtide.stores.budget import Budget

_CONCURRENCY = 32
_MEMORY_BYTES = 24 * 1024 * 1024


def by_execution(parts: Iterable[LoadedPart]) -> dict[str, list[Chunk]]:
    """Who is in a part is read from its own index, never from a view."""
    hot: dict[str, list[Chunk]] = {}
    for part in parts:
        for execution_id in part.index.executions:
            hot.setdefault(execution_id, []).extend(part.chunks(execution_id))
    return hot


def refusal_of(part: LoadedPart, refusals: Mapping[str, Refusal]) -> Refusal | None:
    return next((refusals[key] for key in part.index.executions if key in refusals), None)


async def gate(archive: Reader, hot: Mapping[str, list[Chunk]]) -> dict[str, Refusal]:
    """Gate each execution's hot records once, and return the refusals."""
    refusals: dict[str, Refusal] = {}
    waiting = iter(hot.items())
    memory = Budget(_MEMORY_BYTES)

    async def work() -> None:
        for execution_id, chunks in waiting:
            if refusal := judge(await _evidence(archive, execution_id, chunks, memory)):
                refusals[execution_id] = refusal

    async with asyncio.TaskGroup() as workers:
        for _ in range(min(_CONCURRENCY, len(hot))):
            workers.create_task(work())
    return refusals


async def _evidence(archive: Reader, execution_id: str, hot: list[Chunk], memory: Budget) -> Evidence:
    hot_through = max(chunk.max_sequence for chunk in hot)
    try:
        manifest = await read_manifest(archive, execution_id)
        if manifest is None or hot_through <= manifest.removed_through:
            return Evidence(hot_through, manifest=manifest)
        archived = added = 0
        chunks = segment_chunks(archive, manifest.segments) + hot
        async with memory.taking(max((segment.size_bytes for segment in manifest.segments), default=0)):
            async for records in merged(chunks, Merge(manifest.removed_through, Repeats())):
                archived += sum(record.archived for record in records)
                added += sum(not record.archived for record in records)
        return Evidence(
            hot_through,
            manifest=manifest,
            archived_records=archived,
            added_records=added,
            date_reference_matches=await date_reference_matches(archive, manifest),
        )
    except (ArchiveCorrupt, SequenceConflict) as error:
        return Evidence(hot_through, damage=str(error))
    except InColdStorage as error:
        return Evidence(hot_through, cold=str(error))
    except EbbtideError as error:
        return Evidence(hot_through, unreadable=str(error))
