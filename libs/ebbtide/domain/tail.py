"""The one decoder of tail messages. Anyone with NATS permission can publish, so no line is trusted."""

import io
import re
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice

import msgspec

from ebbtide.domain.events import Event, InvalidEvent, parse_event, parse_events, shard_of
from ebbtide.domain.records import LINES_PER_MESSAGE, Record, first_sequence, make_record, make_records
from ebbtide.domain.times import format_time
from ebbtide_client.rules.messages import LINES_HEADER as LINES_HEADER
from ebbtide_client.rules.messages import cut_messages as cut_messages


@dataclass(frozen=True, slots=True)
class BadLine:
    """A line of a tail message that is not an event."""

    sequence: int
    reason: str
    line: bytes


@dataclass(frozen=True, slots=True)
class Decoded:
    """A tail message, split into events and bad lines."""

    message: int
    received_at: int
    good: list[tuple[Event, Record]]
    bad: list[BadLine]


def decode_message(data: bytes, message: int, received_at: int, shard: int, shard_count: int) -> Decoded:
    decoded = Decoded(message, received_at, [], [])
    stamp = format_time(received_at).encode()
    unread = io.BytesIO(data)
    lines, excess = take_lines(unread), unread.read()
    events = None if excess else parse_events(lines)
    if events and (shard_count == 1 or _homes(events, shard_count) == {shard}):
        decoded.good.extend(zip(events, make_records(events, first_sequence(message), stamp), strict=True))
        return decoded
    for sequence, line in enumerate(lines, first_sequence(message)):
        if not line or line.isspace():
            continue
        try:
            event = parse_event(line)
        except InvalidEvent as error:
            decoded.bad.append(BadLine(sequence, str(error), line))
            continue
        if shard_count > 1 and (home := shard_of(event.execution_id, shard_count)) != shard:
            decoded.bad.append(BadLine(sequence, f"the execution belongs to shard {home}", line))
        else:
            decoded.good.append((event, make_record(event, sequence, stamp)))
    if excess.strip():
        reason = f"a message holds at most {LINES_PER_MESSAGE:,} lines; these came after"
        decoded.bad.append(BadLine(first_sequence(message + 1) - 1, reason, excess))
    return decoded


def take_lines(unread: io.BytesIO) -> list[bytes]:
    """Read as many lines as a message may hold. On long lines this is thrice as fast as `split`."""
    return [line.removesuffix(b"\n") for line in islice(unread, LINES_PER_MESSAGE)]


def _homes(events: list[Event], shard_count: int) -> set[int]:
    return {shard_of(name, shard_count) for name in {event.execution_id for event in events}}


def count_lines(data: bytes) -> int:
    return data.strip().count(b"\n") + 1 if data.strip() else 0


_ID_FIELD = re.compile(
    rb"""execution.?id["']?\s*[:=]\s*("(?:[^"\\]|\\.)*+"|'[^']*'|[\w.-]+)""", re.IGNORECASE
)


def ids_in_bad_line(line: bytes) -> set[str]:
    """A line that does not parse may still say whose it was."""
    found = set()
    for value in _ID_FIELD.findall(line):
        found.add(value.strip(b"\"'").decode(errors="replace"))
        with suppress(msgspec.DecodeError, UnicodeDecodeError):
            found.add(msgspec.json.decode(value, type=str))
    return {execution_id for execution_id in found if "\0" not in execution_id}
