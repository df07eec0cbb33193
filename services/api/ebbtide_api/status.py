"""The status route: what is stored where, and what waits for what."""

from dataclasses import asdict
from typing import Any

from fastapi import APIRouter, Response
from sqlalchemy import Connection

from ebbtide import __version__
from ebbtide.bus.heartbeats import Heartbeat, read_heartbeats
from ebbtide.domain.executions import ExecutionInfo
from ebbtide.domain.reasons import Rules, hot_bytes
from ebbtide.domain.times import HOUR, SECOND, format_time
from ebbtide.history.exposure import Exposure
from ebbtide.runtime.context import Context
from ebbtide.runtime.web import json_response
from ebbtide.views.database import Views
from ebbtide.views.executions import Backlog, count_backlog, failing_executions
from ebbtide.views.survey import Survey, take_survey
from ebbtide_api.governance import governance_status

Json = dict[str, Any]
_FAILURES_SHOWN = 20


class Workers:
    """What the other services report. Their settings, not the api's, are the ones at work."""

    def __init__(self, context: Context, heartbeats: list[Heartbeat]) -> None:
        self.heartbeats = heartbeats
        self.now = context.clock.now()
        archiver = self.report("archiver")
        self.archive_off: str | None = archiver.get("off", context.why_not_archiving)
        self.retention_hours: float = archiver.get("retention_hours", context.settings.retention_hours)
        self.rules = Rules(
            self.archive_off is None,
            self.report("pruner").get("enabled", context.rules().prune_enabled),
            max(self.now - int(self.retention_hours * HOUR), -(2**61)),
        )

    @classmethod
    async def ask(cls, context: Context) -> "Workers":
        return cls(context, await read_heartbeats(context.bus, context.clock.now()))

    def report(self, service: str) -> Json:
        live = [beat for beat in self.heartbeats if beat.service == service and not beat.stale(self.now)]
        return live[-1].report if live else {}


class StatusRoutes:
    def __init__(self, context: Context, views: Views) -> None:
        self._context = context
        self._views = views
        self._exposure = Exposure(context.bus)

    def add_to(self, router: APIRouter) -> None:
        router.get("/api/status", response_model=Json)(self.status)

    async def status(self) -> Response:
        """What `ebbtide status` prints."""
        workers = await Workers.ask(self._context)
        survey, backlog, failing = await self._views.run(self._read, workers.rules)
        errors = workers.report("replicator").get("replicas", {})
        durability, unsealed = await self._exposure.measure(
            survey, {name for name in errors if not errors[name]}
        )
        progress, pruner = survey.progress, workers.report("pruner")
        by_reason = hot_bytes(
            survey.parts, workers.rules, survey.quarantine_bytes, pruner.get("unannounced_bytes", 0)
        )
        last_fact = (await self._context.bus.lifecycle.stream.state()).last
        return json_response(
            {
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
                    "sealed_bytes": sum(shard.sealed_bytes for shard in survey.shards),
                    "rewritten_bytes": sum(shard.rewritten_bytes for shard in survey.shards),
                },
                "archive": {
                    "enabled": workers.archive_off is None,
                    "reason": workers.archive_off,
                    "retention_hours": workers.retention_hours,
                    "archived_executions": progress.archived,
                    "bytes": progress.archived_bytes,
                    "due_executions": backlog.due,
                    "within_window_executions": backlog.waiting,
                    "failing_executions": backlog.failing,
                    "failures": [_failure(info) for info in failing],
                },
                "prune": {"enabled": workers.rules.prune_enabled},
                "expiry": {"enabled": False, "next_pass_at": None, "last_pass": None}
                | workers.report("expirer")
                | await self._views.run(governance_status)
                | {"dropped_records": progress.dropped_records},
                "floor": _floor(survey, any(each.messages for each in unsealed)),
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
                            "parts_lacking": sum(
                                p.live and replica.name not in p.copies for p in survey.parts
                            ),
                        }
                        for replica in survey.replicas
                    ],
                },
                "views": {"position": progress.position, "lag_facts": max(last_fact - progress.position, 0)},
                "services": [_service(beat, workers.now) for beat in workers.heartbeats],
            }
        )

    def _read(self, connection: Connection, rules: Rules) -> tuple[Survey, Backlog, list[ExecutionInfo]]:
        return (
            take_survey(connection, self._context.bus.identity),
            count_backlog(connection, rules.due_before),
            failing_executions(connection, _FAILURES_SHOWN),
        )


def _floor(survey: Survey, any_unsealed: bool) -> Json:
    if survey.blocker:
        state = "blocked"
    elif any_unsealed or any(part.live for part in survey.parts):
        state = "unblocked"
    else:
        state = "fully_archived" if any(shard.sealed_through for shard in survey.shards) else "empty"
    return {
        "sequence": min(shard.floor for shard in survey.shards),
        "blocked_by": survey.blocker.execution_id if survey.blocker else None,
        "state": state,
        "shards": [shard.floor for shard in survey.shards],
    }


def _failure(info: ExecutionInfo) -> Json:
    retry_at = format_time(info.retry_at) if info.retry_at else None
    known = {"execution_id": info.execution_id, "attempt": info.failures, "retry_at": retry_at}
    return known | (asdict(info.failure) if info.failure else {})


def _service(beat: Heartbeat, now: int) -> Json:
    return {
        "service": beat.service,
        "instance": beat.instance,
        "version": beat.version,
        "state": "stopped"
        if beat.stopped
        else "stale"
        if beat.stale(now)
        else "halted"
        if beat.halted
        else "ok",
        "halted": beat.halted,
        "seen_seconds_ago": round(max(now - beat.seen_at, 0) / SECOND, 1),
    }
