"""The stages of an event's way, and the archiver's backlog, for the status route."""

import math
from typing import Any

from ebbtide.bus.unsealed import Unsealed
from ebbtide.domain.parts import PartInfo, PartState
from ebbtide.domain.reasons import KeptReason, why_kept
from ebbtide.domain.times import SECOND
from ebbtide.views.stages import StageTotal
from ebbtide.views.survey import Survey
from ebbtide_api.workers import Workers

Json = dict[str, Any]


def describe_stages(
    workers: Workers,
    survey: Survey,
    unsealed: list[Unsealed],
    executions: dict[str, StageTotal],
    whole_log: bool,
) -> list[Json]:
    """Events and parts belong to no one workflow, so only the whole log has their stages."""
    stages = [(name, "execution", total) for name, total in executions.items()]
    if whole_log:
        oldest = min((each.oldest_at for each in unsealed if each.oldest_at), default=None)
        tail = StageTotal(
            sum(each.records for each in unsealed), sum(each.size_bytes for each in unsealed), oldest
        )
        replicas = {replica.name for replica in survey.replicas}
        lacking = [part for part in survey.parts if part.live and not replicas <= part.copies]
        reasons = [(why_kept(part, workers.rules), part) for part in survey.parts if part.local]
        prunable = [
            p for why, p in reasons if p.live and why in (KeptReason.PRUNABLE, KeptReason.PRUNE_DISABLED)
        ]
        going = [
            part for _, part in reasons if part.released_at is not None and part.state != PartState.SET_ASIDE
        ]
        stages = [
            ("unsealed", "event", tail),
            ("unreplicated", "part", _total(lacking, [part.created_at for part in lacking])),
            *stages,
            ("prunable", "part", _total(prunable, [])),
            ("pending_deletion", "part", _total(going, [part.released_at or 0 for part in going])),
        ]
    return [
        {
            "stage": name,
            "unit": unit,
            "count": total.count,
            "bytes": total.size_bytes,
            "lag_seconds": None
            if total.since is None
            else round(max(workers.now - total.since, 0) / SECOND, 1),
        }
        for name, unit, total in stages
    ]


def describe_backlog(workers: Workers, due: StageTotal, workflow: str | None) -> Json:
    """Only what can be done counts: nothing while archiving is off, and never what is failing or parked."""
    executions, remaining = (due.count, due.size_bytes) if workers.rules.archive_enabled else (0, 0)
    reports = [beat.report.get("drain") for beat in workers.working("archiver")] if executions else []
    done = rate = 0
    for drain in filter(None, reports):
        own = drain["bytes"] if workflow is None else drain.get("bytes_by_workflow", {}).get(workflow, 0)
        done, rate = done + own, rate + math.ceil(drain["bytes_per_second"] * own / drain["bytes"])
    return {
        "executions": executions,
        "bytes": remaining,
        "done_bytes": done,
        "progress": round(done / (done + remaining), 4) if remaining else 1.0,
        "bytes_per_second": rate,
        "draining": any(reports),
        "eta_seconds": round(remaining / rate) if rate else None,
    }


def _total(parts: list[PartInfo], since: list[int]) -> StageTotal:
    return StageTotal(len(parts), sum(part.size_bytes for part in parts), min(since, default=None))
