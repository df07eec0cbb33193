"""From a caller's values to valid lines, before they share a request with anyone else's."""

import math
import os
from collections.abc import Iterable, Mapping
from dataclasses import is_dataclass
from typing import Any, NamedTuple

import msgspec

from ebbtide_client.errors import UsageError
from ebbtide_client.rules.events import InvalidEvent, parse_event

Events = Mapping[str, Any] | Iterable[Mapping[str, Any]]
# A dict first, since the check for an abstract class is slow.
_MAPPINGS = (dict, Mapping)


class Line(NamedTuple):
    """One valid event, as JSON text."""

    execution_id: str
    text: bytes


def _plain(value: object) -> object:
    if isinstance(value, Mapping):
        return dict(value)
    raise TypeError(f"{type(value).__name__} has no JSON form")


_encode = msgspec.json.Encoder(decimal_format="number", enc_hook=_plain).encode


def lines_of(events: Events | None, fields: Mapping[str, Any]) -> list[Line]:
    if events is None:
        return [_line(fields)]
    if fields:
        raise UsageError("give either events or the fields of one event, not both")
    if isinstance(events, _MAPPINGS):
        return [_line(events)]
    if isinstance(events, str | bytes) or not isinstance(events, Iterable):
        raise InvalidEvent(None, f"an event is a dict, not {type(events).__name__}")
    lines = []
    for index, event in enumerate(events):
        try:
            lines.append(_line(event))
        except InvalidEvent as error:
            error.args = (f"the event at index {index}: {error}; nothing was sent",)
            raise
    return lines


def _line(event: Mapping[str, Any]) -> Line:
    if not isinstance(event, _MAPPINGS):
        raise InvalidEvent(None, f"an event is a dict, not {type(event).__name__}")
    if event.get("event_id") is None:
        event = {**event, "event_id": os.urandom(16).hex()}
    try:
        text = _encode(event)
    except (TypeError, ValueError, RecursionError, msgspec.EncodeError) as error:
        raise InvalidEvent(None, f"the event can't be written as JSON ({error})") from None
    # The encoder would quietly write NaN and the infinities as null.
    if b"null" in text:
        for field, value in event.items():
            if not _is_finite(value):
                raise InvalidEvent(field, "holds NaN or an infinity, which JSON can't")
    # Only a body given as raw JSON can hold a line break, and there it is mere spacing.
    return Line(parse_event(text).execution_id, text.replace(b"\n", b" "))


def _is_finite(value: Any) -> bool:
    waiting = [value]
    while waiting:
        value = waiting.pop()
        if value is None or isinstance(value, (str, int)):
            continue
        if isinstance(value, float):
            if not math.isfinite(value):
                return False
        elif isinstance(value, (list, tuple, set, frozenset)):
            waiting.extend(value)
        elif isinstance(value, Mapping):
            waiting.extend(value.values())
        elif isinstance(value, msgspec.Struct) or is_dataclass(value):
            waiting.append(msgspec.to_builtins(value, enc_hook=_plain))
    return True
