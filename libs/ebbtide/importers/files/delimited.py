"""CSV and its relatives, as databases, people and spreadsheets save them."""

import csv
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice

from ebbtide.domain.events import MAX_EVENT_BYTES
from ebbtide.importers.files.columns import sought_names
from ebbtide.importers.files.grid import HEADER_WITHIN_ROWS, Cells, Grid, header_score, read_grid
from ebbtide.importers.files.options import ImportOptions
from ebbtide.importers.files.parsed_file import BadRow, ParsedFile
from ebbtide.importers.files.text import Text

_DELIMITERS = {",": "commas", ";": "semicolons", "\t": "tabs", "|": "bars"}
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
    details = f"{_DELIMITERS[header.delimiter]}, {text.details}, header on line {header.first_line}"
    return read_grid(Grid(text.name, header.cells, partial(_rows, text, header)), options, f"CSV ({details})")


def _find_header(text: Text, sought: set[str]) -> _Header | None:
    best, best_score, endless = None, (0, 0), None
    for delimiter in _DELIMITERS:
        taken = _RowText(text)
        reader = csv.reader(taken, delimiter=delimiter)
        first_line = 1
        try:
            for cells in islice(reader, HEADER_WITHIN_ROWS):
                taken.take()
                names = [cell.strip().strip('"').strip() for cell in cells]
                if (score := header_score(names, sought)) > best_score:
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


def _rows(text: Text, header: _Header) -> Iterator[Cells | BadRow]:
    taken = _RowText(text, header.last_line)
    reader = csv.reader(taken, delimiter=header.delimiter, skipinitialspace=header.padded, strict=True)
    while True:
        line = header.last_line + reader.line_num + 1
        try:
            cells = next(reader)
        except StopIteration:
            return
        except csv.Error as error:
            yield BadRow(text.name, line, f"a quoted cell is not closed properly ({error})", taken.take())
        else:
            yield line, cells, taken.take()
