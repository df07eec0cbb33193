import csv
import json

import pytest

from ebbtide.export.spreadsheet import COLUMNS, CUT, MAX_CELL_UNITS, Spreadsheet
from tests.support.rig import LONG_AGO, event


def row(sheet=None, **fields):
    record = {"global_sequence": 1024, "received_at": LONG_AGO} | event("a") | fields
    line = (sheet or Spreadsheet()).encode(json.dumps(record, ensure_ascii=False).encode())
    (cells,) = csv.reader(line.decode().splitlines())
    return dict(zip(COLUMNS, cells, strict=True))


@pytest.mark.parametrize(
    "text",
    [
        *("=1+1", "+1", "-1", "@SUM(A1)", "  =1", "\uff1d1", '"=1', "'quoted"),
        *("9007199254740993", "123456789012", "007", "1e5", "12E345", "1.10", "3-4", "MAR1", "true", "5%"),
    ],
)
def test_what_a_spreadsheet_would_run_or_convert_is_marked_as_text(text):
    assert row(execution_id=text)["execution_id"] == f"'{text}"


@pytest.mark.parametrize("text", ["order-1", "42", "0", 'a "b", c', "é", "march", LONG_AGO])
def test_ordinary_text_is_left_alone(text):
    assert row(execution_id=text)["execution_id"] == text


def test_big_integers_keep_their_digits():
    cells = row(global_sequence=2**60 + 1, body=10**30 + 1)
    assert (cells["global_sequence"], cells["body"]) == (f"'{2**60 + 1}", f"'{10**30 + 1}")


def test_no_separator_or_line_break_starts_a_formula_and_json_keeps_its_value():
    text = "a;=1\n=2\t=3\u2028"
    cells = row(event_type=text, body={"x": text})
    assert cells["event_type"] == "a;'=1\\u000a=2\\u0009=3\\u2028"
    assert ";" not in cells["body"]
    assert json.loads(cells["body"]) == {"x": text}


def test_a_cell_too_long_for_a_spreadsheet_is_cut_and_counted():
    sheet = Spreadsheet()
    body = row(sheet, body="\U0001f30a" * 20_000)["body"]
    assert body.endswith(CUT)
    assert len(body.removesuffix(CUT).encode("utf-16-le")) <= 2 * MAX_CELL_UNITS
    assert "cut: 1" in sheet.warnings()[0]
