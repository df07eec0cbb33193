"""Receiving bodies within bounded memory and time, however many come and however slowly."""

import asyncio
import io
import zlib
from collections.abc import Iterator

from fastapi import Request

from ebbtide.web.admission import Lane, Ticket
from ebbtide.web.app import Refused

MAX_REQUEST_BYTES = 64 * 1024 * 1024
MAX_REQUESTS = 512
SMALL_BYTES = 64 * 1024
MEDIUM_BYTES = 4 * 1024 * 1024
GRACE_SECONDS = 10.0
SLOWEST_BYTES_PER_SECOND = 256 * 1024
_BOM = b"\xef\xbb\xbf"
_GZIP_MAGIC = b"\x1f\x8b"


class Receiver:
    """Reads request bodies within a memory budget.

    Each size has room of its own, so large bodies never hold up small ones.
    """

    def __init__(self) -> None:
        self._requests = Lane("requests", MAX_REQUESTS, most_waiting=0)
        # The server has read up to 320 KiB of each body that waits.
        self._medium = Lane("requests above 64 KiB", 6 * MEDIUM_BYTES, most_waiting=128)
        self._large = Lane("requests above 4 MiB", MAX_REQUEST_BYTES, most_waiting=16)

    async def read(self, request: Request, ticket: Ticket) -> bytes:
        encoding = request.headers.get("content-encoding", "identity").lower()
        if encoding not in ("identity", "gzip", "x-gzip"):
            raise Refused(415, "unsupported_encoding", "the only Content-Encoding understood is gzip")
        length = request.headers.get("content-length", "")
        announced = int(length) if length.isdecimal() else None
        if announced and announced > MAX_REQUEST_BYTES:
            raise too_large()
        await ticket.take(self._requests)
        arrival, body, room = _Arrival(request), io.BytesIO(), SMALL_BYTES
        piece = await arrival.next()
        while len(piece) < len(_GZIP_MAGIC) and arrival.more:
            piece += await arrival.next()
        gzip = _Gunzip() if encoding != "identity" or piece.startswith(_GZIP_MAGIC) else None
        while True:
            for plain in gzip.feed(piece) if gzip else (piece,):
                # Room is taken once bytes have come, so that announcing a length reserves nothing.
                if (size := body.tell() + len(plain)) > room:
                    room = await self._make_room(ticket, size, None if gzip else announced)
                body.write(plain)
            if not arrival.more:
                break
            piece = await arrival.next()
        if gzip:
            gzip.finish()
        return body.getvalue().removeprefix(_BOM)

    async def _make_room(self, ticket: Ticket, size: int, announced: int | None) -> int:
        """The whole share at once: bodies that each held a piece of the room could all get stuck."""
        if size > (MAX_REQUEST_BYTES if announced is None else announced):
            raise too_large()
        room = announced or (MEDIUM_BYTES if size <= MEDIUM_BYTES else MAX_REQUEST_BYTES)
        if room <= MEDIUM_BYTES:
            await ticket.take(self._medium, room)
        else:
            await ticket.take(self._large, room)
            ticket.give_back(self._medium)
        return room


class _Arrival:
    """One body as it arrives. Only time spent waiting for the sender counts against it."""

    def __init__(self, request: Request) -> None:
        self._receive = request.receive
        self._credit_seconds = GRACE_SECONDS
        self._size = 0
        self.more = True

    async def next(self) -> bytes:
        now = asyncio.get_running_loop().time
        deadline = now() + self._credit_seconds
        try:
            async with asyncio.timeout_at(deadline):
                message = await self._receive()
        except TimeoutError:
            raise Refused(408, "request_too_slow", "the body came too slowly; nothing was stored") from None
        if message["type"] == "http.disconnect":
            raise Refused(400, "incomplete_request", "the connection closed before the body ended")
        piece: bytes = message.get("body", b"")
        self.more = message.get("more_body", False)
        self._size += len(piece)
        if self._size > MAX_REQUEST_BYTES:
            raise too_large()
        earned = len(piece) / SLOWEST_BYTES_PER_SECOND
        self._credit_seconds = min(max(deadline - now(), 0) + earned, GRACE_SECONDS)
        return piece


class _Gunzip:
    """Unpacks a step at a time, so a bomb takes no more room than it was given."""

    _INPUT_STEP_BYTES = 16 * 1024

    def __init__(self) -> None:
        self._member = zlib.decompressobj(zlib.MAX_WBITS | 16)

    def feed(self, piece: bytes) -> Iterator[bytes]:
        # In steps, since zlib copies all the input that it has not used yet.
        for start in range(0, len(piece), self._INPUT_STEP_BYTES):
            packed = piece[start : start + self._INPUT_STEP_BYTES]
            while packed:
                if self._member.eof:
                    if not (packed := packed.lstrip(b"\0")):
                        break
                    self._member = zlib.decompressobj(zlib.MAX_WBITS | 16)
                try:
                    yield self._member.decompress(packed, SMALL_BYTES)
                except zlib.error as error:
                    raise _bad_gzip(str(error)) from None
                packed = self._member.unused_data if self._member.eof else self._member.unconsumed_tail

    def finish(self) -> None:
        if not self._member.eof:
            raise _bad_gzip("it ends too soon")


def _bad_gzip(cause: str) -> Refused:
    return Refused(400, "bad_gzip", f"the body is not whole gzip ({cause}); nothing was stored")


def too_large() -> Refused:
    return Refused(413, "request_too_large", f"a request may take {MAX_REQUEST_BYTES:,} bytes, uncompressed")
