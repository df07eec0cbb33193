"""The formats that can be imported, and how each is recognised."""

import re
from collections.abc import Callable
from dataclasses import dataclass

from ebbtide.sources.delimited import read_delimited
from ebbtide.sources.native import read_native
from ebbtide.sources.options import ImportOptions
from ebbtide.sources.reading import Reading
from ebbtide.sources.text import Text

_JSON = re.compile(r'\s*(\{|\[\s*(\{|\]|$))|.*^\s*\{\s*"\w+"\s*:', re.DOTALL | re.MULTILINE)
_OPENING_LINES = 2


@dataclass(frozen=True)
class Format:
    recognises: Callable[[Text], bool]
    read: Callable[[Text, ImportOptions], Reading]


def _looks_like_json(text: Text) -> bool:
    # The second line counts too, so that a damaged first one is reported as that, and not as a table.
    lines = (line[:200] for line in text.lines() if line.strip())
    return _JSON.match("\n".join(next(lines, "") for _ in range(_OPENING_LINES))) is not None


FORMATS = {
    "native": Format(_looks_like_json, read_native),
    "csv": Format(lambda text: True, read_delimited),
}
"""In the order in which they are tried."""


def read(text: Text, options: ImportOptions) -> Reading:
    if options.format:
        return FORMATS[options.format].read(text, options)
    return next(form for form in FORMATS.values() if form.recognises(text)).read(text, options)
