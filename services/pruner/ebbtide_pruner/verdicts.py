"""Putting parts through the gate, and making each refusal known."""

import logging
from collections.abc import Mapping

from ebbtide.deletion.gate import gate
from ebbtide.domain.chunks import Chunk
from ebbtide.domain.eligibility import is_time_to_retry, retry_delay
from ebbtide.domain.gate import Refusal, RefusalReason
from ebbtide.domain.parts import PartInfo
from ebbtide.history.agreement import Agreement
from ebbtide.history.reader import ArchiveUnconfigured
from ebbtide.lifecycle.convert import stamp
from ebbtide.lifecycle.v1 import facts_pb2 as pb
from ebbtide.parts.format import PartDamaged
from ebbtide.parts.shelf import LoadedPart, PartUnavailable, Shelf
from ebbtide.runtime.context import Context

log = logging.getLogger(__name__)


class Verdicts:
    """Asks the gate about parts, and remembers when to try a refused one again."""

    def __init__(self, context: Context, shelf: Shelf, agreement: Agreement) -> None:
        self._context = context
        self._shelf = shelf
        self._agreement = agreement
        self._refused: dict[str, tuple[int, int]] = {}
        """For each refused part, how often, and when to try again."""
        self.refusals = 0

    def may_try(self, part: PartInfo) -> bool:
        retry_at, context = self._refused.get(part.name, (0, 0))[1], self._context
        return is_time_to_retry(retry_at, context.clock.now(), context.settings.prune_interval_secs)

    def next_retry(self, parts: list[PartInfo]) -> int | None:
        """Return when to try a refused part again, and forget those that are gone."""
        self._refused = {p.name: self._refused[p.name] for p in parts if p.name in self._refused}
        now = self._context.clock.now()
        return min((at for _, at in self._refused.values() if at > now), default=None)

    async def load(self, parts: list[PartInfo]) -> dict[str, LoadedPart]:
        """Return the parts that can be read, each proved against its digest."""
        loaded = {}
        for part in parts:
            try:
                loaded[part.name] = await self._shelf.load(part.ref)
            except (PartUnavailable, PartDamaged) as error:
                await self.record(part, Refusal(RefusalReason.UNREADABLE, str(error)))
        return loaded

    async def look_again(self, live: list[PartInfo]) -> None:
        """Take back `unreadable` from parts that are still needed, which nothing else may read for long."""
        for part in live:
            doubted = part.refusal == RefusalReason.UNREADABLE and part.needed_bytes and self.may_try(part)
            if doubted and await self.load([part]):
                await self.record(part, None)

    async def gate(self, shard: int, hot: Mapping[str, list[Chunk]]) -> dict[str, Refusal]:
        """Return the refusals, and tell the archiver of the copies that it must heal."""
        if not hot:
            return {}
        if self._agreement.histories is None:
            raise ArchiveUnconfigured("the gate needs EBBTIDE_ARCHIVE_URL")
        await self._agreement.check_archive()
        refusals = await gate(self._agreement.histories, hot)
        await self.report_damage(shard, refusals)
        return refusals

    async def report_damage(self, shard: int, refusals: Mapping[str, Refusal]) -> None:
        for execution_id, refusal in refusals.items():
            if refusal.reason != RefusalReason.UNREADABLE:
                log.warning("execution %r failed the gate: %s", execution_id, refusal.detail)
                fact = pb.ArchiveDamaged(
                    execution_id=execution_id,
                    reason=refusal.reason,
                    detail=refusal.detail,
                    found_at=stamp(self._context.clock.now()),
                )
                await self._context.bus.lifecycle.publish(fact, shard)

    async def pass_on_cold(self, inputs: list[PartInfo], successor: str) -> None:
        """No gate is asked about a part that holds a failing execution, so the reason would be lost."""
        if any(part.refusal == RefusalReason.COLD_STORAGE for part in inputs):
            fact = pb.PartRefused(
                part=successor,
                reason=RefusalReason.COLD_STORAGE,
                detail="it holds records whose archive copy is in cold storage",
                refused_at=stamp(self._context.clock.now()),
            )
            await self._context.bus.lifecycle.publish(fact, inputs[0].shard)

    async def record(self, part: PartInfo, refusal: Refusal | None) -> None:
        now = self._context.clock.now()
        if refusal is not None:
            self.refusals += 1
            times = self._refused.get(part.name, (0, 0))[0]
            self._refused[part.name] = (
                times + 1,
                now + retry_delay(times, self._context.settings.prune_interval_secs),
            )
        reason, detail = (refusal.reason, refusal.detail) if refusal else (None, "")
        if reason != part.refusal:
            log.info(
                "part %s: %s", part.name, f"kept as {reason}: {detail}" if reason else "no longer refused"
            )
            fact = pb.PartRefused(part=part.name, reason=reason, detail=detail, refused_at=stamp(now))
            await self._context.bus.lifecycle.publish(fact, part.shard)
            part.refusal = reason
