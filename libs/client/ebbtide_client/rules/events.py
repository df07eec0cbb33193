"""An event, and the one place that decides whether some bytes are one."""

import re
import zlib
from collections.abc import Callable, Iterable
from difflib import get_close_matches
from functools import lru_cache
from typing import Any, Literal

import msgspec

from ebbtide_client.errors import EbbtideError
from ebbtide_client.rules.json_faults import find_json_fault
from ebbtide_client.rules.times import are_normal, normalise_time

MAX_EVENT_BYTES = 4 * 1024 * 1024
MAX_NAME_BYTES = 512
MAX_LABELS = 16
MAX_LABEL_KEY_BYTES = 128
MAX_REFS = 1000
MAX_DEPTH = 200
DEFAULT_KIND = "execution"

Outcome = Literal["completed", "failed", "cancelled", "abandoned"]
OUTCOMES: tuple[Outcome, ...] = ("completed", "failed", "cancelled", "abandoned")
NO_BODY = msgspec.Raw(b"")


class InvalidEvent(EbbtideError):
    """The input is not a valid event."""

    code = "invalid_event"

    def __init__(self, field: str | None, problem: str) -> None:
        super().__init__(f"`{field}` {problem}" if field else problem)
        self.field = field


class EventTooLarge(InvalidEvent):
    """The event is larger than the limit."""

    code = "event_too_large"


class Event(msgspec.Struct, omit_defaults=True, gc=False):
    """A valid event. `body` stays JSON text from end to end, so no value in it is ever rounded."""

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


class _Sent(msgspec.Struct, forbid_unknown_fields=True, gc=False):
    """An event's fields as they were sent, not yet checked."""

    execution_id: str | int
    event_type: str
    event_id: str | int | None = None
    time: str | None = None
    outcome: Outcome | None = None
    workflow: str | None = None
    kind: str | None = None
    parent_id: str | int | None = None
    refs: list[str | int] | None = None
    labels: dict[str, str] | None = None
    body: msgspec.Raw = NO_BODY


_decode = msgspec.json.Decoder(_Sent).decode
# As numbers: asked for bytes, `in` first fails to read them as a number, which takes longer than the search.
_LF, _CR = b"\n\r"
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")
_names_recur = lru_cache(2048)
_NOT_MARKS = bytes(set(range(256)) - set(b'[]{}"'))


def parse_event(text: bytes) -> Event:
    """Validate and normalise one JSON object. Raises InvalidEvent."""
    check_size(text)
    sent = _decode_sent(text)
    time = None if sent.time is None else _check_time(sent.time)
    event_type = _check_type(sent.event_type)
    body = sent.body
    if body and (_LF in text or _CR in text):
        body = msgspec.Raw(msgspec.json.format(body, indent=-1))
    return Event(
        _check_execution(sent.execution_id),
        event_type,
        None if sent.event_id is None else str(sent.event_id),
        time,
        sent.outcome,
        _check_workflow(sent.workflow),
        _check_kind(sent.kind),
        _check_parent(sent.parent_id),
        None if sent.refs is None else _check_refs(sent.refs),
        None if sent.labels is None else _check_labels(sent.labels),
        body,
    )


def parse_events(lines: list[bytes]) -> list[Event] | None:
    """Return what `parse_event` would for each line, or None, and then only it can say what is wrong.

    The rules are the same, but go down each field in turn.
    """
    if not lines:
        return []
    for line in lines:
        if len(line) > MAX_EVENT_BYTES or _CR in line or _LF in line:
            return None
    try:
        sent = zip(*map(msgspec.structs.astuple, map(_decode_sent, lines)), strict=True)
        ids, types, event_ids, times, outcomes, workflows, kinds, parents, refs, labels, bodies = sent
        return list(
            map(
                Event,
                map(_check_execution, ids),
                types if all(types) else map(_check_type, types),
                _each(str, event_ids),
                times if are_normal([t for t in times if t is not None]) else _each(_check_time, times),
                outcomes,
                map(_check_workflow, workflows),
                map(_check_kind, kinds),
                map(_check_parent, parents),
                _each(_check_refs, refs),
                _each(_check_labels, labels),
                bodies,
            )
        )
    except InvalidEvent:
        return None


def _each(rule: Callable[[Any], Any], values: tuple[Any, ...]) -> Iterable[Any]:
    if values.count(None) == len(values):
        return values
    return [None if value is None else rule(value) for value in values]


def encode_event(event: Event) -> bytes:
    """Return an event as one line, without its newline."""
    return msgspec.json.encode(event)


def shard_of(execution_id: str, shard_count: int) -> int:
    return zlib.crc32(execution_id.encode()) % shard_count


def check_size(text: bytes) -> None:
    if len(text) > MAX_EVENT_BYTES:
        raise EventTooLarge(None, f"the event takes {len(text):,} bytes; the limit is {MAX_EVENT_BYTES:,}")


def check_id(field: str, value: str | int) -> str:
    text = str(value)
    if not text:
        raise InvalidEvent(field, "is empty")
    if not text.isprintable() and _CONTROL.search(text):
        raise InvalidEvent(field, "holds a control character")
    return _check_text(field, text, MAX_NAME_BYTES)


def _check_text(field: str, text: str, max_bytes: int) -> str:
    if len(text) * 4 > max_bytes and (size := len(text.encode())) > max_bytes:
        raise InvalidEvent(field, f"takes {size:,} bytes; the limit is {max_bytes}")
    if "\0" in text:
        raise InvalidEvent(field, "holds a NUL character")
    return text


@_names_recur
def _check_execution(value: str | int) -> str:
    return check_id("execution_id", value)


@_names_recur
def _check_parent(value: str | int | None) -> str | None:
    return None if value is None else check_id("parent_id", value)


@_names_recur
def _check_workflow(text: str | None) -> str | None:
    return None if text is None else _check_text("workflow", text, MAX_NAME_BYTES)


@_names_recur
def _check_kind(text: str | None) -> str | None:
    return None if text is None else _check_text("kind", text, MAX_NAME_BYTES)


def _check_type(text: str) -> str:
    if not text:
        raise InvalidEvent("event_type", "is empty")
    return text


def _check_time(text: str) -> str:
    try:
        return normalise_time(text)
    except ValueError as error:
        raise InvalidEvent("time", f"{text!r:.60} {error}") from None


def _check_refs(refs: list[str | int]) -> list[str]:
    if len(refs) > MAX_REFS:
        raise InvalidEvent("refs", f"has {len(refs):,} entries; the limit is {MAX_REFS:,}")
    return [check_id("refs", ref) for ref in refs]


def _check_labels(labels: dict[str, str]) -> dict[str, str]:
    if len(labels) > MAX_LABELS:
        raise InvalidEvent("labels", f"has {len(labels)} pairs; the limit is {MAX_LABELS}")
    for key, value in labels.items():
        if not key:
            raise InvalidEvent("labels", "has an empty key")
        _check_text("labels", key, MAX_LABEL_KEY_BYTES)
        _check_text(f"labels.{key}", value, MAX_NAME_BYTES)
    return labels


def _decode_sent(text: bytes) -> _Sent:
    # A fixed depth, since the interpreter's own limit would let ingest accept what a reader refuses.
    # Deleting brackets counts them thrice as fast as `count`, which looks at one byte at a time.
    if len(text) - len(text.replace(b"{", b"").replace(b"[", b"")) > MAX_DEPTH and _too_deep(text):
        raise InvalidEvent("body", f"is nested more than {MAX_DEPTH} levels deep")
    try:
        if not text.isascii():
            text.decode()  # The decoder skips over `body` without checking its encoding.
        return _decode(text)
    except UnicodeDecodeError:
        raise InvalidEvent(None, "the event is not valid UTF-8") from None
    except msgspec.ValidationError as error:
        raise _explain(str(error)) from None
    except (msgspec.DecodeError, RecursionError) as error:
        fault = find_json_fault(text.decode())
        raise InvalidEvent(
            None, fault.problem if fault else f"the event is not valid JSON ({error})"
        ) from None


def _too_deep(text: bytes) -> bool:
    # No regular expression: on a string that never ends, one takes quadratic time.
    marks = text.replace(b"\\\\", b"").replace(b'\\"', b"").translate(None, _NOT_MARKS).replace(b'""', b"")
    depth, quoted = 0, False
    for mark in marks.decode():
        if mark == '"':
            quoted = not quoted
        elif not quoted:
            depth += 1 if mark in "[{" else -1
            if depth > MAX_DEPTH:
                return True
    return False


def _explain(message: str) -> InvalidEvent:
    if unknown := re.fullmatch(r"Object contains unknown field `(.*)`", message, re.DOTALL):
        near = get_close_matches(unknown[1][:80], Event.__struct_fields__, n=1)
        advice = f"did you mean `{near[0]}`?" if near else "put your own data in `body`"
        return InvalidEvent(unknown[1][:80], f"is not a field of an event; {advice}")
    if missing := re.fullmatch(r"Object missing required field `(\w+)`", message):
        return InvalidEvent(missing[1], "is required")
    if wrong := re.fullmatch(r"(.*) - at `\$\.(\w+).*`", message, re.DOTALL):
        if wrong[2] == "outcome":
            return InvalidEvent("outcome", f"must be one of {', '.join(OUTCOMES)}")
        return InvalidEvent(wrong[2], f"has the wrong type ({wrong[1][:200]})")
    return InvalidEvent(None, f"an event is a JSON object ({message[:200]})")
