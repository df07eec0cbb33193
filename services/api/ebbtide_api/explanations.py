"""The routes that say what keeps bytes hot."""

from contextlib import suppress
from typing import Annotated, Any

from fastapi import APIRouter, Query, Response

from ebbtide.domain.executions import ExecutionInfo
from ebbtide.domain.parts import PartInfo, parse_part_name
from ebbtide.domain.reasons import RELEASED_BY, KeptReason, Rules, why_hot, why_kept
from ebbtide.domain.times import HOUR, format_time
from ebbtide.history.reader import HistoryReader, Known, NotFound
from ebbtide.runtime.context import Context
from ebbtide.views.database import Views
from ebbtide.views.executions import find_executions
from ebbtide.views.parts import holders_of
from ebbtide.views.survey import take_survey
from ebbtide.web.app import json_response
from ebbtide_api.params import IdInQuery, addressed
from ebbtide_api.retention import explain_retention
from ebbtide_api.workers import Workers

Json = dict[str, Any]
MAX_PARTS = 10_000
_HOLDERS_SHOWN = 10
_ALSO = {
    KeptReason.UNSEALED: "the next seal, after which the archiver knows of it",
    KeptReason.ARCHIVED: "the pruning or compaction of its parts",
    KeptReason.NOT_HOT: None,
}


class ExplanationRoutes:
    """The routes that say why data is still hot."""

    def __init__(self, context: Context, views: Views, reader: HistoryReader) -> None:
        self._context = context
        self._views = views
        self._reader = reader

    def add_to(self, router: APIRouter) -> None:
        router.get("/api/parts", response_model=Json)(self.parts)
        router.get("/api/why/{target:path}", response_model=Json)(self.why)

    async def parts(self, limit: Annotated[int, Query(ge=1)] = MAX_PARTS, cursor: str = "") -> Response:
        """The parts that are live or still on the hot volume, each with why it is kept."""
        workers = await Workers.ask(self._context)
        found = sorted(
            (part for part in await self._parts() if part.name > cursor), key=lambda part: part.name
        )
        page = found[: min(limit, MAX_PARTS)]
        listed = [
            _describe(part, workers.rules) for part in sorted(page, key=lambda p: (p.shard, p.min_sequence))
        ]
        return json_response({"parts": listed, "next": page[-1].name if len(page) < len(found) else None})

    async def why(self, target: str, instead: IdInQuery = None) -> Response:
        """What keeps an execution or a part hot and what would release it; and when an execution expires."""
        target = addressed(target, instead)
        workers, parts = await Workers.ask(self._context), {part.name: part for part in await self._parts()}
        name = target.rpartition("/")[2]
        if parse_part_name(name) is None:
            return await self._of_execution(target, parts, workers)
        if name not in parts:
            with suppress(NotFound):
                return await self._of_execution(target, parts, workers)
            raise NotFound(f"there is no part {name}: it has gone, or was never announced")
        ids = await self._views.run(holders_of, name, _HOLDERS_SHOWN)
        holders = await self._views.run(find_executions, ids)
        held_by = [{"execution_id": key, "reason": why_hot(holders[key], workers.rules)} for key in ids]
        return json_response(_describe(parts[name], workers.rules) | {"held_by": held_by})

    async def _of_execution(
        self, execution_id: str, parts: dict[str, PartInfo], workers: Workers
    ) -> Response:
        known, policy = await self._reader.describe(execution_id), self._context.policy.last_good()
        retention = await self._views.run(
            explain_retention, execution_id, known, policy, workers.report("expirer"), workers.now
        )
        return json_response(_explain(execution_id, known, parts, workers) | {"retention": retention})

    async def _parts(self) -> list[PartInfo]:
        survey = await self._views.run(take_survey, self._context.bus.identity, blocker=False)
        return [part for part in survey.parts if part.local or part.live]


def _describe(part: PartInfo, rules: Rules) -> Json:
    reason = why_kept(part, rules)
    return {
        "name": part.name,
        "shard": part.shard,
        "bytes": part.size_bytes,
        "records": part.record_count,
        "executions": part.execution_count,
        "min_sequence": part.min_sequence,
        "max_sequence": part.max_sequence,
        "created_at": format_time(part.created_at),
        "state": part.state,
        "local": part.local,
        "evicted_to": part.evicted_to,
        "replicas": sorted(part.copies),
        "reason": reason,
        "detail": part.refusal_detail,
        "released_by": RELEASED_BY[reason],
    }


def _explain(execution_id: str, known: Known, parts: dict[str, PartInfo], workers: Workers) -> Json:
    info = known.info
    reason = why_hot(info, workers.rules) if info else KeptReason.UNSEALED
    failing = (KeptReason.NOT_DURABLE, KeptReason.UNINDEXED, KeptReason.COLD_STORAGE)
    if known.unsealed_records and reason not in failing:
        reason = KeptReason.UNSEALED if known.summary.ending else KeptReason.RUNNING
    extents = info.extents if info else []
    return {
        "execution_id": execution_id,
        "status": known.summary.status,
        "reason": reason,
        "detail": _detail(reason, known, info, workers),
        "released_by": (RELEASED_BY | _ALSO)[reason],
        "unsealed_records": known.unsealed_records,
        "hot_records": sum(extent.record_count for extent in extents),
        "parts": [_describe(parts[e.part.name], workers.rules) for e in extents if e.part.name in parts],
    }


def _detail(reason: KeptReason, known: Known, info: ExecutionInfo | None, workers: Workers) -> str:
    if reason == KeptReason.RUNNING:
        return f"No event has an outcome. The last came at {format_time(known.summary.last_received_at)}."
    if info is None or reason == KeptReason.UNSEALED:
        return f"{known.unsealed_records:,} of its events are only in the tail."
    if info.failure:
        return f"Attempt {info.failures} to archive it failed at {info.failure.stage}: {info.failure.error}"
    if info.damage:
        return f"Its archive copy failed the gate: {info.damage}"
    if reason == KeptReason.WITHIN_WINDOW and info.waits_since is not None:
        due_at = info.waits_since + int(workers.retention_hours * HOUR)
        return f"It is due for the archive at {format_time(due_at)}."
    return {
        KeptReason.AWAITING_BACKLOG: "It is due for the archive.",
        KeptReason.ARCHIVE_DISABLED: f"It is due for the archive, but {workers.archive_off}.",
        KeptReason.ARCHIVED: "It is archived. Its records stay only as long as the parts that hold them.",
    }.get(reason, "None of its records is in the hot tier.")
