"""The replicator's gauges."""

from collections.abc import Set

from ebbtide.domain.times import SECOND
from ebbtide.history.exposure import Exposure
from ebbtide.runtime.context import Context
from ebbtide.views.survey import Survey


class Gauges:
    def __init__(self, context: Context) -> None:
        gauge = context.metrics.gauge
        self._clock = context.clock
        self._exposure = Exposure(context.bus)
        self._oldest_at: int | None = None
        self._records = gauge("unreplicated_records", "Records in the tail or in parts that a replica lacks.")
        self._parts = gauge("parts_under_replicated", "Live parts that some replica lacks.")
        self._survives = gauge("survives_node_loss", "1 if every sealed record would outlive this node.")
        self._domains = gauge("replica_domains_distinct", "Failure domains that hold every live part.")
        self._single = gauge("replica_single_point_of_failure", "1 if one failure domain holds all copies.")
        self._tail_replicas = gauge("tail_replicas", "Copies of the tail, as NATS reports them.")
        self._tail_fsync = gauge("tail_fsync", "1 if NATS reports that it syncs before it acknowledges.")
        self._tail_bytes = gauge("tail_bytes", "Bytes in the tail.")
        self._tail_max_bytes = gauge("tail_max_bytes", "Bytes at which the tail refuses producers.")
        self._waived = gauge("tail_copies_waived", "1 if the last trim could not wait for every replica.")
        gauge("unreplicated_oldest_age_seconds", "Age of the oldest such record.").set_function(
            self._oldest_age
        )
        self._domains.set(1)
        self._single.set(1)

    async def show(self, survey: Survey, reachable: Set[str]) -> None:
        durability, unsealed = await self._exposure.measure(survey, reachable)
        self._oldest_at = durability.oldest_unreplicated_at
        self._records.set(durability.unreplicated_records)
        self._parts.set(durability.parts_under_replicated)
        self._survives.set(durability.survives_node_loss)
        self._domains.set(durability.domains_distinct)
        self._single.set(durability.single_point_of_failure)
        self._tail_replicas.set(min(each.state.replicas for each in unsealed))
        self._tail_bytes.set(sum(each.state.size_bytes for each in unsealed))
        self._tail_max_bytes.set(sum(each.state.max_bytes for each in unsealed))
        self._waived.set(
            durability.parts_under_replicated > 0 and any(s.copies_waived for s in survey.shards)
        )

    def _oldest_age(self) -> float:
        return 0 if self._oldest_at is None else max(self._clock.now() - self._oldest_at, 0) / SECOND
