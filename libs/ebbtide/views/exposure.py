"""What a lost node would cost right now. The replicator's gauges and `ebbtide status` both ask here."""

from collections.abc import Set

from ebbtide.bus.bus import Bus
from ebbtide.bus.unsealed import Unsealed, UnsealedCounter
from ebbtide.domain.durability import Durability, assess
from ebbtide.views.survey import Survey


class Exposure:
    """Measures what the loss of this node would cost."""

    def __init__(self, bus: Bus) -> None:
        self._counters = [UnsealedCounter(tail) for tail in bus.tails]

    async def measure(self, survey: Survey, reachable: Set[str]) -> tuple[Durability, list[Unsealed]]:
        unsealed = [await self._counters[shard.shard].count(shard.sealed_through) for shard in survey.shards]
        durability = assess(
            parts=survey.parts,
            replicas=survey.replicas,
            reachable=reachable,
            archive_off_node=survey.progress.archive_off_node,
            tail_replicas=min(each.state.replicas for each in unsealed),
            unsealed_records=sum(each.records for each in unsealed),
            oldest_unsealed_at=min((each.oldest_at for each in unsealed if each.oldest_at), default=None),
        )
        return durability, unsealed
