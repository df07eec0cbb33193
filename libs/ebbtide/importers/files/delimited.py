"""CSV and its relatives, as databases, people and spreadsheets save them."""

import csv
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice

import msgspec

from ebbtide.domain.events import MAX_EVENT_BYTES, InvalidEvent
from ebbtide.importers.files.columns import folded, sought_names
from ebbtide.importers.files.noetl import is_noetl
from ebbtide.importers.files.options import ImportOptions
from ebbtide.importers.files.parsed_file import BadRow, ParsedFile, Row
from ebbtide.importers.files.rows import RowMapper, with_paths
from ebbtide.importers.files.text import Text

_DELIMITERS = {",": "commas", ";": "semicolons", "\t": "tabs", "|": "bars"}
_HEADER_WITHIN_ROWS = 50
_OPENING_ROWS = 8
_LONGEST_ROW = 2 * MAX_EVENT_BYTES


@dataclass(frozen=True)
class _Header:
    """The row that names a file's columns, and the delimiter that it uses."""

    delimiter: str
    first_line: int
    last_line: int
    cells: list[str]
    padded: bool
    """A space follows each delimiter, and so belongs to no cell."""


class _RowText:
    """Hands lines to a CSV reader, and keeps those of its current row, which quotes can make endless."""

    def __init__(self, text: Text, skipped: int = 0) -> None:
        self._text, self._skipped = text, skipped
        self._lines: list[str] = []
        self._size = 0

    def __iter__(self) -> Iterator[str]:
        for number, line in islice(enumerate(self._text.lines(), 1), self._skipped, None):
            self._size += len(line)
            if self._size > _LONGEST_ROW:
                cause = f"an event may take {MAX_EVENT_BYTES:,} bytes at most"
                raise _EndlessRow(self._text.name, number - len(self._lines), cause)
            self._lines.append(line)
            yield line

    def take(self) -> str:
        row, self._lines, self._size = "".join(self._lines), [], 0
        return row


class _EndlessRow(BadRow):
    """A row whose open quote swallows more than an event may take."""


def read_delimited(text: Text, options: ImportOptions) -> ParsedFile:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_EVENT_BYTES))
    header = _find_header(text, sought_names(options))
    if header is None:
        return ParsedFile("empty", iter(()))

    def rows() -> Iterator[dict[str, str]]:
        return (row[1] for row in _rows(text, header) if not isinstance(row, BadRow))

    def values_of(name: str) -> Iterator[str]:
        return (row.get(name, "") for row in rows())

    if not options.format and is_noetl(islice(rows(), _OPENING_ROWS)):
        options = replace(options, format="noetl")
    names = [name for name, cell in zip(_keys(header.cells), header.cells, strict=True) if cell]
    mapper = RowMapper(text.name, with_paths(names, options), options, values_of)
    title = "NoETL CSV" if options.format == "noetl" else "CSV"
    details = f"{_DELIMITERS[header.delimiter]}, {text.details}, header on line {header.first_line}"
    return ParsedFile(f"{title} ({details})", _events(text, header, mapper), mapper.columns, mapper.warnings)


def _find_header(text: Text, sought: set[str]) -> _Header | None:
    """The header is the early row that holds most of the names sought, whatever stands above it."""
    best, best_score, endless = None, (0, 0), None
    for delimiter in _DELIMITERS:
        taken = _RowText(text)
        reader = csv.reader(taken, delimiter=delimiter)
        first_line = 1
        try:
            for cells in islice(reader, _HEADER_WITHIN_ROWS):
                taken.take()
                names = [cell.strip().strip('"').strip() for cell in cells]
                found = len(sought.intersection(folded(name[:200]) for name in names))
                if (score := (found, sum(map(bool, names)))) > best_score:
                    padded = len(cells) > 1 and all(cell.startswith(" ") for cell in cells[1:])
                    best, best_score = _Header(delimiter, first_line, reader.line_num, names, padded), score
                first_line = reader.line_num + 1
        except csv.Error:
            pass
        except _EndlessRow as error:
            endless = error
    if best is None and endless:
        raise endless
    return best


def _keys(cells: list[str]) -> list[str]:
    """A distinct key for each column, so that no cell overwrites another in the body."""
    keys: dict[str, None] = {}
    for position, cell in enumerate(cells, 1):
        key = cell or f"column {position}"
        while key in keys:
            key = f"{key} ({position})"
        keys[key] = None
    return list(keys)


def _rows(text: Text, header: _Header) -> Iterator[tuple[int, dict[str, str], str] | BadRow]:
    taken = _RowText(text, header.last_line)
    reader = csv.reader(taken, delimiter=header.delimiter, skipinitialspace=header.padded, strict=True)
    keys = _keys(header.cells)
    unnamed = [key for key, cell in zip(keys, header.cells, strict=True) if not cell]
    width = max(position for position, cell in enumerate(header.cells, 1) if cell)
    while True:
        line = header.last_line + reader.line_num + 1
        try:
            cells = next(reader)
        except StopIteration:
            return
        except csv.Error as error:
            yield BadRow(text.name, line, f"a quoted cell is not closed properly ({error})", taken.take())
            continue
        source = taken.take()
        # The header comes again where exports were joined.
        if not any(map(str.strip, cells)) or cells == header.cells:
            continue
        if len(cells) < width or any(map(str.strip, cells[len(keys) :])):
            cause = f"the header has {width} cells, but this row has {len(cells)}"
            yield BadRow(text.name, line, cause, source)
            continue
        row = dict(zip(keys, cells, strict=False))
        for key in unnamed:
            if not row.get(key, "").strip():
                row.pop(key, None)
        yield line, row, source


def _events(text: Text, header: _Header, mapper: RowMapper) -> Iterator[Row | BadRow]:
    for row in _rows(text, header):
        if isinstance(row, BadRow):
            yield row
            continue
        line, cells, source = row
        try:
            yield line, mapper.event(cells, msgspec.json.encode(cells)), source
        except InvalidEvent as error:
            yield BadRow(text.name, line, str(error), source)
