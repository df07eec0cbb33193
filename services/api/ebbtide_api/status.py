"""The status route: what is stored where, and what waits for what."""

import asyncio
from dataclasses import asdict
from typing import Any

from fastapi import APIRouter, Response
from sqlalchemy import Connection

from ebbtide.domain.eligibility import PARKED
from ebbtide.domain.executions import ExecutionInfo
from ebbtide.domain.gate import RefusalReason
from ebbtide.domain.reasons import hot_bytes
from ebbtide.domain.rollout import Rollout, next_step
from ebbtide.domain.times import SECOND, format_time
from ebbtide.domain.version import __version__
from ebbtide.history.agreement import Agreement
from ebbtide.history.reader import NotFound
from ebbtide.runtime.context import Context
from ebbtide.views.database import Views
from ebbtide.views.executions import failing_executions
from ebbtide.views.exposure import Exposure
from ebbtide.views.running import largest_running
from ebbtide.views.size import views_bytes
from ebbtide.views.stages import StageTotal, archived_in, count_stages
from ebbtide.views.survey import Survey, take_survey
from ebbtide.web.app import json_response
from ebbtide_api.footprint import describe_footprint, describe_savings
from ebbtide_api.governance import governance_status
from ebbtide_api.params import check_text
from ebbtide_api.probes import archive_error, volume_of
from ebbtide_api.problems import find_problems, stuck_seconds
from ebbtide_api.sources import describe_sources
from ebbtide_api.stages import describe_backlog, describe_stages
from ebbtide_api.workers import Workers

Json = dict[str, Any]
_FAILURES_SHOWN = 20


class StatusRoutes:
    """The route that reports the log's status."""

    def __init__(self, context: Context, views: Views, agreement: Agreement) -> None:
        self._agreement = agreement
        self._context = context
        self._views = views
        self._exposure = Exposure(context.bus)

    def add_to(self, router: APIRouter) -> None:
        router.get("/api/status", response_model=Json)(self.status)

    async def status(self, workflow: str | None = None) -> Response:
        """What `ebbtide status` prints. `workflow` narrows the stages, the backlog and the failures."""
        workflow = check_text("workflow", workflow)
        workers = await Workers.ask(self._context)
        survey, stages, failing = await self._views.run(self._read, workers, workflow)
        errors = workers.report("replicator").get("replicas", {})
        durability, unsealed = await self._exposure.measure(
            survey, {name for name in errors if not errors[name]}
        )
        progress, pruner = survey.progress, workers.report("pruner")
        by_reason = hot_bytes(
            survey.parts, workers.rules, survey.quarantine_bytes, pruner.get("unannounced_bytes", 0)
        )
        facts = await self._context.bus.lifecycle.stream.state()
        hot_volume, archive_volume, unusable = await asyncio.gather(
            volume_of(self._agreement.hot),
            volume_of(self._agreement.archive),
            archive_error(self._agreement, progress, archiving=workers.archive_off is None),
        )
        silent_before = workers.now - int(stuck_seconds(workers.retention_hours) * SECOND)
        is_unmet = (pruner.get("target") or {}).get("unmet_reason") == "running"
        answer: Json = {
            "log": self._context.settings.log,
            "version": __version__,
            "executions": {
                "total": progress.executions,
                "running": progress.running,
                "archived": progress.archived,
            },
            "tail": {
                "bytes": sum(each.state.size_bytes for each in unsealed),
                "max_bytes": sum(each.state.max_bytes for each in unsealed),
                "fullest_share": max(
                    round(each.state.size_bytes / each.state.max_bytes, 3) if each.state.max_bytes > 0 else 0
                    for each in unsealed
                ),
                "messages": sum(each.state.messages for each in unsealed),
                "unsealed_messages": sum(each.messages for each in unsealed),
                "unsealed_records": sum(each.records for each in unsealed),
                "quarantined_lines": progress.quarantined_lines,
            },
            "hot": {
                "bytes": sum(by_reason.values()),
                "parts": sum(part.local for part in survey.parts),
                "live_parts": sum(part.live for part in survey.parts),
                "bytes_by_reason": by_reason,
                "evicted_parts": sum(part.live and not part.local for part in survey.parts),
                "target": pruner.get("target"),
                "volume": hot_volume,
                "largest_silent": await self._largest(silent_before, workers.now),
                "largest_running": await self._largest(workers.now, workers.now) if is_unmet else None,
                "unreadable_part": next(
                    (p.name for p in survey.parts if p.local and p.refusal == RefusalReason.UNREADABLE), None
                ),
                "sealed_bytes": sum(shard.sealed_bytes for shard in survey.shards),
                "rewritten_bytes": sum(shard.rewritten_bytes for shard in survey.shards),
            },
            "archive": {
                "enabled": workers.archive_off is None,
                "reason": workers.archive_off,
                "error": unusable,
                "volume": archive_volume,
                "retention_hours": workers.retention_hours,
                "archived_executions": progress.archived,
                "bytes": progress.archived_bytes,
                "due_executions": stages["due"].count,
                "within_window_executions": stages["within_window"].count,
                "failing_executions": stages["failing"].count + stages["parked"].count,
                "failures": [_failure(info) for info in failing],
            },
            "prune": {"enabled": workers.rules.prune_enabled},
            "expiry": {"enabled": False, "next_pass_at": None, "last_pass": None}
            | workers.report("expirer")
            | await self._views.run(governance_status)
            | {"dropped_records": progress.dropped_records},
            "floor": _floor(survey, workers.now, any(each.messages for each in unsealed)),
            "durability": {
                "survives_node_loss": durability.survives_node_loss,
                "unreplicated_records": durability.unreplicated_records,
                "parts_under_replicated": durability.parts_under_replicated,
                "tail_replicas": min(each.state.replicas for each in unsealed),
                "tail_fsync": workers.report("replicator").get("tail_fsync"),
                "summary": durability.summary,
                "replicas": [
                    {
                        "name": replica.name,
                        "domain": replica.domain,
                        "off_node": replica.off_node,
                        "error": errors.get(replica.name, "no replicator reports on it"),
                        "parts_lacking": sum(p.live and replica.name not in p.copies for p in survey.parts),
                    }
                    for replica in survey.replicas
                ],
            },
            "views": {"position": progress.position, "lag_facts": max(facts.last - progress.position, 0)},
            "footprint": describe_footprint(
                hot_bytes=sum(by_reason.values()),
                views_bytes=await self._views.run(views_bytes),
                nats_bytes=facts.size_bytes + sum(each.state.size_bytes for each in unsealed),
                progress=progress,
                packs=workers.report("expirer").get("packs"),
            ),
            "sources": describe_sources(workers),
            "services": workers.describe(),
            "disagreements": workers.disagreements(),
            "workflow": workflow,
            "stages": describe_stages(workers, survey, unsealed, stages, workflow is None),
            "backlog": describe_backlog(workers, stages["due"], workflow),
        }
        unsealed_bytes = sum(each.size_bytes for each in unsealed)
        answer["savings"] = describe_savings(survey.shards, unsealed_bytes, answer["footprint"])
        step = _next_step(answer, read_only=self._context.bus.identity.read_only)
        return json_response(answer | {"problems": find_problems(answer), "next_step": step})

    async def _largest(self, heard_before: int, now: int) -> Json | None:
        if (found := await self._views.run(largest_running, heard_before)) is None:
            return None
        return {
            "execution_id": found.execution_id,
            "bytes": found.size_bytes,
            "silent_seconds": round(max(now - found.last_received_at, 0) / SECOND, 1),
            "of_executions": found.count,
            "of_bytes": found.total_bytes,
        }

    def _read(
        self, connection: Connection, workers: Workers, workflow: str | None
    ) -> tuple[Survey, dict[str, StageTotal], list[ExecutionInfo]]:
        survey = take_survey(connection, self._context.bus.identity)
        progress = survey.progress
        archived = (
            archived_in(connection, workflow)
            if workflow
            else StageTotal(progress.archived, progress.archived_bytes, None)
        )
        if archived is None:
            raise NotFound(f"there is no workflow {workflow!r}; `ebbtide workflows` lists them")
        stages = count_stages(connection, workers.rules.due_before, workers.now, workflow) | {
            "archived": archived
        }
        return survey, stages, failing_executions(connection, _FAILURES_SHOWN, workflow)


def _next_step(status: Json, *, read_only: bool) -> Json:
    off_node = [replica for replica in status["durability"]["replicas"] if replica["off_node"]]
    step, advice = next_step(
        Rollout(
            has_off_node_replica=bool(off_node),
            replica_confirmed=any(not (replica["error"] or replica["parts_lacking"]) for replica in off_node),
            archiving=status["archive"]["enabled"],
            pruning=status["prune"]["enabled"],
            due=status["archive"]["due_executions"],
            failing=status["archive"]["failing_executions"],
            read_only=read_only,
        )
    )
    return {"step": step, "advice": advice}


def _floor(survey: Survey, now: int, any_unsealed: bool) -> Json:
    if survey.blocker:
        state = "blocked"
    elif any_unsealed or any(part.live for part in survey.parts):
        state = "unblocked"
    else:
        state = "fully_archived" if any(shard.sealed_through for shard in survey.shards) else "empty"
    return {
        "sequence": min(shard.floor for shard in survey.shards),
        "blocked_by": survey.blocker.execution_id if survey.blocker else None,
        "blocker_part": survey.blocker.part if survey.blocker else None,
        "blocker_status": survey.blocker.status if survey.blocker else None,
        "blocker_silent_seconds": round(max(now - survey.blocker.last_received_at, 0) / SECOND, 1)
        if survey.blocker
        else None,
        "state": state,
        "shards": [shard.floor for shard in survey.shards],
    }


def _failure(info: ExecutionInfo) -> Json:
    parked = info.retry_at == PARKED
    retry_at = format_time(info.retry_at) if info.retry_at and not parked else None
    known = {
        "execution_id": info.execution_id,
        "attempt": info.failures,
        "retry_at": retry_at,
        "parked": parked,
    }
    return known | (asdict(info.failure) if info.failure else {})
