"""The objects in a JSON file: on lines, one after another, in arrays or in envelopes."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import count
from typing import Any

from ebbtide.domain.events import Event, InvalidEvent
from ebbtide.domain.json_faults import find_json_fault
from ebbtide.importers.files.columns import folded, names_for
from ebbtide.importers.files.json_scanner import JsonScanner, Malformed, Oversized
from ebbtide.importers.files.options import ImportOptions
from ebbtide.importers.files.parsed_file import BadRow, Row
from ebbtide.importers.files.paths import Fields, leaf_paths, value_at
from ebbtide.importers.files.text import Text

_ENVELOPE_KEYS = ("events", "history", "histories", "records", "result", "results", "rows", "items", "data")
_EVENT_KEYS = ("specversion", "eventTime", "eventType", "event_type")
_ENVELOPE_DEPTH = 4
_ARRAY_OF_OBJECTS = re.compile(r"\[\s*[{\]]|\[\s*\Z")
_OBJECT_ON_A_LINE = re.compile(r"^\{.*\}[ \t]*$", re.MULTILINE)


@dataclass(slots=True)
class Item:
    """One JSON object of a file, and where it stands."""

    line: int
    text: str
    fields: Fields
    envelope: Fields
    """The plain values of the envelope that it stands in."""
    array: int = 0
    """Which of the file's arrays it is in, from 1, or 0 for none."""
    position: int = 0

    def bad(self, source: str, cause: object) -> BadRow:
        # A whole array is often on one line.
        place, line = f"item {self.position}: " if self.array else "", self.line
        # Any place that `cause` gives for these is one in the mapped event, which the user never sees.
        if fault := find_json_fault(self.text):
            line, cause = line + fault.lines_above, fault.problem
        return BadRow(source, line, f"{place}{cause}", self.text)


def objects(text: Text, options: ImportOptions) -> Iterator[Item | BadRow]:
    """Raises BadRow for damage after which the next object can't be found with certainty."""
    try:
        yield from _Walk(text, options).everything()
    except Malformed as error:
        raise BadRow(text.name, error.line, str(error)) from None


def mapped(
    text: Text, items: Iterable[Item | BadRow], event_of: Callable[[Item, bytes], Event]
) -> Iterator[Row | BadRow]:
    for item in items:
        if isinstance(item, BadRow):
            yield item
            continue
        try:
            raw = item.text.encode()
        except UnicodeEncodeError:
            yield item.bad(text.name, text.undecodable)
            continue
        try:
            yield item.line, event_of(item, raw), item.text
        except (InvalidEvent, ValueError, RecursionError) as error:
            yield item.bad(text.name, error)


class _Walk:
    """One pass through a JSON file that yields its objects."""

    def __init__(self, text: Text, options: ImportOptions) -> None:
        self._name = text.name
        self._scanner = JsonScanner(text.blocks())
        self._arrays = count(1)
        self._lined = _OBJECT_ON_A_LINE.search(text.head()) is not None
        self._bare = False
        """Once one object stands bare, no other is opened: a faulty event must not pass for an envelope."""
        self._types = names_for("event_type", options)
        self._others = names_for("execution_id", options) | names_for("time", options)
        self._type_path = options.columns.get("event_type")
        self._type_suffices = options.execution_id is not None

    def everything(self) -> Iterator[Item | BadRow]:
        scanner = self._scanner
        while scanner.peek():
            if scanner.sees(_ARRAY_OF_OBJECTS):
                yield from self._array({}, 0)
                continue
            line = scanner.line
            try:
                value, text = scanner.look()
            except Malformed as error:
                if isinstance(error, Oversized) and not self._bare and scanner.peek() == "{":
                    yield from self._envelope(_ENVELOPE_KEYS, {}, 0)
                elif self._lined:
                    yield BadRow(self._name, line, str(error), scanner.take_line())
                else:
                    raise
                continue
            self._lined = self._lined or "\n" not in text
            if isinstance(value, dict):
                yield from self._object(value, text, {}, 0)
            else:
                yield BadRow(self._name, line, "an event is a JSON object", scanner.take_line())

    def _object(
        self, value: Fields, text: str, outer: Fields, depth: int, array: int = 0, position: int = 0
    ) -> Iterator[Item | BadRow]:
        # Inside an array only a list of histories is opened, since rows often hold lists of their own.
        keys = () if self._bare else self._way_in(value, depth)
        if keys and (not array or keys[-1] == "events"):
            yield from self._envelope(keys, {**outer, **_plain(value)}, depth)
            return
        self._bare = self._bare or not depth
        item = Item(self._scanner.line, text, value, outer, array, position)
        self._scanner.skip(text)
        yield item

    def _array(self, outer: Fields, depth: int) -> Iterator[Item | BadRow]:
        scanner, array = self._scanner, next(self._arrays)
        scanner.expect("[")
        if scanner.peek() == "]":
            scanner.expect("]")
            return
        for position in count(1):
            value, text = scanner.look()
            if isinstance(value, dict):
                yield from self._object(value, text, outer, depth, array, position)
            else:
                yield BadRow(self._name, scanner.line, f"item {position}: an event is a JSON object", text)
                scanner.skip(text)
            if scanner.expect(",]") == "]":
                return

    def _envelope(self, keys: tuple[str, ...], outer: Fields, depth: int) -> Iterator[Item | BadRow]:
        scanner, known = self._scanner, dict(outer)
        line, opened = scanner.line, False
        scanner.expect("{")
        while scanner.peek() != "}":
            if scanner.peek() != '"':
                scanner.expect('"')
            key, _ = scanner.take()
            scanner.expect(":")
            if key not in keys or scanner.peek() not in ("[", "{"):
                try:
                    known |= _plain({key: scanner.take()[0]})
                except Oversized:
                    opened = True
                    yield from self._member(keys, known, depth, line)
            else:
                opened = True
                yield from self._member(keys, known, depth, line)
            if scanner.peek() != "}":
                scanner.expect(",")
        scanner.expect("}")
        if not opened and not depth:
            raise Oversized(line)

    def _member(self, keys: tuple[str, ...], outer: Fields, depth: int, line: int) -> Iterator[Item | BadRow]:
        opening = self._scanner.peek()
        if opening not in ("[", "{") or depth > _ENVELOPE_DEPTH or self._is_event(outer):
            raise Oversized(line)
        return self._array(outer, depth + 1) if opening == "[" else self._envelope(keys, outer, depth + 1)

    def _way_in(self, value: Fields, depth: int) -> tuple[str, ...]:
        """The keys that lead to an envelope's events; none if this is no envelope."""
        if depth and "events" not in value and "history" not in value:
            return ()
        keys = _keys_to_array(value, _ENVELOPE_DEPTH)
        return () if not keys or self._is_event(value) else keys

    def _is_event(self, value: Fields) -> bool:
        if any(key in value for key in _EVENT_KEYS):
            return True
        if self._type_path and isinstance(value_at(value, self._type_path), str):
            return True
        names = set(map(folded, leaf_paths(value)))
        return bool(names & self._types) and (self._type_suffices or bool(names & self._others))


def _keys_to_array(value: Fields, depth: int) -> tuple[str, ...]:
    ways: dict[str, tuple[str, ...]] = {}
    for key, member in value.items():
        if isinstance(member, list) and (isinstance(member[0], dict) if member else key in _ENVELOPE_KEYS):
            ways[key] = (key,)
        elif isinstance(member, dict) and depth > 1 and (keys := _keys_to_array(member, depth - 1)):
            ways[key] = (key, *keys)
    usual = sorted((key for key in _ENVELOPE_KEYS if key in ways), key=lambda key: not value[key])
    if usual:
        return ways[usual[0]]
    return next(iter(ways.values())) if len(ways) == 1 else ()


def _plain(value: Fields) -> dict[str, Any]:
    return {key: member for key, member in value.items() if isinstance(member, str)}
