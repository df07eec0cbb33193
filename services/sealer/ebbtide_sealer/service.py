"""The sealer cuts the tail into immutable parts, by size, count or age."""

import logging
from functools import partial

from ebbtide.bus.commands import Handler, Json
from ebbtide.domain.parts import PARTS_PREFIX
from ebbtide.domain.times import SECOND
from ebbtide.lifecycle.v1 import facts_pb2 as pb
from ebbtide.markers.marker import refuse_unsafe_store
from ebbtide.runtime.context import Context
from ebbtide.runtime.service import Pass, Service, Worker, each_in_turn
from ebbtide.stores.base import Writer
from ebbtide_sealer.shard import ShardSealer

log = logging.getLogger(__name__)

_RECOUNT_AFTER = 30 * SECOND


class Sealer(Worker):
    """The sealer service."""

    wakes_on = ("lifecycle.SealRequested.*",)

    def __init__(self, context: Context, hot: Writer) -> None:
        self.interval_seconds = context.settings.seal_tick_secs
        self.lease_count = len(context.bus.tails)
        self._context = context
        self._hot = hot
        self._shards = [ShardSealer(context, hot, n, self._count) for n in range(len(context.bus.tails))]
        self._sealed_parts = self._sealed_records = 0
        self._counted_after: dict[str, int] = {}
        """The last fact of each kind that the count of parts allows for."""
        self._seals_seen_at = 0
        self._asked: int | None = None
        metrics = context.metrics
        self._by_age = metrics.counter("age_sealed_total", "Parts sealed because their first event was old.")
        self._quarantined = metrics.counter("quarantined_total", "Tail lines that were not events.")
        self._parts = metrics.gauge("manifest_parts", "Part files in the hot store.")
        metrics.gauge("seal_max_age_seconds", "The age that seals a part; 0 if none does.").set(
            context.settings.seal_max_age_secs or 0
        )
        metrics.gauge("oldest_unsealed_age_seconds", "Since the oldest unsealed event came.").set_function(
            self._oldest_age_seconds
        )

    def commands(self) -> dict[str, Handler]:
        return {"seal": self.seal_now}

    async def run_pass(self) -> Pass:
        before = self._sealed_parts
        bus = self._context.bus
        request = await bus.lifecycle.stream.last_on(bus.names.fact("SealRequested", "*"))
        asked = request.sequence if request else 0
        # One from before this start is passed over: the expirer asks again while it waits.
        requested = self._asked is not None and asked != self._asked
        held = [shard for n, shard in enumerate(self._shards) if self._context.leases.holds(n)]
        for shard in self._shards:
            if shard not in held:
                await shard.let_go()
        # First, so that a sealer that is halted from its start does not report an empty store.
        await self._count_parts()
        outcome = await self._seal(held, everything=self._context.once or requested)
        self._asked = self._asked if outcome.again else asked
        # Under load more has come in meanwhile, and waiting for the tick would only let it pile up.
        return outcome | Pass(again=self._sealed_parts > before and not self._context.once)

    async def seal_now(self, request: Json) -> Json:
        """Every shard, whoever holds its lease: a command reaches only one copy."""
        parts, records = self._sealed_parts, self._sealed_records
        for shard in self._shards if request.get("force") is True else ():
            await shard.mend_note()
        while (await self._seal(self._shards, everything=True)).again:
            pass
        return {"sealed_parts": self._sealed_parts - parts, "sealed_records": self._sealed_records - records}

    async def _seal(self, shards: list[ShardSealer], everything: bool) -> Pass:
        async def step(shard: ShardSealer) -> Pass:
            return Pass(again=await shard.seal_due(everything=everything))

        return await each_in_turn(partial(step, shard) for shard in shards)

    def _count(self, fact: pb.PartSealed | pb.EventsQuarantined) -> None:
        if isinstance(fact, pb.EventsQuarantined):
            self._quarantined.inc(fact.line_count)
            log.warning("quarantined %d lines in %s: %r", fact.line_count, fact.key, fact.first_reason)
            return
        part = fact.part
        self._sealed_parts += 1
        self._sealed_records += part.record_count
        self._parts.inc()
        self._by_age.inc(fact.trigger == "age")
        self._context.metrics.records_written.inc(part.record_count)
        log.info(
            "sealed %s: trigger=%s records=%d executions=%d bytes=%d",
            *(part.name, fact.trigger, part.record_count, len(part.executions), part.size_bytes),
        )

    async def _count_parts(self) -> None:
        """List the parts again when the pruner has changed them, and now and then for other sealers' sake."""
        bus, now = self._context.bus, self._context.clock.now()
        names = ["PartsDeleted", "PartsCompacted"]
        if abs(now - self._seals_seen_at) > _RECOUNT_AFTER:
            names, self._seals_seen_at = [*names, "PartSealed"], now
        seen = dict(self._counted_after)
        for name in names:
            last = await bus.lifecycle.stream.last_on(bus.names.fact(name, "*"))
            seen[name] = last.sequence if last else 0
        if seen != self._counted_after:
            self._parts.set(len([entry async for entry in self._hot.list(PARTS_PREFIX)]))
            self._counted_after = seen

    def _oldest_age_seconds(self) -> float:
        now = self._context.clock.now()
        since = [shard.open.first_received_at for shard in self._shards if not shard.open.empty]
        return max(now - min(since, default=now), 0) / SECOND


async def build(context: Context) -> Sealer:
    hot = await context.writer(context.hot_url)
    await refuse_unsafe_store(hot, "hot", context.bus.identity)
    return Sealer(context, hot)


SERVICE = Service("sealer", port=8423, needs=("hot_url",), build=build, carries_events=True)
