"""The replicator's gauges."""

import logging
from collections.abc import Set

from ebbtide.bus.monitor import streams_sync
from ebbtide.bus.stream import StreamState
from ebbtide.domain.times import SECOND
from ebbtide.runtime.context import Context
from ebbtide.views.exposure import Exposure
from ebbtide.views.survey import Survey

log = logging.getLogger(__name__)

_ASK_EVERY = 30 * SECOND
_ASK_AGAIN = 5 * SECOND


class Gauges:
    """The replicator's gauges."""

    def __init__(self, context: Context) -> None:
        gauge = context.metrics.gauge
        self._clock = context.clock
        self._exposure = Exposure(context.bus)
        self._oldest_at: int | None = None
        self._verdict: tuple[bool, int] | None = None
        self._tails = context.bus.tails
        self._monitor_urls = context.settings.nats_monitor_urls
        self._asked_at = 0
        self._asked_about: object = None
        self.tail_syncs: bool | None = None
        self._records = gauge("unreplicated_records", "Records in the tail or in parts that a replica lacks.")
        self._parts = gauge("parts_under_replicated", "Live parts that some replica lacks.")
        self._survives = gauge("survives_node_loss", "1 if every sealed record would outlive this node.")
        self._domains = gauge("replica_domains_distinct", "Failure domains that hold every live part.")
        self._single = gauge("replica_single_point_of_failure", "1 if one failure domain holds all copies.")
        self._tail_replicas = gauge("tail_replicas", "Copies of the tail, as NATS reports them.")
        self._tail_fsync = gauge("tail_fsync", "1 if every NATS server of the tail is known to sync first.")
        self._tail_bytes = gauge("tail_bytes", "Bytes in the tail.")
        self._tail_max_bytes = gauge("tail_max_bytes", "Bytes at which the tail refuses producers.")
        self._tail_fullest = gauge("tail_fullest_ratio", "How full the fullest shard's tail is, 0 to 1.")
        self._waived = gauge("tail_copies_waived", "1 if the last trim could not wait for every replica.")
        gauge("unreplicated_oldest_age_seconds", "Age of the oldest such record.").set_function(
            self._oldest_age
        )
        self._domains.set(1)
        self._single.set(1)

    async def show(self, survey: Survey, reachable: Set[str]) -> None:
        durability, unsealed = await self._exposure.measure(survey, reachable)
        self._oldest_at = durability.oldest_unreplicated_at
        # The sentence itself holds a count, which changes with every event.
        if (verdict := (durability.survives_node_loss, durability.domains_distinct)) != self._verdict:
            log.info("durability: %s", durability.summary)
            self._verdict = verdict
        self._records.set(durability.unreplicated_records)
        self._parts.set(durability.parts_under_replicated)
        self._survives.set(durability.survives_node_loss)
        self._domains.set(durability.domains_distinct)
        self._single.set(durability.single_point_of_failure)
        self._tail_replicas.set(min(each.state.replicas for each in unsealed))
        self._tail_bytes.set(sum(each.state.size_bytes for each in unsealed))
        self._tail_max_bytes.set(sum(each.state.max_bytes for each in unsealed))
        limited = [each.state for each in unsealed if each.state.max_bytes > 0]
        self._tail_fullest.set(max((state.size_bytes / state.max_bytes for state in limited), default=0))
        self._waived.set(
            durability.parts_under_replicated > 0 and any(s.copies_waived for s in survey.shards)
        )
        await self._show_fsync([each.state for each in unsealed])

    async def _show_fsync(self, states: list[StreamState]) -> None:
        # The setting changes only when a server restarts, which mostly shows in one of these.
        about = (self._tails[0].epoch, [(state.servers, state.replicas) for state in states])
        now = self._clock.now()
        fresh_for = _ASK_AGAIN if self.tail_syncs is None else _ASK_EVERY
        if about == self._asked_about and abs(now - self._asked_at) < fresh_for:
            return
        streams = {tail.name: state for tail, state in zip(self._tails, states, strict=True)}
        self.tail_syncs = await streams_sync(self._monitor_urls, streams)
        self._asked_about, self._asked_at = about, now
        self._tail_fsync.set(self.tail_syncs is True)

    def _oldest_age(self) -> float:
        return 0 if self._oldest_at is None else max(self._clock.now() - self._oldest_at, 0) / SECOND
