"""Bounding the memory that answers take, however many are asked for and however slowly they are read."""

import asyncio

from fastapi import Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ebbtide.web.admission import Lane, Ticket

PAGE_BYTES = 8 * 1024 * 1024
SMALL_BYTES = 1024 * 1024
SMALL_RECORDS = 2000
STALL_SECONDS = 10.0
_PIECE_BYTES = 256 * 1024
_KEY = "ebbtide.room"


class Room:
    """One request's place among the small reads, or among the few large ones."""

    def __init__(self, ticket: Ticket, small: Lane, large: Lane) -> None:
        self._ticket, self._small, self._large = ticket, small, large

    @property
    def crowded(self) -> bool:
        """Whether it pays to find out a read's size before it starts."""
        return self._small.taken + self._large.taken > 1

    async def fit(self, size_bytes: int = 0, records: int = 0) -> None:
        if size_bytes > SMALL_BYTES or records > SMALL_RECORDS:
            await self._ticket.take(self._large)
            self._ticket.give_back(self._small)
        elif self._large not in self._ticket.shares:
            await self._ticket.take(self._small)


def room_of(request: Request) -> Room:
    room: Room = request.scope[_KEY]
    return room


class Bounded:
    """Keeps a request's room until its client has taken the answer, which is in memory until then."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app
        self._small = Lane("reads", 32, most_waiting=1024)
        self._large = Lane("large reads", 3, most_waiting=64)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        begun = False

        async def paced(message: Message) -> None:
            nonlocal begun
            body, more = message.get("body", b""), message.get("more_body", False)
            if not ticket.shares or not (begun or more or len(body) > _PIECE_BYTES):
                await send(message)
                return
            begun = True
            for start in range(0, len(body) or 1, _PIECE_BYTES):
                end = start + _PIECE_BYTES
                piece = {**message, "body": body[start:end], "more_body": more or end < len(body)}
                await _unless_stalled(asyncio.ensure_future(send(piece)), ticket)

        with Ticket() as ticket:
            scope[_KEY] = Room(ticket, self._small, self._large)
            await self._app(scope, receive, paced)


async def _unless_stalled(sending: asyncio.Future[None], ticket: Ticket) -> None:
    """A client may pause for as long as it likes, until another needs its room."""
    before = sum(lane.times_full for lane in ticket.shares)
    try:
        while not (await asyncio.wait([sending], timeout=STALL_SECONDS))[0]:
            if sum(lane.times_full for lane in ticket.shares) > before:
                raise TimeoutError("a client stopped reading while others waited, so it is cut off")
        sending.result()
    finally:
        sending.cancel()
