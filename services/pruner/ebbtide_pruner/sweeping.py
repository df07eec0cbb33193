"""Sweeping part files whose announcement lost. Age never permits it: their writer may only be asleep."""

from dataclasses import dataclass

from ebbtide.bus.bus import Bus
from ebbtide.bus.lifecycle import PARTS, decisions_in, decode
from ebbtide.domain.parts import PARTS_PREFIX, PartName, parse_part_name
from ebbtide.lifecycle.v1 import facts_pb2 as pb
from ebbtide.log.releases import check_one_history
from ebbtide.stores.base import Deleter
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
        if parsed and parsed.shard < len(survey.shards) and await _lost(bus, name, parsed):
            await check_one_history(bus, hot, parsed.shard, survey.progress)
            await hot.delete([entry.key])
            swept.files += 1
            swept.freed_bytes += entry.size
        else:
            swept.undecided_bytes += entry.size
    return swept


async def _lost(bus: Bus, name: str, parsed: PartName) -> bool:
    """Only one message can follow the sequence in a file's name. If that names another file, this lost."""
    if parsed.origin not in ("seal", "compact") or not bus.identity.incarnation.startswith(
        parsed.incarnation
    ):
        return False
    names = bus.names
    subject = (
        names.commits(PARTS, parsed.shard)
        if parsed.origin == "compact"
        else names.fact("PartSealed", parsed.shard)
    )
    message = await bus.lifecycle.stream.next_on(subject, parsed.follows)
    if message is None:
        return False
    winner = decode(message)
    if isinstance(winner.fact, pb.PartSealed):
        return winner.fact.follows == parsed.follows and winner.fact.part.name != name
    outputs = [fact.output.name for fact in decisions_in(winner) if isinstance(fact, pb.PartsCompacted)]
    return (
        isinstance(winner.fact, pb.Commit) and winner.fact.follows == parsed.follows and name not in outputs
    )
