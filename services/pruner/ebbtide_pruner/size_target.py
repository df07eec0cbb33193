"""Meeting the size target: evicting parts that an off-node replica holds, then archiving early."""

import logging
from collections import Counter
from typing import Any

from ebbtide.domain.errors import EbbtideError
from ebbtide.domain.parts import PartInfo
from ebbtide.domain.target import UNMET, Relief, allowed_bytes, headroom, plan_relief
from ebbtide.domain.times import SECOND
from ebbtide.lifecycle.convert import stamp
from ebbtide.lifecycle.v1 import facts_pb2 as pb
from ebbtide.markers.marker import check_store
from ebbtide.parts.shelf import read_whole
from ebbtide.runtime.context import Context
from ebbtide.stores.base import Reader, StoreError
from ebbtide.views.database import Views
from ebbtide.views.parts import within_window_in
from ebbtide.views.survey import Survey
from ebbtide_pruner.ledger import Ledger

log = logging.getLogger(__name__)

_WORK_SECONDS = 5
_REPLICATION_WAIT = 10 * SECOND
_IDS_IN_A_FACT = 500
_EVICTIONS_IN_A_COMMIT = 200


class OffNodeCopies:
    """Proof, read now, that an off-node replica holds a part."""

    def __init__(self, context: Context, replicas: list[Reader]) -> None:
        self._identity = context.bus.identity
        self.replicas = replicas
        self._down: set[str] = set()

    def begin_pass(self) -> None:
        self._down.clear()

    async def holder_of(self, part: PartInfo) -> str | None:
        for replica in self.replicas:
            if replica.name in part.copies and replica.name not in self._down:
                try:
                    await check_store(replica, "replica", self._identity)
                    await read_whole(replica, part.ref)
                except EbbtideError as error:
                    log.warning(
                        "replica %s gives no good copy of part %s: %s", replica.name, part.name, error
                    )
                    if isinstance(error, StoreError):
                        self._down.add(replica.name)
                else:
                    return replica.name
        return None


class Reliever:
    """Keeps the hot volume within its size target."""

    def __init__(self, context: Context, views: Views, hot: Reader, copies: OffNodeCopies) -> None:
        self._context = context
        self._settings = context.settings
        self._packing = context.settings.archive_layout == "packed"
        self._views = views
        self._hot = hot
        self._copies = copies
        self._started_at = context.clock.now()
        self._unproved: set[str] = set()
        self.allowed: int | None = None
        self.pressed = False
        self._report: dict[str, Any] | None = None
        metrics = context.metrics
        self._evicted = metrics.counter("parts_evicted_total", "Live parts given up to an off-node replica.")
        self._hurried = metrics.counter("archived_early_total", "Executions made due to meet the target.")
        self._over = metrics.gauge(
            "hot_over_target_bytes", "Bytes by which the hot store is over its target."
        )
        self._unmet = metrics.gauge("hot_target_unmet", "1 for why the target can't be met.", reason=UNMET)

    @property
    def has_target(self) -> bool:
        return self._settings.hot_target_bytes is not None or self._settings.hot_min_free_percent is not None

    def report(self) -> dict[str, Any] | None:
        return self._report

    async def measure(self, survey: Survey, hot_bytes: int) -> int:
        """Show whether the target can be met, and return how many bytes should be freed."""
        if not self.has_target:
            return 0
        space = await self._hot.space()
        volume = (space.total_bytes, space.free_bytes) if space else None
        settings = self._settings
        self.allowed = allowed_bytes(
            hot_bytes, settings.hot_target_bytes, settings.hot_min_free_percent, volume
        )
        over = 0 if self.allowed is None else hot_bytes - self.allowed
        obstacle = self._plan(survey, over).obstacle
        if obstacle and obstacle != (self._report or {}).get("unmet_reason"):
            log.warning("the hot store is %d bytes over its target: %s", over, UNMET[obstacle])
        self._over.set(max(over, 0))
        for reason in UNMET:
            self._unmet.labels(reason).set(reason == obstacle)
        self._report = {
            "bytes": settings.hot_target_bytes,
            "min_free_percent": settings.hot_min_free_percent,
            "over_bytes": max(over, 0),
            "met": over <= 0,
            "unmet_reason": obstacle,
            "detail": obstacle and UNMET[obstacle],
        }
        if self.allowed is None:
            return 0
        since = self._context.clock.now() - int((settings.prune_grace_secs + _WORK_SECONDS) * SECOND)
        excess = over + headroom(survey.parts, self.allowed, since)
        self.pressed = excess > 0
        return excess

    async def relieve(
        self, survey: Survey, excess_bytes: int, ledgers: list[Ledger], tally: Counter[str]
    ) -> None:
        self._unproved.clear()
        holders: dict[str, str | None] = {}
        ours = {part.name for ledger in ledgers for part in ledger.live}
        # Each copy that fails its proof changes the plan.
        while unchecked := [
            p for p in self._plan(survey, excess_bytes).evict if p.name in ours and p.name not in holders
        ]:
            for part in unchecked:
                holders[part.name] = await self._copies.holder_of(part)
            self._unproved = {name for name, holder in holders.items() if holder is None}
        plan = self._plan(survey, excess_bytes)
        for ledger in ledgers:
            live = {part.name for part in ledger.live}
            facts = [
                pb.PartEvicted(part=part.name, replica=holders[part.name], size_bytes=part.size_bytes)
                for part in plan.evict
                if part.name in live
            ]
            for start in range(0, len(facts), _EVICTIONS_IN_A_COMMIT):
                await ledger.commit(list(facts[start : start + _EVICTIONS_IN_A_COMMIT]), [])
            tally["evicted"] += len(facts)
            self._evicted.inc(len(facts))
        tally["hurried"] += await self._hurry([part for part in plan.hurry if part.name in ours])

    def _plan(self, survey: Survey, excess_bytes: int) -> Relief:
        off_node = {replica.name for replica in self._copies.replicas}
        held = {part.name for part in survey.parts if part.copies & off_node}
        # Eviction keeps reads hot, so a new part gets a moment to be replicated before anything is hurried.
        since = self._context.clock.now() - _REPLICATION_WAIT
        young = {p.name for p in survey.parts if off_node and max(p.created_at, self._started_at) > since}
        return plan_relief(
            survey.parts,
            excess_bytes,
            self._context.rules(),
            held - self._unproved,
            young - held,
            packing=self._packing,
        )

    async def _hurry(self, parts: list[PartInfo]) -> int:
        if not parts:
            return 0
        ids = await self._views.run(
            within_window_in,
            [p.name for p in parts],
            None if self._packing else self._context.rules().due_before,
        )
        for start in range(0, len(ids), _IDS_IN_A_FACT):
            fact = pb.ArchiveRequested(
                execution_ids=ids[start : start + _IDS_IN_A_FACT],
                cause="hot_target",
                requested_at=stamp(self._context.clock.now()),
            )
            await self._context.bus.lifecycle.publish(fact, 0)
        self._hurried.inc(len(ids))
        return len(ids)
