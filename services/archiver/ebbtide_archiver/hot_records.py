"""Finding an execution's records in the parts."""

from contextlib import suppress
from functools import partial

from ebbtide.archive.object_copy import HotChunks
from ebbtide.domain.chunks import Chunk
from ebbtide.domain.executions import ExecutionInfo
from ebbtide.parts.format import PartDamaged
from ebbtide.parts.shelf import PartUnavailable, Shelf
from ebbtide.views.database import Views
from ebbtide.views.executions import find_executions, first_sequence_of
from ebbtide.views.parts import retired_overlapping


class HotRecords:
    """The live parts, and for a copy that must be healed, the retired ones too."""

    def __init__(self, views: Views, shelf: Shelf) -> None:
        self._views = views
        self._shelf = shelf

    def of(self, info: ExecutionInfo) -> HotChunks:
        return partial(self._chunks, info)

    async def moved(self, info: ExecutionInfo) -> ExecutionInfo | None:
        """Return what the views say now, if its records have gone into other parts since."""
        now = (await self._views.run(find_executions, [info.execution_id])).get(info.execution_id)
        return now if now and now.extents != info.extents else None

    async def _chunks(self, info: ExecutionInfo, above: int) -> list[Chunk]:
        chunks: list[Chunk] = []
        for extent in info.extents:
            if extent.max_sequence > above and not extent.set_aside:
                chunks += await self._shelf.chunks(extent.part, info.execution_id)
        if info.damage and info.is_archived:
            # Pruned records may still be in a file that waits out its grace, or in a replica's copy.
            first = await self._views.run(first_sequence_of, info.execution_id)
            for part in await self._views.run(retired_overlapping, info.shard, first, info.archived_through):
                with suppress(PartUnavailable, PartDamaged):
                    chunks += await self._shelf.chunks(part.ref, info.execution_id)
        return chunks
