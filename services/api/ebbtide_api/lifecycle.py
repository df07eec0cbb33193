"""Lifecycle facts as server-sent events."""

import asyncio
import logging
from collections.abc import AsyncIterator
from typing import Annotated

from fastapi import APIRouter, Header, Query, Request, Response
from fastapi.responses import StreamingResponse

from ebbtide.bus.redactions import Facts
from ebbtide.bus.stream import BusError, Message, StreamState
from ebbtide.domain.times import format_time
from ebbtide.runtime.context import Context
from ebbtide.runtime.passes import wait_for
from ebbtide.web.app import EVENT_STREAM, Refused

log = logging.getLogger(__name__)

MAX_CLIENTS = 64
KEEP_ALIVE_SECONDS = 15.0
_POLL_SECONDS = 0.25


class LifecycleRoutes:
    """The routes that serve lifecycle facts.

    Each client pulls a batch at its own pace, so nothing queues up for a slow one.
    """

    def __init__(self, context: Context) -> None:
        self._stream = context.bus.lifecycle.stream
        self._facts = Facts(self._stream, context.bus.names)
        self._prefix = f"{context.bus.names.log}.lifecycle."
        self._stopping = context.stopping
        self._clients = 0

    def add_to(self, router: APIRouter) -> None:
        router.get(
            "/api/lifecycle", response_class=Response, responses={200: {"content": {EVENT_STREAM: {}}}}
        )(self.facts)

    async def facts(
        self,
        request: Request,
        after: Annotated[int | None, Query(ge=0)] = None,
        last_event_id: Annotated[int | None, Header(ge=0)] = None,
        times: Annotated[
            bool, Query(description="Give each fact a field `time`, and tell of a gap even after 0.")
        ] = False,
    ) -> Response:
        """Facts from now on, or after a sequence. An event's id is its sequence, and its type the fact's."""
        state = await self._stream.state()
        # A client that reconnects repeats its first URL, so the header is the newer of the two.
        position = next(each for each in (last_event_id, after, state.last) if each is not None)
        if position > state.last:
            detail = f"the last fact is {state.last}; if the log was restored, start again with after=0"
            raise Refused(409, "unknown_position", detail)
        if self._clients >= MAX_CLIENTS:
            raise Refused(503, "too_many_clients", f"this api already streams to {MAX_CLIENTS} clients")
        headers = {"Cache-Control": "no-store", "X-Accel-Buffering": "no"}
        return StreamingResponse(self._events(request, position, state, times), 200, headers, EVENT_STREAM)

    async def _events(
        self, request: Request, position: int, state: StreamState, times: bool
    ) -> AsyncIterator[bytes]:
        if self._clients >= MAX_CLIENTS:
            return
        self._clients += 1
        now, created = asyncio.get_running_loop().time, state.created
        try:
            # With an id from the start, a client that is cut off before its first fact misses none.
            yield b"id: %d\n\n" % position
            sent_at = now()
            while state.created == created and not await request.is_disconnected():
                if (
                    (position or times)
                    and position < state.first - 1
                    and not await self._facts.copy_of(position + 1)
                ):
                    yield b'event: gap\ndata: {"after":%d,"first":%d}\n\n' % (position, state.first)
                async for message in self._facts.read(position + 1, state.last):
                    if self._stopping.is_set():
                        return
                    if message.subject.startswith(self._prefix):
                        yield self._event(message, times)
                        sent_at = now()
                position = max(position, state.last)
                if now() - sent_at >= KEEP_ALIVE_SECONDS:
                    yield b": keep-alive\n\n"
                    sent_at = now()
                await wait_for(self._stopping, _POLL_SECONDS)
                if self._stopping.is_set():
                    return
                state = await self._stream.state()
        except BusError as error:
            log.info("a stream of facts ends, for its client to resume: %s", error)
        finally:
            self._clients -= 1

    def _event(self, message: Message, timed: bool) -> bytes:
        name = message.subject.removeprefix(self._prefix).partition(".")[0]
        data = b"".join(b"data: %s\n" % line for line in message.data.splitlines())
        time = f"time: {format_time(message.time)}\n".encode() if timed else b""
        return b"id: %d\nevent: %s\n%s%s\n" % (message.sequence, name.encode(), time, data)
