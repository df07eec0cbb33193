"""Summaries of executions, as the rows of a file."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import msgspec

from ebbtide.export.spreadsheet import Spreadsheet, csv_row
from ebbtide_api.models import ExecutionSummary

_COLUMNS = tuple(ExecutionSummary.model_fields)
_SHEET = Spreadsheet(_COLUMNS)


@dataclass(frozen=True, slots=True)
class Format:
    """One kind of file."""

    media_type: str
    heading: bytes
    encode: Callable[[list[dict[str, Any]]], bytes]


def _rows(summaries: list[dict[str, Any]]) -> bytes:
    return b"".join(csv_row(_cell(summary[name]) for name in _COLUMNS) for summary in summaries)


def _cell(value: Any) -> str:
    if isinstance(value, str):
        return _SHEET.text_cell(value)
    text = "" if value is None else msgspec.json.encode(value).decode()
    # Our own numbers stay numbers, for the spreadsheet to add up.
    return _SHEET.json_cell(text) if isinstance(value, dict | list) else text


FORMATS = {
    "csv": Format("text/csv", _SHEET.heading, _rows),
    "jsonl": Format("application/x-ndjson", b"", msgspec.json.Encoder().encode_lines),
}
