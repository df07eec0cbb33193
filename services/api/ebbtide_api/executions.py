"""The routes that read executions wherever they lie."""

from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable
from contextlib import aclosing
from functools import partial
from typing import Annotated

import msgspec
from fastapi import APIRouter, Depends, Query, Request, Response
from fastapi.responses import StreamingResponse
from prometheus_client import Counter
from sqlalchemy import Connection

from ebbtide.archive.interface import weight_of
from ebbtide.domain.policy import Hold
from ebbtide.domain.records import END_OF_LOG, Record, join_records
from ebbtide.domain.traits import Traits
from ebbtide.history.reader import HistoryReader, Reading
from ebbtide.runtime.context import Context
from ebbtide.views.database import Views
from ebbtide.views.executions import count_children, find_executions
from ebbtide.views.governance import read_holds
from ebbtide.views.holds import holds_on
from ebbtide.web.app import json_response
from ebbtide_api import models
from ebbtide_api.params import IdInQuery, addressed
from ebbtide_api.room import PAGE_BYTES, Room, room_of
from ebbtide_api.summaries import describe_execution

NDJSON = "application/x-ndjson"
MAX_RECORDS = 10_000


class ExecutionRoutes:
    """The routes that read one execution."""

    def __init__(self, context: Context, views: Views, reader: HistoryReader, reads: Counter) -> None:
        self._context = context
        self._views = views
        self._reader = reader
        self._reads = reads

    def add_to(self, router: APIRouter, before: Callable[[], Awaitable[None]]) -> None:
        """`before` may refuse each request. A router of their own would hide these paths from the guard."""
        get = partial(router.get, dependencies=[Depends(before)])
        get("/api/executions/{execution_id:path}/events", response_model=models.HistoryPage)(self.history)
        get("/api/executions/{execution_id:path}", response_model=models.ExecutionSummary)(self.summary)

    async def history(
        self,
        request: Request,
        execution_id: str,
        after: Annotated[int, Query(ge=0, le=END_OF_LOG)] = 0,
        limit: Annotated[int, Query(ge=1)] = 1000,
        accept_incomplete: bool = False,
        instead: IdInQuery = None,
    ) -> Response:
        """A page of at most 10,000 records; with `Accept: application/x-ndjson`, the whole history."""
        reading = Reading(addressed(execution_id, instead), after, accept_incomplete)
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

    async def summary(self, execution_id: str, instead: IdInQuery = None) -> Response:
        execution_id = addressed(execution_id, instead)
        known = await self._reader.describe(execution_id)
        holds, children = await self._views.look_up(
            _holds_and_children, execution_id, Traits.of(known.summary)
        )
        return json_response(
            describe_execution(
                execution_id,
                known.summary,
                known.info,
                holds,
                children=children,
                unsealed_records=known.unsealed_records,
            )
        )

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


def _holds_and_children(connection: Connection, execution_id: str, traits: Traits) -> tuple[list[Hold], int]:
    holds = holds_on(connection, read_holds(connection), {execution_id: traits})
    return holds[execution_id], count_children(connection, [execution_id])[execution_id]
