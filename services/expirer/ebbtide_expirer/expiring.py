"""The policy pass: plan from one snapshot, then commit the plan piece by piece, on current facts."""

import logging
from collections.abc import Set
from functools import partial
from typing import Any

from google.protobuf.message import Message as Fact
from prometheus_client import Counter
from sqlalchemy import Connection

from ebbtide.archive.codec import ArchiveCorrupt
from ebbtide.archive.reading import read_manifest
from ebbtide.domain.expiry import NO_RULE, OVERDUE, Expiry, Plan, plan_expiry, still_expirable
from ebbtide.domain.policy import Policy
from ebbtide.domain.removals import EXPIRED
from ebbtide.history.named import TailNames
from ebbtide.lifecycle.convert import stamp
from ebbtide.lifecycle.v1 import facts_pb2 as pb
from ebbtide.runtime.context import Context
from ebbtide.stores.base import Reader
from ebbtide.views import governance as queries
from ebbtide.views.database import Views
from ebbtide.views.log import ShardInfo, read_progress, read_shard
from ebbtide_expirer.deciding import Decisions

log = logging.getLogger(__name__)

_BATCH = 200
_FACT_BYTES = 400


def make_plan(connection: Connection, context: Context, policy: Policy) -> Plan:
    read_progress(connection, context.bus.identity)
    holds, now = queries.read_holds(connection), context.clock.now()
    return plan_expiry(
        policy, holds, queries.newest_first(connection), queries.all_references(connection), now
    )


def describe_plan(policy: Policy, plan: Plan) -> dict[str, Any]:
    names = [*enumerate(rule.name for rule in policy.rules), (NO_RULE, None)]
    return {
        "digest": policy.digest,
        "archived": plan.archived,
        "expire": plan.total("expire"),
        "expire_bytes": sum(size for (_, verdict), size in plan.sizes.items() if verdict == "expire"),
        "needs_confirmation": plan.needs_confirmation,
        "rules": [
            {
                "name": name,
                "expire": plan.counts[number, "expire"],
                "expire_bytes": plan.sizes[number, "expire"],
                "stay": {
                    why: n
                    for (rule, why), n in sorted(plan.counts.items())
                    if rule == number and why != "expire"
                },
            }
            for number, name in names
        ],
    }


class Expiring:
    def __init__(
        self, context: Context, views: Views, decisions: Decisions, archive: Reader, removed: Counter
    ) -> None:
        self._context = context
        self._views = views
        self._decisions = decisions
        self._archive = archive
        self._removed = removed
        self._tail_names = TailNames(context.bus)

    async def carry_out(self, policy: Policy, plan: Plan, by: str) -> int:
        """Return how many executions were expired."""
        expired = 0
        for batch in plan.batches(_BATCH):
            if self._context.stopping.is_set():
                break
            covered = [each for each in batch if await self._is_covered(each)]
            decided = await self._decisions.decide(partial(self._choose, policy, covered, by))
            for fact in (fact for fact in decided.facts if isinstance(fact, pb.ExecutionExpired)):
                log.info("expired %r by %r", fact.execution_id, fact.rule)
            expired += len(decided.facts)
            self._removed.labels(EXPIRED).inc(len(decided.facts))
        return expired

    async def _is_covered(self, expiry: Expiry) -> bool:
        """An expiry reaches exactly as far as the manifest does. One that can't be read stops only itself."""
        try:
            manifest = await read_manifest(self._archive, expiry.execution_id)
        except ArchiveCorrupt as error:
            log.warning("%s, so it is not expired; run `ebbtide verify --repair`", error)
            return False
        return manifest is not None and manifest.covered_through == expiry.through

    async def _choose(self, policy: Policy, batch: list[Expiry], by: str, now: int) -> list[Fact]:
        # The tail first: what is sealed meanwhile was seen there, or is in the views by the second look.
        own, pointed = await self._tail_names.look(await self._views.run(self._shards))
        facts = await self._views.run(self._still_due, policy, batch, own | pointed, by, now)
        if sum(_FACT_BYTES + 2 * fact.ByteSize() for fact in facts) > 2 * self._context.bus.limits.fact_bytes:
            log.warning(
                "%d executions point to each other, more than one decision can hold; they stay", len(facts)
            )
            return []
        return facts

    def _shards(self, connection: Connection) -> list[ShardInfo]:
        return [read_shard(connection, shard) for shard in range(self._context.bus.identity.shard_count)]

    def _still_due(
        self,
        connection: Connection,
        policy: Policy,
        batch: list[Expiry],
        in_tail: Set[str],
        by: str,
        now: int,
    ) -> list[Fact]:
        read_progress(connection, self._context.bus.identity)
        ids = [each.execution_id for each in batch]
        current, holds = queries.find_candidates(connection, ids), queries.read_holds(connection)
        return [
            pb.ExecutionExpired(
                execution_id=each.execution_id,
                through=each.through,
                workflow=current[each.execution_id].workflow or "",
                rule=policy.rules[each.rule].name,
                policy_digest=policy.digest,
                reason="past the rule's maximum",
                by=by,
                decided_at=stamp(now),
            )
            for each in still_expirable(
                batch, current, holds, queries.references_to(connection, ids), in_tail
            )
        ]


def overdue(plan: Plan, unconfirmed: int) -> dict[str, int]:
    return {reason: plan.total(reason) for reason in OVERDUE} | {"unconfirmed": unconfirmed}
