"""The second step of deletion: hot files go once their commit is a grace old."""

import logging
from contextlib import suppress

from ebbtide.bus.bus import Bus
from ebbtide.deletion.releases import check_one_history, check_released
from ebbtide.domain.parts import PartInfo
from ebbtide.lifecycle.v1 import facts_pb2 as pb
from ebbtide.markers.pruned import PrunedNote, note_pruned
from ebbtide.parts.shelf import PartUnavailable, Shelf
from ebbtide.stores.base import Deleter, StoreError, StoreFull
from ebbtide.views.survey import Survey
from ebbtide_pruner.relieving import OffNodeCopies

log = logging.getLogger(__name__)

_FILES_AT_ONCE = 500


async def still_replaced(
    due: list[PartInfo], survey: Survey, shelf: Shelf, copies: OffNodeCopies
) -> list[PartInfo]:
    """Return the files whose stand-in, a successor or an off-node copy, can be read even now."""
    by_name = {part.name: part for part in survey.parts}
    good: dict[str | None, bool] = {None: True}
    for name in {part.successor for part in due if part.successor}:
        try:
            await shelf.whole(by_name[name].ref)
            good[name] = True
        except PartUnavailable as error:
            log.error("%s; the parts that it replaces stay", error)
            good[name] = False
    return [part for part in due if (await copies.holder_of(part) if part.live else good[part.successor])]


async def delete_files(bus: Bus, hot: Deleter, survey: Survey, shard: int, due: list[PartInfo]) -> int:
    """Return the bytes that were freed."""
    freed = 0
    for start in range(0, len(due), _FILES_AT_ONCE):
        going = due[start : start + _FILES_AT_ONCE]
        await check_one_history(bus, hot, shard, survey.progress)
        await check_released(bus, going)
        freed += sum([await hot.size(part.ref.key) or 0 for part in going])
        note = PrunedNote(survey.shards[shard].pruned_ranges, survey.shards[shard].ever_dropped)
        with suppress(StoreFull):  # On a full volume, the note must wait for the room that deleting makes.
            await note_pruned(hot, shard, note)
        await hot.delete([part.ref.key for part in going])
        await note_pruned(hot, shard, note)
        for part in going:
            if await hot.size(part.ref.key) is not None:
                raise StoreError(f"{hot.name} acknowledged deleting {part.ref.key}, but still holds it")
        await bus.lifecycle.publish(pb.PartsDeleted(parts=[part.name for part in going]), shard)
    return freed
