"""Looking over a replica now and then, since a copy can vanish or rot long after it was proved."""

import logging

from ebbtide.bus.bus import Bus
from ebbtide.deletion.releases import check_one_history
from ebbtide.domain.parts import PARTS_PREFIX, PartRef, parse_part_name
from ebbtide.domain.ranges import covers, overlap, union
from ebbtide.parts.format import PartDamaged
from ebbtide.parts.shelf import PartMissing, PartUnavailable, read_index
from ebbtide.stores.base import Reader
from ebbtide.views.database import Views
from ebbtide.views.log import CatchUp
from ebbtide.views.parts import all_parts
from ebbtide.views.survey import Survey
from ebbtide_replicator.replica import Replica

log = logging.getLogger(__name__)

_SCRUB_BYTES = 8 * 1024 * 1024
_SCRUB_PARTS = 16


async def audit(replica: Replica, survey: Survey) -> dict[str, int]:
    """Make missing and short copies again, and read a few more in turn. Return the replica's listing."""
    sizes = {e.key.removeprefix(PARTS_PREFIX): e.size async for e in replica.store.list(PARTS_PREFIX)}
    held = sorted(
        (p for p in survey.parts if p.live and replica.name in p.copies), key=lambda part: part.name
    )
    suspects = [part for part in held if sizes.get(part.name) != part.size_bytes]
    in_turn = [p for p in held if p.name > replica.scrubbed] + [p for p in held if p.name <= replica.scrubbed]
    size = 0
    for part in in_turn[:_SCRUB_PARTS]:
        if size < _SCRUB_BYTES:
            suspects.append(part)
            replica.scrubbed, size = part.name, size + part.size_bytes
    for part in suspects:
        try:
            await replica.prove(part)
        except PartUnavailable as error:
            log.error("%s", error)
    return sizes


async def delete_unrecorded(
    bus: Bus, views: Views, hot: Reader, replica: Replica, survey: Survey, sizes: dict[str, int]
) -> int:
    """Delete copies whose part was retired before a crashed replicator could say that it had made them."""
    # After the listing: another replicator, on other views, may just have copied a part that ours lack.
    if not await CatchUp(views, bus).wait():
        return 0
    known = {part.name for part in await views.run(all_parts)}
    deleted = 0
    for name in sorted(sizes.keys() - known):
        parsed = parse_part_name(name)
        # A file from before a restore may be one that the restore could not reach.
        if parsed is None or not bus.identity.incarnation.startswith(parsed.incarnation):
            continue
        try:
            index = await read_index(PartRef(name, sizes[name], ""), replica.store)
        except (PartMissing, PartDamaged):
            continue
        shard = survey.shards[index.shard]
        successors = [
            p for p in survey.parts_of(index.shard) if p.live and overlap(p.tail_ranges, index.tail_ranges)
        ]
        accounted = union(
            shard.pruned_ranges + [covered for part in successors for covered in part.tail_ranges]
        )
        if covers(accounted, index.tail_ranges) and all(replica.name in part.copies for part in successors):
            for part in successors:
                await replica.prove(part)
            await check_one_history(bus, hot, index.shard, survey.progress)
            await replica.note(shard)
            await replica.store.delete([PARTS_PREFIX + name])
            deleted += 1
    return deleted
