"""Taking due executions, so that no other archiver does the same ones."""

from collections.abc import Collection
from dataclasses import dataclass, replace

from sqlalchemy import Connection

from ebbtide.bus.stream import Fenced
from ebbtide.domain.eligibility import choose_batch
from ebbtide.domain.executions import ExecutionInfo
from ebbtide.domain.packs import fitting, wait_before_cut
from ebbtide.domain.positions import CLOCK_TOLERANCE
from ebbtide.domain.times import SECOND
from ebbtide.lifecycle.convert import stamp
from ebbtide.lifecycle.v1 import facts_pb2 as pb
from ebbtide.runtime.context import Context
from ebbtide.views import backlog
from ebbtide.views.database import Views
from ebbtide.views.executions import find_executions
from ebbtide.views.log import read_progress

_IDS_IN_A_FACT = 500
_SHARED_WAVES = 2


@dataclass(frozen=True, slots=True)
class Due:
    """The executions to archive next."""

    batch: list[ExecutionInfo]
    more: bool
    next_in: int | None
    follows: int | None = None
    """The last claim that the choice allowed for; None for an archiver that is alone."""


class Claims:
    """Claims due executions for this archiver.

    A claim is an ArchiveStarted. It lasts until the outcome is announced, or its archiver's lease ends.
    """

    def __init__(self, context: Context, views: Views) -> None:
        self._context = context
        self._views = views
        self._packing = context.settings.archive_layout == "packed"
        self._started_at = context.clock.now()
        self._reported: dict[str, int] = {}
        """The fact that reported on each execution, until the views have it."""

    def reported(self, execution_id: str, sequence: int) -> None:
        self._reported[execution_id] = sequence

    async def find(self, bound: int, in_hand: Collection[str]) -> Due:
        """Raises Fenced while the views have yet to show the last claim."""
        bus, others, follows = self._context.bus, await self._context.leases.others(), None
        if others:
            last = await bus.lifecycle.stream.last_on(bus.names.fact("ArchiveStarted", 0))
            follows = last.sequence if last else 0
        if others and not self._packing:
            # A little at a time, so that they run out of work together.
            bound = min(bound, _SHARED_WAVES * self._context.settings.archive_concurrency)
        # Copied here: the query runs in a thread, while executions in hand go on being reported.
        position, due = await self._views.run(self._find, bound, others, set(in_hand), dict(self._reported))
        self._reported = {key: sequence for key, sequence in self._reported.items() if sequence > position}
        if due.batch and position < (follows or 0):
            raise Fenced("the views lack a claim")
        return replace(due, follows=follows)

    async def take(self, due: Due) -> None:
        """Raises Fenced if another archiver has claimed something that the views did not show."""
        context, follows = self._context, due.follows
        for start in range(0, len(due.batch), _IDS_IN_A_FACT):
            fact = pb.ArchiveStarted(
                execution_ids=[info.execution_id for info in due.batch[start : start + _IDS_IN_A_FACT]],
                started_at=stamp(context.clock.now()),
                by=context.leases.instance,
            )
            sequence = await context.bus.lifecycle.publish(fact, 0, follows)
            follows = None if follows is None else sequence

    def _find(
        self,
        connection: Connection,
        bound: int,
        others: list[str],
        in_hand: set[str],
        reported: dict[str, int],
    ) -> tuple[int, Due]:
        context = self._context
        progress = read_progress(connection, context.bus.identity)
        skipped = in_hand | {key for key, sequence in reported.items() if sequence > progress.position}
        now, due_before = context.clock.now(), context.rules().due_before
        limit = bound + len(skipped) + 1
        waiting = backlog.waiting_for_a_pack(connection, due_before, now, others) if self._packing else None
        longest = 0 if context.once else int(context.settings.archive_interval_secs * SECOND)
        filling = wait_before_cut(waiting, now, longest) if waiting else 0
        # A clock that was ahead, and has been set right, must leave no wait or start in the future.
        self._started_at = min(self._started_at, now)
        retry_by = self._started_at if context.once else now
        fresh, retries = (
            [execution_id for execution_id in ids if execution_id not in skipped]
            for ids in (
                [] if filling else backlog.due_ids(connection, due_before, limit, others),
                backlog.retry_ids(
                    connection, retry_by, self._started_at, now + CLOCK_TOLERANCE, limit, others
                ),
            )
        )
        chosen = choose_batch(fresh, retries, bound)
        found = find_executions(connection, chosen)
        batch = [found[key] for key in chosen]
        if self._packing:
            batch = batch[: fitting([sum(extent.raw_bytes for extent in info.extents) for info in batch])]
        waits = [
            wait
            for wait in (backlog.next_due(connection, due_before, now), filling or None)
            if wait is not None
        ]
        return progress.position, Due(batch, len(fresh) + len(retries) > len(batch), min(waits, default=None))
