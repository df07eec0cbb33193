"""A query's rows as text, JSON or CSV. DuckDB spells each value, so none is rounded on the way."""

import re
from collections.abc import Callable, Iterator, Sequence
from itertools import chain, islice

import msgspec
import pyarrow as pa
from duckdb import DuckDBPyRelation

from ebbtide.domain.errors import EbbtideError
from ebbtide.export.spreadsheet import Spreadsheet, csv_row

_ROWS_AT_ONCE = 2048
_NUMBER = re.compile(r"U?(TINY|SMALL|BIG|HUGE)INT|U?INTEGER|FLOAT|DOUBLE|DECIMAL\(\d+,\d+\)")
_NO_TEXT = re.compile(rf"{_NUMBER.pattern}|BOOLEAN|DATE|TIME(STAMP)?( WITH TIME ZONE|_\w+)?")
_NESTED = re.compile(r"JSON|(STRUCT|MAP|UNION)\(.*|.*\]", re.DOTALL)
_NOT_FINITE = re.compile(r'("(?:[^"\\]|\\.)*+")|-?Infinity|NaN')

Rows = list[tuple[str | None, ...]]


def is_number(kind: object) -> bool:
    return _NUMBER.fullmatch(str(kind)) is not None


def text_pages(result: DuckDBPyRelation) -> Iterator[Rows]:
    return _pages(result, lambda column, _: column)


def json_lines(result: DuckDBPyRelation) -> Iterator[bytes]:
    names, rows = _distinct(result.columns), chain.from_iterable(_pages(result, _as_json))
    return (msgspec.json.encode(dict(zip(names, map(_json_value, row), strict=True))) for row in rows)


def csv_lines(result: DuckDBPyRelation, sheet: Spreadsheet) -> Iterator[bytes]:
    """Only what may hold users' text is guarded, so that a number or a date stays one."""
    guards: list[Callable[[str], str]] = [
        str if _NO_TEXT.fullmatch(kind) else sheet.json_cell if _NESTED.fullmatch(kind) else sheet.text_cell
        for kind in map(str, result.types)
    ]
    pages = _pages(result, lambda column, kind: _as_json(column, kind) if _NESTED.fullmatch(kind) else column)
    lines = (
        csv_row("" if cell is None else guard(cell) for guard, cell in zip(guards, row, strict=True))
        for row in chain.from_iterable(pages)
    )
    return chain([sheet.heading], lines)


def _pages(result: DuckDBPyRelation, spell: Callable[[str, str], str]) -> Iterator[Rows]:
    """The first page is fetched at once, even if empty, so that most failures come before any output."""
    # Columns are taken by number, as their names may repeat or be users' text.
    columns = (f"({spell(f'#{n}', str(kind))})::VARCHAR AS c{n}" for n, kind in enumerate(result.types, 1))
    pages = _streamed(result.project(", ".join(columns)))
    return chain([next(pages, [])], pages)


def _streamed(result: DuckDBPyRelation) -> Iterator[Rows]:
    """Every page but the last is full, though DuckDB's threads may each hand over only a few rows."""
    try:
        batches = result.to_arrow_reader(_ROWS_AT_ONCE)
        rows = (row for batch in batches for row in zip(*batch.to_pydict().values(), strict=True))
        while page := list(islice(rows, _ROWS_AT_ONCE)):
            yield page
    except (OSError, pa.ArrowException) as error:
        raise EbbtideError(str(error)) from None


def _as_json(column: str, kind: str) -> str:
    if kind == "JSON":
        return column  # `to_json` would round its long decimals.
    if kind in ("TIMESTAMP", "TIMESTAMP WITH TIME ZONE"):
        return rf"to_json(regexp_replace({column}::TIMESTAMP::VARCHAR, ' ([\d:.]+)$', 'T\1Z'))"
    return f"to_json({column})"


def _json_value(text: str | None) -> msgspec.Raw | None:
    if text is None:
        return None
    if "NaN" in text or "Infinity" in text:
        text = _NOT_FINITE.sub(lambda match: match[1] or "null", text)
    # JSON can hold a line break only between its values.
    return msgspec.Raw(text.replace("\n", " ").replace("\r", " "))


def _distinct(names: Sequence[str]) -> list[str]:
    """A repeated name is numbered, as DuckDB does in a file."""
    found: dict[str, None] = {}
    for name in names:
        free, number = name, 0
        while free in found:
            number += 1
            free = f"{name}_{number}"
        found[free] = None
    return list(found)
