"""The formats that can be imported, and how each is recognised."""

import re
from dataclasses import replace
from itertools import islice

from ebbtide.domain.errors import EbbtideError, UsageError
from ebbtide.importers.files.cloudevents import is_cloudevent
from ebbtide.importers.files.delimited import read_delimited
from ebbtide.importers.files.flat import read_flat
from ebbtide.importers.files.native import is_native, read_native
from ebbtide.importers.files.noetl import is_noetl
from ebbtide.importers.files.objects import Item, objects
from ebbtide.importers.files.openlineage import is_openlineage, read_openlineage
from ebbtide.importers.files.options import ImportOptions
from ebbtide.importers.files.parsed_file import ParsedFile
from ebbtide.importers.files.source import Source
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
_MARKUP = re.compile(r"\s*<(\?xml|!doctype|!--|[a-z][\w:.-]*(\s+[\w:.-]+\s*=|\s*/?>\s*(<|$)))", re.I)
_CONVERT = "convert it to CSV, JSON or Parquet"
_NOT_READ = {
    rb"\xd0\xcf\x11\xe0": "an xls workbook, or one with a password; save it as plain xlsx or as CSV",
    rb"\xfd7zX": "compressed with xz; pipe it through `xz -dc`",
    rb"BZh[1-9]1AY": "compressed with bzip2; pipe it through `bzip2 -dc`",
    rb"\x04\x22\x4d\x18": "compressed with lz4; pipe it through `lz4 -dc`",
    rb"7z\xbc\xaf": "a 7z archive; unpack it",
    rb"SQLite format 3\0": "an SQLite database; export its table with `sqlite3 -csv -header`",
    rb"PGDMP": "a PostgreSQL dump; restore it, and import the table by its postgresql:// URL",
    rb"Obj\x01": f"Avro; {_CONVERT}",
    rb"ARROW1\0": f"an Arrow file; {_CONVERT}",
    rb"%PDF-": "a PDF document; export the events as CSV or JSON",
}
_OPENING_LINES = 2
_OPENING_OBJECTS = 8


def read(source: Source, options: ImportOptions) -> ParsedFile:
    # These two libraries take longer to load than a small file takes to import.
    if source.head.startswith(b"PK\x03\x04"):
        from ebbtide.importers.files.workbook import read_workbook

        return read_workbook(source, options)
    if options.sheet:
        raise UsageError(f"--sheet is for an xlsx workbook, which {source.name} is not")
    if source.head.startswith(b"PAR1"):
        from ebbtide.importers.files.parquet import read_parquet

        return read_parquet(source, options)
    for magic, what in _NOT_READ.items():
        if re.match(magic, source.head):
            raise EbbtideError(f"{source.name} is {what}")
    return _read_text(Text(source, options.encoding), options)


def _read_text(text: Text, options: ImportOptions) -> ParsedFile:
    if options.format != "csv" and _MARKUP.match(text.head()):
        raise EbbtideError(f"{text.name} is XML or HTML, which is not read; {_CONVERT}")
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
