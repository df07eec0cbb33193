"""A window that moves over JSON text of any length, a value at a time."""

import json
import re
from collections.abc import Iterator
from typing import Any

from ebbtide.domain.events import MAX_EVENT_BYTES
from ebbtide.importers.files.paths import DECODER

# Twice an event's limit, since indentation does not count against it.
_WINDOW_CHARACTERS = 2 * MAX_EVENT_BYTES
_AHEAD_CHARACTERS = 4096
_LONGEST_TOKEN = len("\\ud83c\\udf0a")
# Byte-order marks stand at the seams of joined files, and RS before each value of an RFC 7464 sequence.
_SPACE = re.compile("[ \t\r\n\ufeff\x1e]*")
_LAST_COMMA = re.compile(r",\s*[}\]]")


class Malformed(Exception):
    """Text that is not valid JSON."""

    def __init__(self, line: int, problem: str) -> None:
        super().__init__(problem)
        self.line = line


class Oversized(Malformed):
    """A JSON value that is larger than an event may be."""

    def __init__(self, line: int) -> None:
        super().__init__(line, f"an event may take {MAX_EVENT_BYTES:,} bytes at most")


class JsonScanner:
    """Reads JSON text a value at a time, in bounded memory."""

    def __init__(self, blocks: Iterator[str]) -> None:
        self._blocks = blocks
        self._window = ""
        self._position = 0
        self._ended = False
        self.line = 1

    def peek(self) -> str:
        """Pass over white space, and return the next character, or "" at the end."""
        while True:
            self._fill(_AHEAD_CHARACTERS)
            space = _SPACE.match(self._window, self._position)
            if not space or not space[0]:
                return self._window[self._position : self._position + 1]
            self._advance(space.end())

    def sees(self, pattern: re.Pattern[str]) -> bool:
        return pattern.match(self._window, self._position) is not None

    def expect(self, characters: str) -> str:
        found = self.peek()
        if not found or found not in characters:
            expected = f"expected {' or '.join(map(repr, characters))}"
            raise Malformed(self.line, self._explain(self._position, expected))
        self._position += 1
        return found

    def look(self) -> tuple[Any, str]:
        """Return the next value and its text, without moving past it."""
        self.peek()
        while True:
            try:
                value, end = DECODER.raw_decode(self._window, self._position)
            except RecursionError:
                raise Malformed(self.line, "the JSON is nested too deeply") from None
            except json.JSONDecodeError as error:
                self._widen_after(error)
            else:
                return value, self._window[self._position : end]

    def skip(self, text: str) -> None:
        self._advance(self._position + len(text))

    def take(self) -> tuple[Any, str]:
        value, text = self.look()
        self.skip(text)
        return value, text

    def take_line(self) -> str:
        """Move past the rest of the line, and return as much of it as the window holds."""
        kept = ""
        while True:
            end = self._window.find("\n", self._position)
            piece = self._window[self._position : end if end >= 0 else None]
            self._position += len(piece)
            kept += piece[: _WINDOW_CHARACTERS - len(kept)]
            if end >= 0 or self._ended:
                return kept
            self._fill(1)

    def _widen_after(self, error: json.JSONDecodeError) -> None:
        cut_off = error.msg.startswith("Unterminated") or error.pos >= len(self._window) - _LONGEST_TOKEN
        if self._ended or not cut_off:
            line = self.line + self._window.count("\n", self._position, error.pos)
            raise Malformed(line, self._explain(error.pos, error.msg.removesuffix(" at"))) from None
        held = len(self._window) - self._position
        if held >= _WINDOW_CHARACTERS:
            raise Oversized(self.line) from None
        self._fill(min(4 * held, _WINDOW_CHARACTERS))

    def _explain(self, position: int, complaint: str) -> str:
        before, rest = (
            self._window[max(position - 200, 0) : position],
            self._window[position : position + 200],
        )
        shown = rest.partition("\n")[0][:30]
        if not rest:
            problem = "it ends too soon"
        elif rest.startswith("```"):
            problem = "a Markdown code fence; remove that line"
        elif rest.startswith(("//", "/*", "#")):
            problem = f"a comment, {shown!r}; remove it"
        elif _LAST_COMMA.match(("," if before.rstrip().endswith(",") else "") + rest):
            problem = "a comma after the last item; remove it"
        else:
            problem = f"{complaint}, at {shown!r}"
        return f"the text is not valid JSON ({problem})"

    def _advance(self, position: int) -> None:
        self.line += self._window.count("\n", self._position, position)
        self._position = position

    def _fill(self, wanted: int) -> None:
        held = len(self._window) - self._position
        if held >= wanted or self._ended:
            return
        pieces = [self._window[self._position :]]
        while held < wanted and not self._ended:
            pieces.append(next(self._blocks, ""))
            held += len(pieces[-1])
            self._ended = not pieces[-1]
        self._window, self._position = "".join(pieces), 0
