"""Appending lines to a shard's tail, so that concurrent callers share a message and its fsync."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass, field
from itertools import accumulate

from ebbtide.domain.records import LINES_PER_MESSAGE
from ebbtide.domain.tail import LINES_HEADER, cut_messages
from ebbtide.telemetry import followers, tracing

_IN_FLIGHT = 2


@dataclass(slots=True)
class _Piece:
    """One caller's lines, waiting to be appended."""

    lines: list[bytes]
    size: int
    done: asyncio.Future[None]
    traceparent: str | None = field(default_factory=tracing.current)


def _traces(pieces: list[_Piece]) -> dict[str, str]:
    """Each caller's trace goes on with its first line."""
    if not tracing.is_on():
        return {}
    starts = accumulate((len(piece.lines) for piece in pieces), initial=0)
    return followers.as_header(
        followers.Follower(piece.traceparent, start)
        for piece, start in zip(pieces, starts, strict=False)
        if piece.traceparent and followers.is_sampled(piece.traceparent)
    )


class Appender:
    """Appends lines to one shard's tail."""

    def __init__(self, send: Callable[[bytes, dict[str, str]], Awaitable[object]], target_bytes: int) -> None:
        self._send = send
        self._target_bytes = target_bytes
        self._queue: deque[_Piece] = deque()
        self._senders: set[asyncio.Task[None]] = set()
        self._sending = 0

    async def append(self, lines: Iterable[bytes]) -> None:
        """Return once all are durable. They go in order, stop at the first failure, and are never retried."""
        for batch in cut_messages(lines, self._target_bytes):
            piece = _Piece(
                batch, sum(map(len, batch)) + len(batch), asyncio.get_running_loop().create_future()
            )
            self._queue.append(piece)
            if self._sending < _IN_FLIGHT:
                self._sending += 1
                sender = asyncio.create_task(self._drain())
                self._senders.add(sender)
                sender.add_done_callback(self._senders.discard)
            await piece.done

    async def _drain(self) -> None:
        try:
            while self._queue:
                pieces = self._take()
                failure: Exception | None = None
                try:
                    others = (piece.traceparent for piece in pieces[1:])
                    with tracing.span("publish", parent=pieces[0].traceparent, links=others):
                        lines = [line for piece in pieces for line in piece.lines]
                        await self._send(b"\n".join(lines), {LINES_HEADER: str(len(lines))} | _traces(pieces))
                except Exception as error:
                    failure = error
                for piece in pieces:
                    if piece.done.cancelled():
                        continue
                    if failure:
                        piece.done.set_exception(failure)
                    else:
                        piece.done.set_result(None)
        finally:
            self._sending -= 1

    def _take(self) -> list[_Piece]:
        pieces = [self._queue.popleft()]
        lines, size = len(pieces[0].lines), pieces[0].size
        while self._queue:
            lines, size = lines + len(self._queue[0].lines), size + self._queue[0].size
            if lines > LINES_PER_MESSAGE or size > self._target_bytes:
                break
            pieces.append(self._queue.popleft())
        return pieces
