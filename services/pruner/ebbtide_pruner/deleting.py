"""The second step of deletion: hot files go once their commit is a grace old."""

import logging

from ebbtide.bus.bus import Bus
from ebbtide.domain.parts import PartInfo
from ebbtide.lifecycle.v1 import facts_pb2 as pb
from ebbtide.log.releases import check_one_history, check_released
from ebbtide.stores.base import Deleter, StoreError
from ebbtide.views.survey import Survey

log = logging.getLogger(__name__)

_FILES_AT_ONCE = 500


async def delete_files(bus: Bus, hot: Deleter, survey: Survey, shard: int, due: list[PartInfo]) -> int:
    """Return the bytes that were freed."""
    freed = 0
    for start in range(0, len(due), _FILES_AT_ONCE):
        going = due[start : start + _FILES_AT_ONCE]
        await check_one_history(bus, hot, shard, survey.progress)
        await check_released(bus, going)
        freed += sum([await hot.size(part.ref.key) or 0 for part in going])
        await hot.delete([part.ref.key for part in going])
        for part in going:
            if await hot.size(part.ref.key) is not None:
                raise StoreError(f"{hot.name} acknowledged deleting {part.ref.key}, but still holds it")
        await bus.lifecycle.publish(pb.PartsDeleted(parts=[part.name for part in going]), shard)
    return freed
