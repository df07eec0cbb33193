"""A shard's parts during one pass, and the fenced commits that change them."""

from google.protobuf.message import Message as Fact

from ebbtide.bus.bus import Bus
from ebbtide.bus.followers import Followers
from ebbtide.bus.lifecycle import PARTS
from ebbtide.domain.floor import next_floor
from ebbtide.domain.parts import PartInfo
from ebbtide.domain.records import END_OF_LOG
from ebbtide.lifecycle.v1 import facts_pb2 as pb
from ebbtide.views.survey import Survey


class Ledger:
    """Commits the pruner's decisions about one shard.

    A commit follows the last one that the views knew: a stale view or a second pruner decides nothing.
    """

    def __init__(self, bus: Bus, survey: Survey, shard: int) -> None:
        self._bus = bus
        self._sealed_through = survey.shards[shard].sealed_through
        self._ceiling = END_OF_LOG
        """The first sequence in the parts that this pass has made, which `live` does not list."""
        self.followers = Followers(bus)
        self.shard = shard
        self.follows = survey.shards[shard].last_commit
        self.floor = survey.shards[shard].floor
        self.live = [part for part in survey.parts_of(shard) if part.live]
        self.part_count = len(self.live)
        """The live parts, with those that this pass has made."""

    async def is_current(self) -> bool:
        last = await self._bus.lifecycle.stream.last_on(self._bus.names.commits(PARTS, self.shard))
        return self.follows == (last.sequence if last else 0)

    async def commit(self, decisions: list[Fact], gone: list[PartInfo], new_start: int | None = None) -> None:
        names = {part.name for part in gone}
        remaining = [part for part in self.live if part.name not in names]
        if new_start is not None:
            self._ceiling = min(self._ceiling, new_start)
        floor = max(self.floor, min(next_floor(self.floor, self._sealed_through, remaining), self._ceiling))
        rise: list[Fact] = [pb.FloorAdvanced(sequence=floor)] if floor > self.floor else []
        self.follows = await self._bus.lifecycle.commit(PARTS, self.shard, self.follows, rise + decisions)
        made = sum(isinstance(decision, pb.PartsCompacted) for decision in decisions)
        self.part_count += made + len(remaining) - len(self.live)
        self.floor, self.live = floor, remaining
