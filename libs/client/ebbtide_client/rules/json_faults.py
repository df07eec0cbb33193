"""What lenient writers put into JSON though it is not allowed, and where it stands."""

import re
import sys
from typing import NamedTuple

_SUSPECT = re.compile(r"NaN|Infinity|\\u[dD][89a-fA-F]")
# Without this, which Python 3.10 lacks, each escape in a string takes memory to go back to.
_POSSESSIVE = "+" if sys.version_info >= (3, 11) else ""
# A string may lack its end, or else one that never ends would take quadratic time.
_TOKEN = re.compile(rf'"[^"\\]*(?:\\.[^"\\]*)*{_POSSESSIVE}"?|NaN|-?Infinity', re.DOTALL)
_ESCAPE = re.compile(r"\\ud[89ab]..\\ud[c-f]..|(\\ud[89a-f][0-9a-f]{2})|\\.", re.DOTALL | re.IGNORECASE)
_SHOWN_CHARACTERS = 30


class JsonFault(NamedTuple):
    """A `NaN`, an `Infinity` or a lone surrogate in some text."""

    lines_above: int
    problem: str


def find_json_fault(text: str) -> JsonFault | None:
    """Return the first. A decoder names none of them, and only says that the text is broken."""
    for token in _TOKEN.finditer(text) if _SUSPECT.search(text) else ():
        if not token[0].startswith('"'):
            return _at(text, token.start(), f"`{token[0]}`", "write null in its place, or put it in quotes")
        for escape in _ESCAPE.finditer(text, *token.span()):
            if escape[1]:
                what = f"the lone surrogate `{escape[1]}`"
                return _at(text, escape.start(), what, "it is half of a character, so remove or complete it")
    return None


def _at(text: str, offset: int, what: str, advice: str) -> JsonFault:
    line_start = text.rfind("\n", 0, offset) + 1
    before = text[max(line_start, offset - _SHOWN_CHARACTERS) : offset].strip()
    place = f"at character {offset - line_start + 1:,}" + (f", after {before!r}," if before else "")
    return JsonFault(text.count("\n", 0, offset), f"{what} {place} is not valid JSON; {advice}")
