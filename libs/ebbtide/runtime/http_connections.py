"""The bounds on HTTP connections: how many there are, and how much each may send before its body."""

import asyncio
import resource
import time

import msgspec
from uvicorn.protocols.http.httptools_impl import STATUS_LINE, HttpToolsProtocol

MOST_CONNECTIONS = 2048
"""Above all the requests that ingest or the api lets in or keeps waiting."""
MOST_HEADER_BYTES = 64 * 1024
_OPEN_FILES = 4 * MOST_CONNECTIONS


def allow_enough_open_files() -> None:
    """The usual limit of 1,024 would be reached first, and the stores would then fail to open a file."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= soft < _OPEN_FILES:
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard if 0 <= hard < _OPEN_FILES else _OPEN_FILES, hard))


class BoundedConnection(HttpToolsProtocol):
    """One connection. uvicorn's own limit closes none, so idle ones could lock out even `/healthz`."""

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._last_request_at = time.monotonic()
        self._header_bytes: int | None = 0
        """None within a body."""
        if len(self.connections) > MOST_CONNECTIONS:
            self._make_room()

    def data_received(self, data: bytes) -> None:
        if self._header_bytes is not None:
            # Only as much as headers may take, since the rest of a large piece may be the body.
            room = MOST_HEADER_BYTES - self._header_bytes
            self._header_bytes += min(len(data), room)
            super().data_received(data[:room])
            if self._header_bytes == MOST_HEADER_BYTES:
                self._refuse(431, "headers_too_large", f"the headers are over {MOST_HEADER_BYTES:,} bytes")
            data = data[room:]
        if data and not self.transport.is_closing():
            super().data_received(data)

    def on_headers_complete(self) -> None:
        self._header_bytes, self._last_request_at = None, time.monotonic()
        super().on_headers_complete()

    def on_message_complete(self) -> None:
        self._header_bytes = 0
        super().on_message_complete()

    @property
    def _idle(self) -> bool:
        answered = self.cycle is None or self.cycle.response_complete
        return answered and not self.transport.get_write_buffer_size()

    def _make_room(self) -> None:
        idle = (each for each in self.connections if isinstance(each, BoundedConnection) and each._idle)
        oldest = min(idle, key=lambda each: each._last_request_at, default=self)
        # It would otherwise count, and be chosen again, until the loop has closed it.
        self.connections.discard(oldest)
        if oldest is self:
            self._refuse(503, "overloaded", "too many connections are busy; nothing was done, so try again")
        else:
            oldest.transport.close()

    def _refuse(self, status: int, code: str, detail: str) -> None:
        body = msgspec.json.encode({"error": code, "detail": detail})
        headers = f"content-type: application/json\r\ncontent-length: {len(body)}\r\nconnection: close\r\n"
        headers += "retry-after: 1\r\n" if status == 503 else ""
        self.transport.write(STATUS_LINE[status] + headers.encode() + b"\r\n" + body)
        self.transport.close()
