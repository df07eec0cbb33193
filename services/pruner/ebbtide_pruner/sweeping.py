"""Sweeping part files whose announcement lost. Age never permits it: their writer may only be asleep."""

from dataclasses import dataclass

from ebbtide.bus.bus import Bus
from ebbtide.bus.lifecycle import PARTS, decisions_in, decode
from ebbtide.deletion.releases import check_one_history
from ebbtide.domain.parts import PARTS_PREFIX, PartName, PartRef, parse_part_name
from ebbtide.domain.ranges import covers, overlap, union
from ebbtide.lifecycle.v1 import facts_pb2 as pb
from ebbtide.markers.notes import NoteDamaged
from ebbtide.markers.pruned import read_pruned
from ebbtide.parts.format import PartDamaged, decode_index
from ebbtide.parts.shelf import PartMissing, read_index, read_whole
from ebbtide.stores.base import Deleter, Entry, Reader, ShortRead
from ebbtide.views.survey import Survey


@dataclass(slots=True)
class Swept:
    files: int = 0
    freed_bytes: int = 0
    undecided_bytes: int = 0


async def sweep(bus: Bus, hot: Deleter, survey: Survey) -> Swept:
    known = {part.name for part in survey.parts}
    swept = Swept()
    for entry in [entry async for entry in hot.list(PARTS_PREFIX)]:
        name = entry.key.removeprefix(PARTS_PREFIX)
        if name in known:
            continue
        parsed = parse_part_name(name)
        if parsed and parsed.shard < len(survey.shards) and await _may_go(bus, hot, survey, entry, parsed):
            await check_one_history(bus, hot, parsed.shard, survey.progress)
            await hot.delete([entry.key])
            swept.files += 1
            swept.freed_bytes += entry.size
        else:
            swept.undecided_bytes += entry.size
    return swept


async def _may_go(bus: Bus, hot: Reader, survey: Survey, file: Entry, parsed: PartName) -> bool:
    """Only one message can follow the sequence in a file's name. If that names another file, this lost."""
    if parsed.origin not in ("seal", "compact") or not bus.identity.incarnation.startswith(
        parsed.incarnation
    ):
        return False
    names, name = bus.names, file.key.removeprefix(PARTS_PREFIX)
    sealed = parsed.origin == "seal"
    subject = names.fact("PartSealed", parsed.shard) if sealed else names.commits(PARTS, parsed.shard)
    message = await bus.lifecycle.stream.next_on(subject, parsed.follows)
    winner = decode(message) if message else None
    if winner is None or not isinstance(winner.fact, pb.PartSealed | pb.Commit):
        return False
    if isinstance(winner.fact, pb.PartSealed):
        announced = [winner.fact.part.name]
    else:
        announced = [f.output.name for f in decisions_in(winner) if isinstance(f, pb.PartsCompacted)]
    if winner.fact.follows == parsed.follows and name not in announced:
        return True
    # The message that would tell was trimmed, or a write came again after the part had been deleted.
    seen = survey.progress.position >= winner.sequence
    return seen and await _is_redundant(hot, survey, PartRef(name, file.size, ""))


async def _is_redundant(hot: Reader, survey: Survey, ref: PartRef) -> bool:
    """Each stretch of tail that the file came from is noted as pruned, or is in a live part, read now."""
    try:
        index = await read_index(ref, hot)
        accounted = list((await read_pruned(hot, index.shard)).ranges)
        for part in survey.parts_of(index.shard):
            if part.live and overlap(part.tail_ranges, index.tail_ranges):
                accounted += decode_index(await read_whole(hot, part.ref), part.name).tail_ranges
    except (PartMissing, PartDamaged, ShortRead, NoteDamaged):
        return False
    return covers(union(accounted), index.tail_ranges)
