"""The last check before a part's file goes from any store."""

from ebbtide.bus.bus import Bus
from ebbtide.bus.lifecycle import decisions_in, decode
from ebbtide.domain.errors import Halted
from ebbtide.domain.parts import PartInfo, parse_part_name
from ebbtide.lifecycle.v1 import facts_pb2 as pb
from ebbtide.markers.marker import check_store
from ebbtide.markers.rewind import check_message, check_not_rewound
from ebbtide.stores.base import Reader
from ebbtide.views.log import ProgressInfo


async def check_one_history(bus: Bus, hot: Reader, shard: int, progress: ProgressInfo) -> None:
    """Raises unless the hot store, the streams and the views all tell of the same past."""
    await check_store(hot, "hot", bus.identity)
    await check_not_rewound(bus, hot, shard)
    await check_message(bus.lifecycle.stream, progress.position, progress.position_time)


async def check_released(bus: Bus, parts: list[PartInfo]) -> None:
    """The views only nominate: the commit itself must name each part."""
    named: dict[int, set[str] | None] = {}
    for part in parts:
        if (parsed := parse_part_name(part.name)) and parsed.origin == "rewrite" and not part.local:
            continue  # It was made on a replica, of a part that was retired already.
        commit = part.released_by or 0
        if commit not in named:
            named[commit] = await _released_by(bus, commit) if commit else set()
        released = named[commit]
        if released is not None and part.name not in released:
            raise Halted("bad_fact", f"the views release part {part.name}, but no commit does; rebuild them")


async def _released_by(bus: Bus, sequence: int) -> set[str] | None:
    """Return None for a commit so old that a verified snapshot has taken its place."""
    message = await bus.lifecycle.stream.get(sequence)
    if message is None:
        return None
    names: set[str] = set()
    for fact in decisions_in(decode(message)):
        if isinstance(fact, pb.PartsCompacted):
            names.update(fact.inputs)
        elif isinstance(fact, pb.PartPruned | pb.PartEvicted):
            names.add(fact.part)
    return names
