"""From a request's body to valid events. One bad event refuses the whole request."""

import io
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping

import msgspec

from ebbtide.domain.events import (
    MAX_EVENT_BYTES,
    Event,
    EventTooLarge,
    InvalidEvent,
    encode_event,
    parse_event,
    parse_events,
    shard_of,
)
from ebbtide.domain.json_faults import find_json_fault
from ebbtide.domain.tail import take_lines
from ebbtide.web.app import Refused

MAX_STORED_BYTES = 80 * 1024 * 1024
_LISTED_ARRAY_BYTES = 512 * 1024
_LISTED_LINES_BYTES = 4 * 1024 * 1024
_SEARCHED_BYTES = 4 * 1024 * 1024
_INDENTED = re.compile(rb"\s*+\{[ \t\r]*+\n")
_TO_BRACKET = re.compile(rb'(?:[^"\[\]{}]++|"(?:[^"\\]++|\\.)*+")*+[\[\]{}]', re.DOTALL)
_TO_VALUE = re.compile(rb"\s*+,?\s*+")

Mapper = Callable[[bytes], list[Event]]


class Lines:
    """Lines in one buffer: as separate objects, short ones would take thrice the memory."""

    def __init__(self) -> None:
        self._buffer = io.BytesIO()
        self._count = 0

    def append(self, line: bytes) -> None:
        self._buffer.write(line + b"\n")
        self._count += 1

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[bytes]:
        return (line[:-1] for line in io.BytesIO(self._buffer.getvalue()))


def lines_by_shard(
    body: bytes, shard_count: int, max_line_bytes: int, mapper: Mapper | None = None
) -> Mapping[int, Lines | list[bytes]]:
    """Without a `mapper`, the body holds Ebbtide's own events."""
    limit = min(max_line_bytes, MAX_EVENT_BYTES)
    as_sent = mapper is None and len(body) <= _LISTED_LINES_BYTES
    return (as_sent and _as_sent(body, shard_count, limit)) or _rewritten(body, shard_count, limit, mapper)


def _as_sent(body: bytes, shard_count: int, limit: int) -> dict[int, list[bytes]] | None:
    """Lines that are all valid go on untouched, since every reader of the tail normalises them."""
    found: defaultdict[int, list[bytes]] = defaultdict(list)
    unread = io.BytesIO(body)
    while lines := take_lines(unread):
        events = parse_events(lines)
        if events is None or max(map(len, lines)) > limit:
            return None
        if shard_count == 1:
            found[0] += lines
        else:
            for event, line in zip(events, lines, strict=True):
                found[shard_of(event.execution_id, shard_count)].append(line)
    return found


def _rewritten(body: bytes, shard_count: int, limit: int, mapper: Mapper | None) -> dict[int, Lines]:
    found: defaultdict[int, Lines] = defaultdict(Lines)
    stored = 0
    for number, text in numbered_values(body):
        try:
            events = mapper(text) if mapper else [parse_event(text)]
        except InvalidEvent as error:
            raise refusal(number, error) from None
        for event in events:
            line = encode_event(event)
            if len(line) > min(limit, len(text) * 6 // 5) and not mapper:
                # Quoting integer ids adds bytes, which must not count against the sender.
                line = min(line, text.replace(b"\n", b" "), key=len)
            if len(line) > limit:
                problem = f"the event takes {len(line):,} bytes; the limit is {limit:,}"
                raise refusal(number, EventTooLarge(None, problem))
            if (stored := stored + len(line)) > MAX_STORED_BYTES:
                detail = (
                    f"mapped to events, a request may take {MAX_STORED_BYTES:,} bytes; nothing was stored"
                )
                raise Refused(413, "request_too_large", detail)
            found[shard_of(event.execution_id, shard_count) if shard_count > 1 else 0].append(line)
    return found


def refusal(number: int, error: InvalidEvent) -> Refused:
    status = 413 if isinstance(error, EventTooLarge) else 422
    detail = f"line {number}: {error}; nothing was stored"
    return Refused(status, error.code, detail, line=number, field=error.field)


def numbered_values(body: bytes) -> Iterator[tuple[int, bytes]]:
    """Yield each JSON value with its line, or with its position in an array."""
    start = re.search(rb"\S", body)
    if start is None:
        raise refusal(1, InvalidEvent(None, "the request is empty"))
    if start[0] == b"[":
        try:
            if len(body) <= _LISTED_ARRAY_BYTES:
                values: Iterator[bytes] = map(bytes, msgspec.json.decode(body, type=list[msgspec.Raw]))
            else:
                msgspec.json.decode(body, type=msgspec.Raw)
                values = _objects_in(body, start.end())
        except (msgspec.DecodeError, RecursionError) as error:
            _refuse_known_fault(body)
            raise refusal(1, InvalidEvent(None, f"the array is not valid JSON ({error})")) from None
        yield from enumerate(values, 1)
    elif _is_one_value(body):
        yield 1, body.strip()
    else:
        if _INDENTED.match(body):
            _refuse_known_fault(body)
        for number, line in enumerate(io.BytesIO(body), 1):
            if not line.isspace():
                yield number, line.rstrip(b"\r\n")


def _refuse_known_fault(body: bytes) -> None:
    # Only so far, since as text a body can take four times its size.
    end = len(body) if len(body) <= _SEARCHED_BYTES else body.rfind(b",", 0, _SEARCHED_BYTES) + 1
    if fault := find_json_fault(body[:end].decode(errors="replace")):
        raise refusal(fault.lines_above + 1, InvalidEvent(None, fault.problem))


def _is_one_value(body: bytes) -> bool:
    try:
        msgspec.json.decode(body, type=msgspec.Raw)
    except (msgspec.DecodeError, RecursionError):
        return False
    return True


def _objects_in(array: bytes, position: int) -> Iterator[bytes]:
    """Walk an array that is valid JSON. A list of all its values could take thirty times its size."""
    number = 0
    while (gap := _TO_VALUE.match(array, position)) and array[gap.end()] != ord("]"):
        number, depth = number + 1, 0
        if array[gap.end()] != ord("{"):
            raise refusal(number, InvalidEvent(None, "an event is a JSON object"))
        for bracket in _TO_BRACKET.finditer(array, gap.end()):
            position = bracket.end()
            depth += 1 if array[position - 1] in b"[{" else -1
            if not depth:
                break
        yield array[gap.end() : position]
