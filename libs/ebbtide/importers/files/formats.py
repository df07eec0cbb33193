"""The formats that can be imported, and how each is recognised."""

import re
from dataclasses import replace
from itertools import islice

from ebbtide.importers.files.cloudevents import is_cloudevent
from ebbtide.importers.files.delimited import read_delimited
from ebbtide.importers.files.flat import read_flat
from ebbtide.importers.files.native import is_native, read_native
from ebbtide.importers.files.noetl import is_noetl
from ebbtide.importers.files.objects import Item, objects
from ebbtide.importers.files.openlineage import is_openlineage, read_openlineage
from ebbtide.importers.files.options import ImportOptions
from ebbtide.importers.files.parsed_file import ParsedFile
from ebbtide.importers.files.temporal import is_temporal, read_temporal
from ebbtide.importers.files.text import Text

FORMATS = {
    "native": read_native,
    "temporal": read_temporal,
    "openlineage": read_openlineage,
    "noetl": read_flat,
    "cloudevents": read_flat,
    "json": read_flat,
    "csv": read_delimited,
}

_JSON = re.compile(r'\s*(\{|\[\s*(\{|\]|$))|.*^\s*(\{\s*"\w+"\s*:|[{\[]\s*$)', re.DOTALL | re.MULTILINE)
_OPENING_LINES = 2
_OPENING_OBJECTS = 8


def read(text: Text, options: ImportOptions) -> ParsedFile:
    if options.format in (None, "noetl") and not _looks_like_json(text):
        return read_delimited(text, options)
    name = options.format or _json_format(text, options)
    # A native reader that was only guessed at says so in its refusals.
    return FORMATS[name](text, options if name == "native" else replace(options, format=name))


def _looks_like_json(text: Text) -> bool:
    # The second line counts too, so that a damaged first one is reported as that, and not as a table.
    lines = [line[:200] for line in text.head().split("\n") if line.strip()]
    return _JSON.match("\n".join(lines[:_OPENING_LINES])) is not None


def _json_format(text: Text, options: ImportOptions) -> str:
    items = (item.fields for item in objects(text, options) if isinstance(item, Item) and item.fields)
    opening = list(islice(items, _OPENING_OBJECTS))
    if not opening or is_native(opening[0], options):
        return "native"
    if any(map(is_cloudevent, opening)):
        return "cloudevents"
    if any(map(is_temporal, opening)):
        return "temporal"
    if any(map(is_openlineage, opening)):
        return "openlineage"
    return "noetl" if is_noetl(opening) else "json"
