"""Announcing how an execution's turn went."""

import logging
from collections.abc import Callable

from ebbtide.domain.archive_outcomes import ArchiveOutcome
from ebbtide.domain.eligibility import is_parked, retry_delay
from ebbtide.domain.errors import EbbtideError
from ebbtide.domain.executions import ExecutionInfo
from ebbtide.lifecycle.convert import stamp
from ebbtide.lifecycle.v1 import facts_pb2 as pb
from ebbtide.runtime.context import Context
from ebbtide.telemetry import tracing
from ebbtide_archiver.claims import Claims

log = logging.getLogger(__name__)


class Reports:
    """Publishes the fact that ends a claim."""

    def __init__(self, context: Context, claims: Claims, count: Callable[[str], None]) -> None:
        self._context = context
        self._claims = claims
        self.count = count
        self.archive_position = 0

    async def archived(
        self, info: ExecutionInfo, fact: pb.ExecutionArchived | None, records_written: int
    ) -> None:
        """Without a fact, there was nothing left to copy."""
        self._context.metrics.records_written.inc(records_written)
        if fact:
            self._context.metrics.records_read.inc(fact.record_count)
            fact.archive_position = self.archive_position
        await self._publish(
            info, fact or pb.ArchiveSkipped(execution_id=info.execution_id, through=info.last_sequence)
        )

    async def failed(self, info: ExecutionInfo, stage: str, key: str, error: EbbtideError) -> None:
        if stage in ("verify", "index"):
            self.count(ArchiveOutcome(f"{stage}_failed"))
        tracing.mark_failed(error.code)
        now, attempt, interval = (
            self._context.clock.now(),
            info.failures + 1,
            self._context.settings.archive_interval_secs,
        )
        log.warning("execution %r failed at %s, attempt %d: %s", info.execution_id, stage, attempt, error)
        fact = pb.ArchiveFailed(
            execution_id=info.execution_id,
            stage=stage,
            error=f"{error.code}: {error}"[:2000],
            key=key,
            attempt=attempt,
            parked=is_parked(attempt, interval),
            failed_at=stamp(now),
            retry_at=stamp(now + retry_delay(attempt, interval)),
        )
        await self._publish(info, fact)

    async def _publish(
        self, info: ExecutionInfo, fact: pb.ExecutionArchived | pb.ArchiveSkipped | pb.ArchiveFailed
    ) -> None:
        self._claims.reported(info.execution_id, await self._context.bus.lifecycle.publish(fact, info.shard))
