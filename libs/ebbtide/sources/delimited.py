"""CSV and its relatives, as databases, people and spreadsheets save them."""

import csv
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice

import msgspec

from ebbtide.domain.events import MAX_EVENT_BYTES, Event, InvalidEvent
from ebbtide.sources.columns import Columns, folded, sought_names
from ebbtide.sources.options import ImportOptions
from ebbtide.sources.reading import BadRow, Reading
from ebbtide.sources.text import Text

_DELIMITERS = {",": "commas", ";": "semicolons", "\t": "tabs", "|": "bars"}
_HEADER_WITHIN_ROWS = 50


@dataclass(frozen=True)
class _Header:
    delimiter: str
    first_line: int
    last_line: int
    cells: list[str]
    padded: bool
    """A space follows each delimiter, and so belongs to no cell."""


def read_delimited(text: Text, options: ImportOptions) -> Reading:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_EVENT_BYTES))
    header = _find_header(text, sought_names(options))
    if header is None:
        return Reading("empty", iter(()))

    def values_of(name: str) -> Iterator[str]:
        return (row[1].get(name, "") for row in _rows(text, header) if not isinstance(row, BadRow))

    names = [name for name, cell in zip(_keys(header.cells), header.cells, strict=True) if cell]
    columns = Columns(text.name, names, options, values_of)
    warnings = []
    if "time" not in columns.chosen:
        warnings.append("there is no --time-column, so the time of receipt stands in for each event's")
    details = f"{_DELIMITERS[header.delimiter]}, {text.encoding}, header on line {header.first_line}"
    return Reading(f"CSV ({details})", _events(text, header, columns), columns.chosen, warnings)


def _find_header(text: Text, sought: set[str]) -> _Header | None:
    """The header is the early row that holds most of the names sought, whatever stands above it."""
    best, best_score = None, (0, 0)
    for delimiter in _DELIMITERS:
        reader = csv.reader(text.lines(), delimiter=delimiter)
        first_line = 1
        with suppress(csv.Error):
            for cells in islice(reader, _HEADER_WITHIN_ROWS):
                names = [cell.strip().strip('"').strip() for cell in cells]
                found = len(sought.intersection(folded(name[:200]) for name in names))
                if (score := (found, sum(map(bool, names)))) > best_score:
                    padded = len(cells) > 1 and all(cell.startswith(" ") for cell in cells[1:])
                    best, best_score = _Header(delimiter, first_line, reader.line_num, names, padded), score
                first_line = reader.line_num + 1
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


def _rows(text: Text, header: _Header) -> Iterator[tuple[int, dict[str, str]] | BadRow]:
    lines = islice(text.lines(), header.last_line, None)
    reader = csv.reader(lines, delimiter=header.delimiter, skipinitialspace=header.padded, strict=True)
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
            yield BadRow(text.name, line, f"a quoted cell is not closed properly ({error})")
            continue
        # The header comes again where exports were joined.
        if not any(map(str.strip, cells)) or cells == header.cells:
            continue
        if len(cells) < width or any(map(str.strip, cells[len(keys) :])):
            yield BadRow(text.name, line, f"the header has {width} cells, but this row has {len(cells)}")
            continue
        row = dict(zip(keys, cells, strict=False))
        for key in unnamed:
            if not row.get(key, "").strip():
                row.pop(key, None)
        yield line, row


def _events(text: Text, header: _Header, columns: Columns) -> Iterator[tuple[int, Event] | BadRow]:
    for row in _rows(text, header):
        if isinstance(row, BadRow):
            yield row
            continue
        line, cells = row
        try:
            yield line, columns.event(cells.__getitem__, msgspec.json.encode(cells))
        except InvalidEvent as error:
            yield BadRow(text.name, line, str(error))
