"""Rows of text under a header, as a CSV file and a spreadsheet both have them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import islice

import msgspec

from ebbtide.domain.events import InvalidEvent
from ebbtide.importers.files.columns import folded
from ebbtide.importers.files.noetl import is_noetl
from ebbtide.importers.files.options import ImportOptions
from ebbtide.importers.files.parsed_file import BadRow, ParsedFile, Row
from ebbtide.importers.files.rows import RowMapper, with_paths

HEADER_WITHIN_ROWS = 50
_OPENING_ROWS = 8

Cells = tuple[int, list[str], str]
"""The line on which a row begins, its cells, and its text in the source."""


@dataclass(frozen=True)
class Grid:
    """A header, and a way to read the rows below it as often as needed."""

    name: str
    header: list[str]
    rows: Callable[[], Iterator[Cells | BadRow]]
    ragged: bool = False
    """A row ends with its last filled cell, so its length shows no damage."""
    unit: str = "line"


def header_score(names: list[str], sought: set[str]) -> tuple[int, int]:
    """The header is the early row that holds most of the names sought, whatever stands above it."""
    return len(sought.intersection(folded(name[:200]) for name in names)), sum(map(bool, names))


def read_grid(grid: Grid, options: ImportOptions, title: str) -> ParsedFile:
    def rows() -> Iterator[dict[str, str]]:
        return (row[1] for row in _keyed(grid) if not isinstance(row, BadRow))

    def values_of(name: str) -> Iterator[str]:
        return (row.get(name, "") for row in rows())

    if not options.format and is_noetl(islice(rows(), _OPENING_ROWS)):
        options = replace(options, format="noetl")
    names = [name for name, cell in zip(distinct_keys(grid.header), grid.header, strict=True) if cell]
    mapper = RowMapper(grid.name, with_paths(names, options), options, values_of)
    return mapper.parsed(f"NoETL {title}" if options.format == "noetl" else title, _events(grid, mapper))


def distinct_keys(headings: list[str]) -> list[str]:
    """A distinct key for each column, so that no cell overwrites another in the body."""
    keys: dict[str, None] = {}
    for position, heading in enumerate(headings, 1):
        key = heading or f"column {position}"
        while key in keys:
            key = f"{key} ({position})"
        keys[key] = None
    return list(keys)


def _keyed(grid: Grid) -> Iterator[tuple[int, dict[str, str], str] | BadRow]:
    header, keys = grid.header, distinct_keys(grid.header)
    named = {key for key, heading in zip(keys, header, strict=True) if heading}
    width = max(position for position, heading in enumerate(header, 1) if heading)
    for found in grid.rows():
        if isinstance(found, BadRow):
            yield found
            continue
        line, cells, source = found
        # The header comes again where exports were joined.
        if not any(map(str.strip, cells)) or cells == header:
            continue
        if grid.ragged:
            cells = cells + [""] * (width - len(cells))
            if len(cells) > len(keys):
                keys = distinct_keys(header + [""] * (len(cells) - len(header)))
        elif len(cells) < width or any(map(str.strip, cells[len(keys) :])):
            if cells == ["```"]:  # The end of a table that was copied from Markdown.
                continue
            cause = f"the header has {width} cells, but this row has {len(cells)}"
            yield BadRow(grid.name, line, cause, source)
            continue
        row = dict(zip(keys, cells, strict=False))
        if len(row) > len(named):
            row = {key: cell for key, cell in row.items() if key in named or cell.strip()}
        yield line, row, source


def _events(grid: Grid, mapper: RowMapper) -> Iterator[Row | BadRow]:
    for row in _keyed(grid):
        if isinstance(row, BadRow):
            yield row
            continue
        line, cells, source = row
        try:
            yield line, mapper.event(cells, msgspec.json.encode(cells)), source
        except InvalidEvent as error:
            yield BadRow(grid.name, line, str(error), source, grid.unit)
