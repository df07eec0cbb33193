"""Ingest validates events from HTTP and appends them to the tail."""

import asyncio
from collections.abc import Mapping
from functools import partial

from fastapi import Request, Response
from pydantic import BaseModel
from starlette.types import ASGIApp

from ebbtide.bus.appender import Appender
from ebbtide.bus.stream import BusError
from ebbtide.runtime.context import Context
from ebbtide.runtime.service import Service, Worker
from ebbtide.telemetry import tracing
from ebbtide.web.admission import Ticket
from ebbtide.web.app import Measured, Refused, json_response, new_app, reads_counter
from ebbtide.web.guard import Guard
from ebbtide_ingest.body import Lines, lines_by_shard
from ebbtide_ingest.lineage import LineageParser
from ebbtide_ingest.receiver import Receiver
from ebbtide_ingest.schema import EVENTS_BODY, LINEAGE_BODY

_MESSAGE_BYTES = 1024 * 1024
_INLINE_BYTES = 2 * 1024 * 1024


class Accepted(BaseModel):
    """The answer to an append."""

    accepted: int


class Ingest(Worker):
    """The ingest service."""

    def __init__(self, context: Context, tail_max_bytes: int) -> None:
        bus = context.bus
        self._metrics = context.metrics
        # By this, a producer that keeps a checkpoint can tell that the log was replaced or restored.
        self._headers = {"Ebbtide-Log": f"{bus.identity.log_id}/{bus.identity.incarnation}"}
        self._max_line_bytes = min(bus.limits.message_bytes, tail_max_bytes)
        self._receiver = Receiver()
        target = min(_MESSAGE_BYTES, bus.limits.message_bytes, tail_max_bytes // 8)
        self._appenders = [
            Appender(partial(tail.append, bus.names.events(shard)), target)
            for shard, tail in enumerate(bus.tails)
        ]
        reads_counter(context.metrics)
        app = new_app("Ebbtide ingest")
        app.post("/api/events", response_model=Accepted, openapi_extra=EVENTS_BODY)(self.append_events)
        app.post("/api/v1/lineage", response_model=Accepted, openapi_extra=LINEAGE_BODY)(self.append_lineage)
        app.post("/api/v1/lineage/batch", response_model=Accepted, openapi_extra=LINEAGE_BODY)(
            self.append_lineage_batch
        )
        self._app = Measured(Guard(app, context.settings), context.metrics)

    def http_app(self) -> ASGIApp:
        return self._app

    async def append_events(self, request: Request) -> Response:
        """Append JSON lines, an array or one object. The answer comes once every event is durable."""
        return await self._accept(request, None)

    async def append_lineage(self, request: Request) -> Response:
        """Append OpenLineage run, job or dataset events. Sending one again adds nothing."""
        return await self._accept(request, LineageParser())

    async def append_lineage_batch(self, request: Request) -> Response:
        """Append an array of OpenLineage events: all of them, or none."""
        return await self._accept(request, LineageParser())

    async def _accept(self, request: Request, lineage: LineageParser | None) -> Response:
        with Ticket() as ticket:
            body = await self._receiver.read(request, ticket)
            parse = partial(lines_by_shard, body, len(self._appenders), self._max_line_bytes, lineage)
            lines = parse() if len(body) <= _INLINE_BYTES else await asyncio.to_thread(parse)
            del body, parse
            with tracing.span("append", parent=request.headers.get(tracing.HEADER)):
                stored = await self._append(lines)
            return json_response(
                {"accepted": lineage.own_events if lineage else stored}, headers=self._headers
            )

    async def _append(self, lines: Mapping[int, Lines | list[bytes]]) -> int:
        try:
            for shard, some in lines.items():
                await self._appenders[shard].append(some)
        except BusError as error:
            advice = "Some of the events may be stored; sending again is safe for those with an event_id."
            raise Refused(503, error.code, f"{error}. {advice}") from None
        count = sum(map(len, lines.values()))
        self._metrics.records_written.inc(count)
        return count


async def build(context: Context) -> Ingest:
    limit = (await context.bus.tails[0].state()).max_bytes
    return Ingest(context, limit if limit > 0 else context.settings.tail_max_bytes)


SERVICE = Service("ingest", port=8421, needs=(), build=build, has_api=True, carries_events=True)
