"""From a request's body to valid events. One bad event refuses the whole request."""

import gzip
import io
import zlib
from collections.abc import Callable, Iterator

import msgspec
from fastapi import Request
from starlette.requests import ClientDisconnect

from ebbtide.domain.events import (
    MAX_EVENT_BYTES,
    Event,
    EventTooLarge,
    InvalidEvent,
    encode_event,
    parse_event,
    shard_of,
)
from ebbtide.runtime.web import Refused

MAX_REQUEST_BYTES = 64 * 1024 * 1024
_BOM = b"\xef\xbb\xbf"
_GZIP_MAGIC = b"\x1f\x8b"


async def read_body(request: Request) -> bytes:
    encoding = request.headers.get("content-encoding", "identity").lower()
    if encoding not in ("identity", "gzip", "x-gzip"):
        raise Refused(415, "unsupported_encoding", "the only Content-Encoding understood is gzip")
    pieces, size = [], 0
    try:
        async for piece in request.stream():
            pieces.append(piece)
            size += len(piece)
            if size > MAX_REQUEST_BYTES:
                raise _too_large()
    except ClientDisconnect:
        raise Refused(400, "incomplete_request", "the connection closed before the body ended") from None
    body = b"".join(pieces)
    return _gunzip(body) if encoding != "identity" or body.startswith(_GZIP_MAGIC) else body


def lines_by_shard(
    body: bytes, shard_count: int, max_line_bytes: int, parse: Callable[[bytes], Event] = parse_event
) -> dict[int, list[bytes]]:
    found: dict[int, list[bytes]] = {}
    limit = min(max_line_bytes, MAX_EVENT_BYTES)
    for number, text in numbered_values(body):
        try:
            event = parse(text)
            line = encode_event(event)
            if len(line) > limit and parse is parse_event:
                # Quoting integer ids adds bytes, which must not count against the sender.
                line = min(line, text.replace(b"\n", b" "), key=len)
            if len(line) > limit:
                raise EventTooLarge(None, f"the event takes {len(line):,} bytes; the limit is {limit:,}")
        except InvalidEvent as error:
            raise refusal(number, error) from None
        found.setdefault(shard_of(event.execution_id, shard_count) if shard_count > 1 else 0, []).append(line)
    return found


def refusal(number: int, error: InvalidEvent) -> Refused:
    status = 413 if isinstance(error, EventTooLarge) else 422
    detail = f"line {number}: {error}; nothing was stored"
    return Refused(status, error.code, detail, line=number, field=error.field)


def numbered_values(body: bytes) -> Iterator[tuple[int, bytes]]:
    """Yield each JSON value with its line, or with its position in an array."""
    body = body.removeprefix(_BOM)
    start = body[:4096].lstrip()
    if not start and not body.strip():
        raise refusal(1, InvalidEvent(None, "the request is empty"))
    if start.startswith(b"["):
        try:
            values = msgspec.json.decode(body, type=list[msgspec.Raw])
        except (msgspec.DecodeError, RecursionError) as error:
            raise refusal(1, InvalidEvent(None, f"the array is not valid JSON ({error})")) from None
        yield from enumerate(map(bytes, values), 1)
    elif _is_one_value(body):
        yield 1, body.strip()
    else:
        for number, line in enumerate(io.BytesIO(body), 1):
            if not line.isspace():
                yield number, line.rstrip(b"\r\n")


def _is_one_value(body: bytes) -> bool:
    try:
        msgspec.json.decode(body, type=msgspec.Raw)
    except (msgspec.DecodeError, RecursionError):
        return False
    return True


def _gunzip(body: bytes) -> bytes:
    try:
        plain = gzip.GzipFile(fileobj=io.BytesIO(body)).read(MAX_REQUEST_BYTES + 1)
    except (OSError, EOFError, zlib.error) as error:
        raise Refused(400, "bad_gzip", f"the body is not whole gzip ({error}); nothing was stored") from None
    if len(plain) > MAX_REQUEST_BYTES:
        raise _too_large()
    return plain


def _too_large() -> Refused:
    return Refused(413, "request_too_large", f"a request may take {MAX_REQUEST_BYTES:,} bytes, uncompressed")
