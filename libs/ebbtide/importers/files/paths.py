"""Reading the fields of a JSON object by dotted path."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

from ebbtide.domain.events import InvalidEvent

Fields = Mapping[str, Any]

DECODER = json.JSONDecoder(parse_int=str, parse_float=lambda number: number.removesuffix(".0"))
"""Numbers stay text, so no id or time is rounded. The id 7.0, as data frames write it, is the id 7."""

_LISTED_DEPTH = 4


def fields_of(raw: bytes) -> Fields:
    try:
        fields = DECODER.decode(raw.decode())
    except (ValueError, RecursionError) as error:
        raise InvalidEvent(None, f"the event is not valid JSON ({error})") from None
    if not isinstance(fields, dict):
        raise InvalidEvent(None, "an event is a JSON object")
    return fields


def value_at(value: Any, path: str) -> Any:
    """Return None for what is absent. A path also leads into JSON that a cell holds as text."""
    if isinstance(value, str) and value.lstrip().startswith(("{", "[")):
        try:
            value = DECODER.decode(value)
        except (ValueError, RecursionError):
            return None
    if isinstance(value, list):
        value = {str(position): item for position, item in enumerate(value)}
    if not isinstance(value, dict):
        return None
    if path in value:
        return value[path]
    # A key may hold dots of its own.
    for cut, character in enumerate(path):
        if character == "." and (found := value_at(value.get(path[:cut]), path[cut + 1 :])) is not None:
            return found
    return None


def text_at(value: Any, path: str) -> str:
    """Return "" for what is absent or null. Raises InvalidEvent for an object or an array."""
    found = value_at(value, path)
    if isinstance(found, str):
        return found
    if isinstance(found, dict | list):
        raise InvalidEvent(path, "holds an object or an array, and not text or a number")
    return "" if found is None else json.dumps(found)


def leaf_paths(fields: Fields, depth: int = _LISTED_DEPTH) -> Iterator[str]:
    yield from (key for key, value in fields.items() if not isinstance(value, dict | list))
    for key, value in fields.items():
        if isinstance(value, dict) and depth > 1:
            yield from (f"{key}.{path}" for path in leaf_paths(value, depth - 1))
