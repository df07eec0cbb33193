"""Looking over a replica now and then, since a copy can vanish or rot long after it was proved."""

import logging

from ebbtide.domain.parts import PARTS_PREFIX
from ebbtide.parts.shelf import PartUnavailable
from ebbtide.views.survey import Survey
from ebbtide_replicator.replica import Replica

log = logging.getLogger(__name__)

_MOST_BYTES = 8 * 1024 * 1024
_MOST_PARTS = 16


async def spot_check(replica: Replica, survey: Survey) -> dict[str, int]:
    """Make missing and short copies again, and read a few more in turn. Return the replica's listing."""
    sizes = {e.key.removeprefix(PARTS_PREFIX): e.size async for e in replica.store.list(PARTS_PREFIX)}
    held = sorted(
        (p for p in survey.parts if p.live and replica.name in p.copies), key=lambda part: part.name
    )
    suspects = [part for part in held if sizes.get(part.name) != part.size_bytes]
    in_turn = [p for p in held if p.name > replica.last_spot_checked] + [
        p for p in held if p.name <= replica.last_spot_checked
    ]
    size = 0
    for part in in_turn[:_MOST_PARTS]:
        if size < _MOST_BYTES:
            suspects.append(part)
            replica.last_spot_checked, size = part.name, size + part.size_bytes
    for part in suspects:
        try:
            await replica.prove(part)
        except PartUnavailable as error:
            log.error("%s", error)
    return sizes
