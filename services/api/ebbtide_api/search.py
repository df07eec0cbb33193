"""The routes that choose executions by filters: the listing, its count and download, and statistics."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from dataclasses import dataclass, field
from functools import partial
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Depends, Query, Request, Response
from fastapi.responses import StreamingResponse
from sqlalchemy import Connection

from ebbtide.bus.stream import BusError
from ebbtide.bus.unsealed import UnsealedCounter
from ebbtide.domain.filters import (
    FILTERS,
    FREE_TEXT,
    GROUPING,
    ORDERS,
    PERIOD,
    VERSIONS,
    Parameter,
    Search,
    read_search,
)
from ebbtide.domain.free_text import meanings
from ebbtide.domain.stats import summarise
from ebbtide.domain.traits import Traits
from ebbtide.history.reader import HistoryReader
from ebbtide.runtime.context import Context
from ebbtide.views.database import Views
from ebbtide.views.executions import count_children, find_executions
from ebbtide.views.governance import read_holds
from ebbtide.views.holds import holds_on
from ebbtide.views.listing import Place, list_places_of_any
from ebbtide.views.log import read_progress, read_shard
from ebbtide.views.samples import samples
from ebbtide.web.app import json_response
from ebbtide_api import models
from ebbtide_api.cursors import cursor_after, place_of
from ebbtide_api.downloads import FORMATS
from ebbtide_api.room import PAGE_BYTES, SMALL_BYTES, room_of
from ebbtide_api.summaries import describe_execution

MAX_SUMMARIES = 1000
MAX_COUNTED = 10_000
_SUMMARIES_AT_ONCE = 50
_PATIENCE_WITH_NATS_SECONDS = 1.0
_OF_LISTING = (*FILTERS, VERSIONS, FREE_TEXT, *ORDERS)
_OF_STATS = (*FILTERS, VERSIONS, GROUPING, PERIOD)


@dataclass(slots=True)
class _Page:
    """Some summaries, the size of their refs and labels, and the last one's place if more follow."""

    summaries: list[dict[str, Any]] = field(default_factory=list)
    size: int = 0
    goes_on_after: Place | None = None


class SearchRoutes:
    """The routes that list and count executions."""

    def __init__(self, context: Context, views: Views, reader: HistoryReader) -> None:
        self._identity = context.bus.identity
        self._views = views
        self._reader = reader
        self._counters = [UnsealedCounter(tail) for tail in context.bus.tails]

    def add_to(self, router: APIRouter, before: Callable[[], Awaitable[None]]) -> None:
        get = partial(router.get, dependencies=[Depends(before)])
        listing, stats = _documented(_OF_LISTING), _documented(_OF_STATS)
        get("/api/executions", response_model=models.ExecutionPage, openapi_extra=listing)(
            self.list_executions
        )
        get("/api/count", response_model=models.Count, openapi_extra=listing)(self.count)
        types: dict[str, Any] = {each.media_type: {} for each in FORMATS.values()}
        files: dict[int | str, Any] = {200: {"content": types}}
        get("/api/download", response_class=Response, responses=files, openapi_extra=listing)(self.download)
        get("/api/stats", response_model=models.Stats, openapi_extra=stats)(self.stats)

    async def list_executions(
        self, request: Request, limit: Annotated[int, Query(ge=1)] = MAX_SUMMARIES, cursor: str | None = None
    ) -> Response:
        """Sealed executions, hot and archived alike. By default the latest start comes first."""
        search = read_search(request.query_params.multi_items(), _OF_LISTING, others=("limit", "cursor"))
        after = place_of(cursor, search.order) if cursor else None
        remarks, room = await self._remarks(search), room_of(request)
        read = partial(self._page, search=search, after=after, limit=min(limit, MAX_SUMMARIES))
        await room.fit()
        page = await self._views.run(read, most_bytes=SMALL_BYTES)
        if (size := page.size) > SMALL_BYTES:
            del page  # Many may be waiting for the room.
            await room.fit(size)
            page = await self._views.run(read, most_bytes=PAGE_BYTES)
        following = page.goes_on_after and cursor_after(page.goes_on_after, search.order)
        return json_response({"executions": page.summaries, "next": following} | remarks)

    async def count(self, request: Request) -> Response:
        """How many executions the listing has, counted up to 10,000."""
        search = read_search(request.query_params.multi_items(), _OF_LISTING)
        await self._reader.refuse_known_rewind()
        await room_of(request).fit()
        found = len(await self._views.run(self._places, search, None, MAX_COUNTED + 1))
        return json_response({"count": min(found, MAX_COUNTED), "more": found > MAX_COUNTED})

    async def download(
        self, request: Request, form: Annotated[Literal["csv", "jsonl"], Query(alias="format")] = "csv"
    ) -> Response:
        """The whole listing as one file. A failure midway aborts the connection."""
        search = read_search(request.query_params.multi_items(), _OF_LISTING, others=("format",))
        await self._reader.refuse_known_rewind()
        await room_of(request).fit(PAGE_BYTES)
        read, file = (
            partial(self._page, search=search, limit=MAX_SUMMARIES, most_bytes=PAGE_BYTES),
            FORMATS[form],
        )

        async def pages(page: _Page) -> AsyncIterator[bytes]:
            yield file.heading + await asyncio.to_thread(file.encode, page.summaries)
            while page.goes_on_after:
                page = await self._views.run(read, after=page.goes_on_after)
                yield await asyncio.to_thread(file.encode, page.summaries)

        headers = {"Content-Disposition": f'attachment; filename="executions.{form}"'}
        first = await self._views.run(read, after=None)
        return StreamingResponse(pages(first), headers=headers, media_type=file.media_type)

    async def stats(self, request: Request) -> Response:
        """Counts, failure rates and durations of sealed executions, by workflow and by day of the start."""
        search = read_search(request.query_params.multi_items(), _OF_STATS)
        await room_of(request).fit(PAGE_BYTES)
        remarks = await self._remarks(search)
        return json_response(await self._views.run(self._stats, search) | remarks)

    def _places(self, connection: Connection, search: Search, after: Place | None, limit: int) -> list[Place]:
        read_progress(connection, self._identity)
        choices = meanings(search.filters, search.text)
        return list_places_of_any(connection, choices, search.order, after, limit)

    def _page(
        self, connection: Connection, search: Search, after: Place | None, limit: int, most_bytes: int
    ) -> _Page:
        """A few at a time, since with its refs one summary can take 2 MiB."""
        places = self._places(connection, search, after, limit + 1)
        page, holds = _Page(), read_holds(connection)
        for number, place in enumerate(places):
            if number == limit or page.size > most_bytes:
                page.goes_on_after = places[number - 1]
                break
            if number % _SUMMARIES_AT_ONCE == 0:
                ids = [each[-1] for each in places[number : min(number + _SUMMARIES_AT_ONCE, limit)]]
                infos, children = find_executions(connection, ids), count_children(connection, ids)
                traits = {key: Traits.of(info.summary) for key, info in infos.items() if info.summary}
                held = holds_on(connection, holds, traits)
            key = place[-1]
            if summary := infos[key].summary:
                page.summaries += [
                    describe_execution(key, summary, infos[key], held[key], children=children[key])
                ]
                page.size += sum(map(len, (*summary.refs, *summary.labels, *summary.labels.values())))
        return page

    def _stats(self, connection: Connection, search: Search) -> dict[str, Any]:
        read_progress(connection, self._identity)
        return summarise(samples(connection, search.filters), search.groupings, search.period)

    async def _remarks(self, search: Search) -> dict[str, Any]:
        """Before the views are searched: what is sealed meanwhile is then counted, found, or both."""
        await self._reader.refuse_known_rewind()
        unsealed = await self._count_unsealed()
        return {"warnings": search.warnings, "unsealed_events": unsealed, "notice": _notice(unsealed)}

    async def _count_unsealed(self) -> int | None:
        sealed = await self._views.look_up(self._sealed_through)
        try:
            async with asyncio.timeout(_PATIENCE_WITH_NATS_SECONDS):
                tails = await asyncio.gather(*map(UnsealedCounter.count, self._counters, sealed))
        except (BusError, TimeoutError):
            return None
        return sum(each.records for each in tails)

    def _sealed_through(self, connection: Connection) -> list[int]:
        read_progress(connection, self._identity)
        return [read_shard(connection, shard).sealed_through for shard in range(len(self._counters))]


def _notice(unsealed: int | None) -> str | None:
    if unsealed is None:
        return "NATS did not say in time whether there are unsealed events; a search does not see those"
    if unsealed:
        events = f"{unsealed:,} unsealed event{'s' * (unsealed > 1)}"
        return f"the log has {events}, which a search does not see yet; `ebbtide seal` seals them now"
    return None


def _documented(parameters: Iterable[Parameter]) -> dict[str, Any]:
    """For the OpenAPI document. `read_search` reads them, and not FastAPI."""
    one = {"type": ["string", "null"]}
    several = {"type": ["array", "string", "null"], "items": {"type": "string"}}
    return {
        "parameters": [
            {"name": p.name, "in": "query", "description": p.help, "schema": several if p.repeats else one}
            for p in parameters
        ]
    }
