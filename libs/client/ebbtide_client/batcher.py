"""Concurrent appends share a request, and each caller still gets a verdict of its own."""

import asyncio
import copy
import time
from collections import deque
from collections.abc import Awaitable, Callable, Iterator

import msgspec

from ebbtide_client.errors import Unavailable
from ebbtide_client.lines import Line
from ebbtide_client.patience import wait_seconds
from ebbtide_client.rules.events import InvalidEvent
from ebbtide_client.rules.messages import LINES_PER_MESSAGE
from ebbtide_client.traces import trace_headers

# Two, so that one request is put together while the other waits for its fsync.
_IN_FLIGHT = 2
_REQUEST_BYTES = 1000 * 1000


class _Piece(msgspec.Struct):
    """One caller's lines, waiting to be sent."""

    lines: list[Line]
    size: int
    deadline: float
    done: asyncio.Future[None]
    trace: dict[str, str]


class Batcher:
    """Gathers concurrent appends into requests."""

    def __init__(
        self, send: Callable[[list[Line], dict[str, str]], Awaitable[None]], retry_seconds: float
    ) -> None:
        self._send = send
        self._retry_seconds = retry_seconds
        self._queue: deque[_Piece] = deque()
        self._senders: set[asyncio.Task[None]] = set()
        self._sending = 0
        self._callers = 0
        self._idle = asyncio.Event()

    async def append(self, lines: list[Line]) -> None:
        """A caller's next piece is queued only once its last is durable, so no retry can reorder them."""
        loop, trace = asyncio.get_running_loop(), trace_headers()
        self._callers += 1
        try:
            for some, size in [(lines, len(lines[0].text) + 1)] if len(lines) == 1 else _cut(lines):
                piece = _Piece(
                    some, size, time.monotonic() + self._retry_seconds, loop.create_future(), trace
                )
                self._queue.append(piece)
                if self._sending < _IN_FLIGHT:
                    self._sending += 1
                    sender = loop.create_task(self._drain())
                    self._senders.add(sender)
                    sender.add_done_callback(self._senders.discard)
                await piece.done
        finally:
            self._callers -= 1
            if not self._callers:
                self._idle.set()

    async def close(self) -> None:
        """Wait for the appends that someone still waits for."""
        while self._callers:
            self._idle.clear()
            await self._idle.wait()
        for sender in self._senders:
            sender.cancel()
        await asyncio.gather(*self._senders, return_exceptions=True)

    async def _drain(self) -> None:
        failures = 0
        try:
            while pieces := self._take():
                try:
                    await self._deliver(pieces)
                    failures = 0
                except Unavailable as error:
                    self._queue.extendleft(reversed(pieces))
                    self._give_up_on_overdue(error)
                    if self._queue:
                        await asyncio.sleep(min(wait_seconds(failures, error), self._retry_seconds))
                    failures += 1
                except Exception as error:
                    _fail(pieces, error)
        finally:
            self._sending -= 1

    async def _deliver(self, pieces: list[_Piece]) -> None:
        # A request has one parent. The current span won't do: it is that of whoever started this task.
        trace = next((piece.trace for piece in pieces if piece.trace), {})
        try:
            await self._send([line for piece in pieces for line in piece.lines], trace)
        except InvalidEvent as error:
            # A server may have lower limits than ours. It stored nothing, so find whose event it was.
            if len(pieces) == 1:
                _fail(pieces, error)
            else:
                await self._deliver(pieces[: len(pieces) // 2])
                await self._deliver(pieces[len(pieces) // 2 :])
        else:
            for piece in pieces:
                if not piece.done.done():
                    piece.done.set_result(None)

    def _give_up_on_overdue(self, error: Unavailable) -> None:
        """Those that still queue count too, or each would add its wait to the next."""
        now = time.monotonic()
        _fail([piece for piece in self._queue if piece.deadline <= now], error)
        self._queue = deque(piece for piece in self._queue if not piece.done.done())

    def _take(self) -> list[_Piece]:
        pieces: list[_Piece] = []
        lines = size = 0
        while self._queue:
            piece = self._queue[0]
            if not piece.done.done():
                lines, size = lines + len(piece.lines), size + piece.size
                if pieces and (lines > LINES_PER_MESSAGE or size > _REQUEST_BYTES):
                    break
                pieces.append(piece)
            self._queue.popleft()
        return pieces


def _cut(lines: list[Line]) -> Iterator[tuple[list[Line], int]]:
    some: list[Line] = []
    size = 0
    for line in lines:
        if some and (len(some) == LINES_PER_MESSAGE or size + len(line.text) > _REQUEST_BYTES):
            yield some, size
            some, size = [], 0
        some.append(line)
        size += len(line.text) + 1
    if some:
        yield some, size


def _fail(pieces: list[_Piece], error: Exception) -> None:
    for piece in pieces:
        if not piece.done.done():
            # A shared exception would collect every caller's traceback.
            piece.done.set_exception(copy.copy(error) if isinstance(error, Unavailable) else error)
