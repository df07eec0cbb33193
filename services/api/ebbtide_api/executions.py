"""The routes that read executions wherever they lie."""

from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable
from contextlib import aclosing
from dataclasses import replace
from functools import partial
from typing import Annotated, Any, Literal

import msgspec
from fastapi import APIRouter, Depends, Query, Request, Response
from fastapi.responses import StreamingResponse
from prometheus_client import Counter
from sqlalchemy import Connection

from ebbtide.archive.interface import weight_of
from ebbtide.domain.errors import UsageError
from ebbtide.domain.executions import ExecutionInfo
from ebbtide.domain.policy import Holds
from ebbtide.domain.records import END_OF_LOG, Record, join_records
from ebbtide.domain.summary import Summary
from ebbtide.domain.times import format_time
from ebbtide.history.reader import HistoryReader, Reading
from ebbtide.runtime.context import Context
from ebbtide.views.database import Views
from ebbtide.views.executions import find_executions
from ebbtide.views.governance import read_holds
from ebbtide.views.listing import Listing, list_executions
from ebbtide.views.log import read_progress
from ebbtide.web.app import json_response
from ebbtide_api import models
from ebbtide_api.governance import describe_hold
from ebbtide_api.params import check_text, decode_cursor, encode_cursor, execution_id_of, instant_of
from ebbtide_api.room import PAGE_BYTES, Room, room_of

NDJSON = "application/x-ndjson"
MAX_RECORDS = 10_000
MAX_SUMMARIES = 1000
_SUMMARIES_AT_ONCE = 50

Status = Literal["", "running", "completed", "failed", "cancelled", "abandoned"]
Instant = Annotated[int, msgspec.Meta(ge=-(2**62), le=2**62)]


class ExecutionRoutes:
    """The routes that read and list executions."""

    def __init__(self, context: Context, views: Views, reader: HistoryReader, reads: Counter) -> None:
        self._context = context
        self._views = views
        self._reader = reader
        self._reads = reads

    def add_to(self, router: APIRouter, before: Callable[[], Awaitable[None]]) -> None:
        """`before` may refuse each request. A router of their own would hide these paths from the guard."""
        get = partial(router.get, dependencies=[Depends(before)])
        get("/api/executions", response_model=models.ExecutionPage)(self.list_executions)
        get("/api/executions/{execution_id:path}/events", response_model=models.HistoryPage)(self.history)
        get("/api/executions/{execution_id:path}", response_model=models.ExecutionSummary)(self.summary)

    async def history(
        self,
        request: Request,
        execution_id: str,
        after: Annotated[int, Query(ge=0, le=END_OF_LOG)] = 0,
        limit: Annotated[int, Query(ge=1)] = 1000,
        accept_incomplete: bool = False,
    ) -> Response:
        """A page of at most 10,000 records; with `Accept: application/x-ndjson`, the whole history."""
        reading = Reading(execution_id_of(execution_id), after, accept_incomplete)
        room = room_of(request)
        await room.fit(*await self._views.look_up(_size, reading.execution_id) if room.crowded else ())
        batches = self._reader.read(reading)
        if NDJSON in request.headers.get("accept", ""):
            # Whatever can be known before the first record still gets its own status.
            first: list[Record] = await anext(batches, [])
            await room.fit(sum(len(record.line) for record in first), len(first))
            self._reads.labels(reading.source).inc()
            headers = {"Ebbtide-Source": reading.source} | (
                {"Ebbtide-Incomplete": "true"} if reading.incomplete else {}
            )
            return StreamingResponse(self._lines(first, batches), headers=headers, media_type=NDJSON)
        page, more = await _take_page(batches, min(limit, MAX_RECORDS), room)
        self._reads.labels(reading.source).inc()
        self._context.metrics.records_read.inc(len(page))
        answer = {
            "execution_id": reading.execution_id,
            "source": reading.source,
            "records": [msgspec.Raw(record.line) for record in page],
            "next": page[-1].sequence if more else None,
        }
        return json_response(answer | ({"incomplete": True} if reading.incomplete else {}))

    async def summary(self, execution_id: str) -> Response:
        execution_id = execution_id_of(execution_id)
        known = await self._reader.describe(execution_id)
        return json_response(
            _summary(execution_id, known.summary, known.info, await self._views.look_up(read_holds))
        )

    async def list_executions(
        self,
        request: Request,
        workflow: str | None = None,
        status: Status = "",
        label: Annotated[list[str] | None, Query(description="`key:value`; several must all match")] = None,
        parent_id: str | None = None,
        source: Literal["", "hot", "archive"] = "",
        started_from: Annotated[
            str | None, Query(alias="from", description="A date or a time, included")
        ] = None,
        started_to: Annotated[str | None, Query(alias="to", description="A date or a time, included")] = None,
        limit: Annotated[int, Query(ge=1)] = MAX_SUMMARIES,
        cursor: str | None = None,
    ) -> Response:
        """Sealed executions, hot and archived alike, by `started_at`, newest first."""
        labels = [pair for pair in label or [] if check_text("label", pair)]
        if len(labels) > 16 or not all(":" in pair for pair in labels):
            raise UsageError("`label` must be written key:value, at most 16 times")
        before = decode_cursor(cursor, tuple[Instant, str]) if cursor else None
        check_text("cursor", before and before[1])
        limit = min(limit, MAX_SUMMARIES)
        listing = Listing(
            workflow=check_text("workflow", workflow),
            status=status or None,
            labels=labels,
            parent_id=check_text("parent_id", parent_id),
            source=source or None,
            started_from=instant_of("from", started_from, end_of_day=False),
            started_to=instant_of("to", started_to, end_of_day=True),
            before=before,
            limit=limit,
        )
        await self._reader.refuse_known_rewind()
        found, more = await self._page_of_summaries(listing, room_of(request))
        holds = await self._views.look_up(read_holds)
        last, summary = found[-1] if more else (None, None)
        return json_response(
            {
                "executions": [_summary(info.execution_id, summary, info, holds) for info, summary in found],
                "next": encode_cursor((summary.started_at, last.execution_id)) if last and summary else None,
            }
        )

    async def _page_of_summaries(
        self, listing: Listing, room: Room
    ) -> tuple[list[tuple[ExecutionInfo, Summary]], bool]:
        """A few at a time, since with its refs one summary can take 2 MiB."""
        page: list[tuple[ExecutionInfo, Summary]] = []
        size, before = 0, listing.before
        while True:
            await room.fit(size)
            wanted = min(_SUMMARIES_AT_ONCE, listing.limit + 1 - len(page))
            infos = await self._views.run(self._list, replace(listing, before=before, limit=wanted))
            found = [(info, info.summary) for info in infos if info.summary]
            for info, summary in found:
                if len(page) == listing.limit or size > PAGE_BYTES:
                    return page, True
                page.append((info, summary))
                size += sum(map(len, (*summary.refs, *summary.labels, *summary.labels.values())))
                before = (summary.started_at, info.execution_id)
            if len(infos) < wanted or not found:
                await room.fit(size)
                return page, False

    def _list(self, connection: Connection, listing: Listing) -> list[ExecutionInfo]:
        read_progress(connection, self._context.bus.identity)
        return list_executions(connection, listing)

    async def _lines(
        self, records: list[Record], rest: AsyncGenerator[list[Record], None]
    ) -> AsyncIterator[bytes]:
        """An error here aborts the connection, so that no client can take a part for the whole."""
        async with aclosing(rest):
            while records:
                self._context.metrics.records_read.inc(len(records))
                yield join_records(records)
                records = await anext(rest, [])


def _size(connection: Connection, execution_id: str) -> tuple[int, int]:
    """The bytes and records that the views know of. What the tail adds shows as it is read."""
    info = find_executions(connection, [execution_id]).get(execution_id)
    if info is None:
        return 0, 0
    size, records = weight_of(info.segments)
    return (
        size + sum(extent.raw_bytes for extent in info.extents),
        records + (info.packed_records or 0) + sum(extent.record_count for extent in info.extents),
    )


async def _take_page(
    batches: AsyncGenerator[list[Record], None], limit: int, room: Room
) -> tuple[list[Record], bool]:
    page: list[Record] = []
    size = 0
    async with aclosing(batches):
        async for records in batches:
            with_all = size + sum([len(record.line) for record in records])
            await room.fit(with_all)
            if len(page) + len(records) <= limit and with_all <= PAGE_BYTES:
                page += records
                size = with_all
                continue
            for record in records:
                if len(page) == limit or size > PAGE_BYTES:
                    return page, True
                page.append(record)
                size += len(record.line)
    return page, False


def _summary(execution_id: str, summary: Summary, info: ExecutionInfo | None, holds: Holds) -> dict[str, Any]:
    return {
        "execution_id": execution_id,
        "status": summary.status,
        "workflow": summary.workflow,
        "kind": summary.kind_or_default,
        "labels": summary.labels,
        "parent_id": summary.parent_id,
        "refs": summary.refs,
        "started_at": format_time(summary.started_at),
        "completed_at": None if summary.completed_at is None else format_time(summary.completed_at),
        "source": info.source if info else "hot",
        "archived_at": format_time(info.archived_at) if info and info.archived_at else None,
        "incomplete": bool(info and info.incomplete),
        "holds": [describe_hold(hold) for hold in holds.on(execution_id, summary.workflow)],
    }
