"""One sheet of an xlsx workbook, whose cells are read as the text that a CSV file would hold."""

import re
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import datetime
from itertools import islice
from typing import Any

import openpyxl
from openpyxl.styles.numbers import is_datetime

from ebbtide.domain.errors import EbbtideError, UsageError
from ebbtide.importers.files.columns import sought_names
from ebbtide.importers.files.grid import HEADER_WITHIN_ROWS, Cells, Grid, header_score, read_grid
from ebbtide.importers.files.options import ImportOptions
from ebbtide.importers.files.parsed_file import ParsedFile
from ebbtide.importers.files.source import Source

MAX_UNPACKED_BYTES = 512 * 1024 * 1024
MAX_COLUMNS = 2000
MAX_ROWS = 1_048_576
_LEADING_ZEROS = re.compile("0{2,30}")

# It warns of each style and extension that it could not write back, and nothing is written here.
warnings.filterwarnings("ignore", module="openpyxl")


@dataclass(frozen=True)
class _Header:
    """The row of a sheet that names its columns."""

    sheet: Any
    row: int
    names: list[str]
    score: tuple[int, int]


def read_workbook(source: Source, options: ImportOptions) -> ParsedFile:
    sheets = _sheets(source, options.sheet)
    sought = sought_names(options)
    headers = [header for sheet in sheets if (header := _find_header(source.name, sheet, sought))]
    if not headers:
        return ParsedFile("empty", iter(()))
    best, *others = sorted(headers, key=lambda header: -header.score[0])
    if others and others[0].score[0] == best.score[0]:
        raise UsageError(f"{source.name} needs --sheet; {_choices([each.sheet for each in headers])}")

    def rows() -> Iterator[Cells]:
        return islice(_rows(source.name, best.sheet), best.row, None)

    grid = Grid(source.name, best.names, rows, ragged=True, unit="row")
    parsed = read_grid(grid, options, f"xlsx (sheet {best.sheet.title!r}, header in row {best.row})")
    left = ", ".join(repr(each.sheet.title) for each in others)
    passed_over = [f"passed over the sheets {left:.300}; see --sheet"] if others else []
    return replace(parsed, warnings=parsed.warnings + passed_over, part=best.sheet.title)


def _sheets(source: Source, wanted: str | None) -> list[Any]:
    with _library_errors(source.name):
        entries = zipfile.ZipFile(source.seekable()).infolist()
        if not any(entry.filename.startswith("xl/workbook") for entry in entries):
            raise EbbtideError(
                f"{source.name} is a zip archive, but no xlsx workbook; unpack it, or save it as xlsx or CSV"
            )
        if sum(entry.file_size for entry in entries) > MAX_UNPACKED_BYTES:
            raise EbbtideError(
                f"{source.name} unpacks to more than {MAX_UNPACKED_BYTES:,} bytes; save its sheet as CSV"
            )
        book = openpyxl.load_workbook(source.seekable(), read_only=True, data_only=True, keep_links=False)
    sheets = [sheet for sheet in book.worksheets if not wanted or sheet.title.casefold() == wanted.casefold()]
    if wanted and not sheets:
        raise UsageError(f"{source.name} has no sheet {wanted!r}; {_choices(book.worksheets)}")
    return sheets


def _choices(sheets: list[Any]) -> str:
    return f"its sheets are {', '.join(repr(sheet.title) for sheet in sheets):.600}"


def _find_header(name: str, sheet: Any, sought: set[str]) -> _Header | None:
    candidates = []
    for number, cells, _ in islice(_rows(name, sheet), HEADER_WITHIN_ROWS):
        if any(names := [cell.strip() for cell in cells]):
            candidates.append(_Header(sheet, number, names, header_score(names, sought)))
    return max(candidates, key=lambda header: header.score, default=None)


def _rows(name: str, sheet: Any) -> Iterator[Cells]:
    sheet.reset_dimensions()  # Some programs state too small a size, which would cut the sheet short.
    with _library_errors(name):
        for number, row in enumerate(sheet.iter_rows(), 1):
            if number > MAX_ROWS or len(row) > MAX_COLUMNS:
                raise EbbtideError(
                    f"{name}, row {number}: a sheet may have {MAX_ROWS:,} rows and {MAX_COLUMNS:,} columns; "
                    "save it as CSV"
                )
            cells = list(map(_text, row))
            yield number, cells, "\t".join(cells)


def _text(cell: Any) -> str:
    value = cell.value
    if value is None:
        return ""
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, datetime) and value.time() == datetime.min.time():
        return str(value.date() if is_datetime(cell.number_format.lower()) == "date" else value)
    if isinstance(value, int | float):
        digits = str(value).removesuffix(".0")
        padded = digits.isdecimal() and _LEADING_ZEROS.fullmatch(cell.number_format)
        return digits.zfill(len(padded[0])) if padded else digits
    return str(value)


@contextmanager
def _library_errors(name: str) -> Iterator[None]:
    try:
        yield
    except EbbtideError:
        raise
    except Exception as error:  # A damaged workbook makes openpyxl raise almost anything.
        raise EbbtideError(
            f"{name} can't be read as a workbook ({error!s:.200}); save it again, as xlsx or CSV"
        ) from None
