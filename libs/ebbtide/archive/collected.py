"""Reading collected runs back out of the archive. Nothing here comes from a view or a cache."""

import asyncio
import math
from collections.abc import Awaitable, Callable, Iterable

from ebbtide.archive.interface import Archive, weight_of
from ebbtide.archive.lookup import Answer, in_stored_order
from ebbtide.domain.clean_up import Held, Stay
from ebbtide.domain.errors import EbbtideError
from ebbtide.domain.manifest import Manifest
from ebbtide.domain.records import event_of, unpack
from ebbtide.domain.runs import Collected, digest_of
from ebbtide.domain.table_rows import ArchivedRows, Shape
from ebbtide.stores.budget import Budget

_AT_ONCE = 16
_MEMORY_BYTES = 24 * 1024 * 1024
_FORMS_OF_A_ROW = 4
"""A history also holds the earlier forms of rows that changed."""


async def read_collected(archive: Archive, manifest: Manifest, source: str) -> Collected:
    collected = Collected(source)
    for chunk in archive.read(manifest):
        for record in await chunk.load():
            if record.sequence > manifest.removed_through:
                collected.add(event_of(record), record.sequence)
    return collected


async def read_table_rows(
    archive: Archive, manifest: Manifest, source: str, shape: Shape, most_bytes: float = math.inf
) -> ArchivedRows:
    """It stops once the rows take more than `most_bytes`."""
    rows = ArchivedRows(source, shape)
    for chunk in archive.read(manifest):
        for record in await chunk.load():
            if record.sequence > manifest.removed_through:
                rows.add(unpack(record))
        if rows.size_bytes > most_bytes:
            break
    return rows


async def find_held(archive: Archive, source: str, execution_ids: Iterable[str]) -> dict[str, Held]:
    """Read each run's rows, and say what they add up to."""

    async def read(archive: Archive, manifest: Manifest) -> Held:
        collected = await read_collected(archive, manifest, source)
        if rows := collected.rows():
            return Held(digest_of(rows), sequence=collected.sequence)
        lack = Stay.REMOVED if manifest.tombstone and not manifest.segments else Stay.NOT_ARCHIVED
        return Held(lack=lack, sequence=collected.sequence)

    return await _read_each(archive, execution_ids, read)


async def find_held_rows(
    archive: Archive, source: str, shape: Shape, max_run_bytes: int, execution_ids: Iterable[str]
) -> dict[str, Held]:
    """The same, for the executions of a followed table."""
    most_bytes = max_run_bytes * _FORMS_OF_A_ROW

    async def read(archive: Archive, manifest: Manifest) -> Held:
        rows = await read_table_rows(archive, manifest, source, shape, most_bytes)
        if rows.size_bytes > most_bytes:
            return Held(lack=Stay.TOO_LARGE)
        return rows.held(removed=manifest.tombstone is not None)

    return await _read_each(archive, execution_ids, read)


async def _read_each(
    archive: Archive, execution_ids: Iterable[str], read: Callable[[Archive, Manifest], Awaitable[Held]]
) -> dict[str, Held]:
    archive = archive.afresh()
    answers = await archive.look_up(dict.fromkeys(execution_ids, 0))
    held: dict[str, Held] = {}
    waiting, memory = iter(in_stored_order(answers)), Budget(_MEMORY_BYTES)

    async def one(answer: Answer) -> Held:
        if answer is None:
            return Held()
        # A damaged audit entry may be the tombstone of a packed execution.
        if isinstance(answer, EbbtideError) or (answer.pack and archive.trail.damaged):
            return Held(lack=Stay.ARCHIVE_UNREADABLE)
        async with memory.taking(weight_of(answer.segments)[0]):
            return await read(archive, answer)

    async def work() -> None:
        for execution_id in waiting:
            try:
                held[execution_id] = await one(answers[execution_id])
            except EbbtideError:
                held[execution_id] = Held(lack=Stay.ARCHIVE_UNREADABLE)

    async with asyncio.TaskGroup() as workers:
        for _ in range(min(_AT_ONCE, len(answers))):
            workers.create_task(work())
    return held
