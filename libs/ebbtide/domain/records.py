"""A record is an event with its place in the log. Every tier holds the same bytes for it."""

import hashlib
import io
from collections.abc import Iterable
from decimal import Decimal
from functools import lru_cache
from itertools import count
from typing import Any, NamedTuple

import msgspec

from ebbtide.domain.events import NO_BODY, Event, Outcome, encode_event
from ebbtide.domain.times import parse_time
from ebbtide_client.rules.messages import LINES_PER_MESSAGE as LINES_PER_MESSAGE

END_OF_LOG = 2**63 - 1


class Record(msgspec.Struct, frozen=True, gc=False):
    """An event with its place in the log, as stored bytes."""

    sequence: int
    event_id: str | None
    line: bytes
    archived: bool = False


class Received(NamedTuple):
    """An event with its sequence and the time that it arrived."""

    event: Event
    sequence: int
    received_at: int


class _Head(msgspec.Struct, gc=False):
    """The fields that identify a record."""

    global_sequence: int
    event_id: str | int | None = None


class _Fields(msgspec.Struct, omit_defaults=True, gc=False):
    """A record's fields, in the order of its line: its place in the log, and then those of its event."""

    global_sequence: int
    received_at: str
    execution_id: str
    event_type: str
    event_id: str | None = None
    time: str | None = None
    outcome: Outcome | None = None
    workflow: str | None = None
    kind: str | None = None
    parent_id: str | None = None
    refs: list[str] | None = None
    labels: dict[str, str] | None = None
    body: msgspec.Raw = NO_BODY


_decode_head = msgspec.json.Decoder(_Head).decode
_decode_fields = msgspec.json.Decoder(_Fields).decode
_decode_event = msgspec.json.Decoder(Event).decode
# The records of one message share their time of receipt.
_parse_receipt = lru_cache(1024)(parse_time)
_decode_exactly = msgspec.json.Decoder(float_hook=Decimal).decode
_encode = msgspec.json.Encoder().encode
_encode_lines = msgspec.json.Encoder().encode_lines
_encode_sorted = msgspec.json.Encoder(order="sorted", decimal_format="number").encode


def first_sequence(message: int) -> int:
    """Return the global sequence of a tail message's first line."""
    return message * LINES_PER_MESSAGE


def line_of(event: Event, sequence: int, received_at: bytes) -> bytes:
    return b'{"global_sequence":%d,"received_at":"%b",%b' % (sequence, received_at, encode_event(event)[1:])


def make_record(event: Event, sequence: int, received_at: bytes) -> Record:
    return Record(sequence, event.event_id, line_of(event, sequence, received_at))


def make_records(events: list[Event], first: int, received_at: bytes) -> list[Record]:
    """Return what `make_record` would for consecutive events."""
    form = b'{"global_sequence":%%d,"received_at":"%b",%%b' % received_at
    return [
        Record(sequence, event.event_id, form % (sequence, line[1:-1]))
        for sequence, event, line in zip(count(first), events, io.BytesIO(_encode_lines(events)))
    ]


def lines_from(*columns: Iterable[Any]) -> list[bytes]:
    """Return what `line_of` would, from columns of sequences, times of receipt and an event's fields."""
    return list(map(_encode, map(_Fields, *columns)))


def read_records(data: bytes, *, archived: bool = False) -> list[Record]:
    """Split stored JSON lines, whose checksum the caller has verified."""
    lines = [line.removesuffix(b"\n") for line in io.BytesIO(data) if line != b"\n"]  # Quicker than `split`.
    return [
        Record(head.global_sequence, None if head.event_id is None else str(head.event_id), line, archived)
        for head, line in zip(map(_decode_head, lines), lines, strict=True)
    ]


def join_records(records: list[Record]) -> bytes:
    return b"\n".join([*[record.line for record in records], b""])


def event_of(record: Record) -> Event:
    return _decode_event(record.line)


def unpack(record: Record) -> Received:
    fields = msgspec.structs.astuple(_decode_fields(record.line))
    return Received(Event(*fields[2:]), record.sequence, _parse_receipt(fields[1]))


def fingerprint(event: Event) -> bytes:
    """Return a digest that equal events share, whatever the spacing and key order of their JSON."""
    text = encode_event(event)
    try:
        canonical = _encode_sorted(_decode_exactly(text))
    except (msgspec.DecodeError, ArithmeticError):
        canonical = text  # A number too long to parse: equal text is still an equal event.
    return hashlib.blake2b(canonical, digest_size=16).digest()


def add_sequences(total: int, records: Iterable[Record]) -> int:
    """A repeat that stands in for a lost record leaves a history's count as it was, but not this sum."""
    return (total + sum(record.sequence for record in records)) % 2**31
