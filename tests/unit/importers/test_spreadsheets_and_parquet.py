import gzip
import io
import zipfile
from datetime import UTC, date, datetime, time
from decimal import Decimal

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from ebbtide.domain.errors import EbbtideError, UsageError
from ebbtide.importers.files import workbook
from ebbtide.importers.files.parsed_file import BadRow

HEADER = ["Case", "Activity", "Timestamp"]
AT = datetime.fromisoformat("2024-03-04 09:15:00")


def xlsx(*rows, formats=(), **more_sheets):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    for cell, number_format in dict(formats).items():
        book.active[cell].number_format = number_format
    for title, others in more_sheets.items():
        sheet = book.create_sheet(title, 0)
        for row in others:
            sheet.append(row)
    book.save(saved := io.BytesIO())
    return saved.getvalue()


def with_sheet_text(content, old, new):
    with zipfile.ZipFile(io.BytesIO(content)) as book, zipfile.ZipFile(saved := io.BytesIO(), "w") as copy:
        assert old in book.read("xl/worksheets/sheet1.xml")
        for name in book.namelist():
            copy.writestr(name, book.read(name).replace(old, new) if "sheet1" in name else book.read(name))
    return saved.getvalue()


def parquet(**columns):
    pq.write_table(pa.table(columns), saved := io.BytesIO(), row_group_size=50)
    return saved.getvalue()


def test_sheet_gives_the_events_of_the_same_table_as_csv(events_of):
    book = xlsx(
        ["Tickets"],
        [],
        [*HEADER, "Paid"],
        [7, 6.0, AT, True, None, "note"],
        [],
        ["NA", "Zoë", AT.replace(hour=0, minute=0)],
        formats={"A4": "000"},
    )
    table = "Case,Activity,Timestamp,Paid,,\n007,6,2024-03-04 09:15:00,TRUE,,note\n"
    table += "NA,Zoë,2024-03-04 00:00:00,,,\n"
    ends = {"endings": (("6", "completed"),)}
    assert events_of(book, **ends) == events_of(table, **ends)
    assert events_of(book, **ends)[0]["outcome"] == "completed"


def test_date_cell_and_clock_cell_make_one_time(events_of):
    (event,) = events_of(xlsx(["case", "step", "Date", "Time"], [1, "a", date(2024, 3, 4), time(9, 15)]))
    assert (event["time"], event["body"]["Date"]) == ("2024-03-04T09:15:00Z", "2024-03-04")


def test_sheet_is_chosen_by_its_columns_or_else_by_name(events_of, warnings_of):
    book = xlsx(HEADER, [1, "a", AT], Notes=[["Read me"]], Empty=[])
    assert len(events_of(book)) == 1
    assert "passed over the sheets 'Notes';" in warnings_of(book)
    book = xlsx(HEADER, [1, "a", AT], May=[HEADER, [2, "b", AT]])
    with pytest.raises(UsageError, match="needs --sheet; its sheets are 'May', 'Sheet'"):
        events_of(book)
    with pytest.raises(UsageError, match="no sheet 'June'"):
        events_of(book, sheet="June")
    assert [event["execution_id"] for event in events_of(book, sheet="may")] == ["2"]


def test_sheet_that_understates_its_size_is_read_whole(events_of):
    book = with_sheet_text(xlsx(HEADER, [1, "a", AT], [2, "b", AT]), b'ref="A1:C3"', b'ref="A1:B2"')
    assert [event["time"] for event in events_of(book)] == ["2024-03-04T09:15:00Z"] * 2


def test_bad_row_is_named_as_the_user_counts_it(events_of):
    with pytest.raises(BadRow, match="row 4: `Case` is empty"):
        events_of(xlsx([], HEADER, [], [None, "a", AT]))
    with pytest.raises(BadRow, match="row 2: `case` is empty"):
        events_of(parquet(case=[1.0, float("nan")], step=["a", "b"]))


def test_workbook_past_a_limit_or_damaged_is_refused(events_of, monkeypatch):
    book = xlsx(HEADER, [1, "a", AT])
    monkeypatch.setattr(workbook, "MAX_ROWS", 100)
    for old, new, cause in (
        (b'r="C2"', b'r="XFD2"', "2,000 columns"),
        (b'<row r="2"', b'<row r="2000000000"', "100 rows"),
        (b"</sheetData>", b"", "can't be read as a workbook"),
    ):
        with pytest.raises(EbbtideError, match=cause):
            events_of(with_sheet_text(book, old, new))
    with pytest.raises(EbbtideError, match="unpack it first"):
        events_of(gzip.compress(book))
    monkeypatch.setattr(workbook, "MAX_UNPACKED_BYTES", 1000)
    with pytest.raises(EbbtideError, match="unpacks to more than 1,000 bytes"):
        events_of(book)


def test_parquet_row_keeps_its_values_and_their_types(events_of):
    nanos = pa.array([1709543700_123456789], pa.timestamp("ns", "Europe/Rome"))
    content = parquet(
        case_id=[2**63 - 1],
        activity=pa.array([6.0]),
        timestamp=nanos,
        price=[Decimal("1.50")],
        raw=[b"\xff"],
        more=[{"at": [AT.replace(tzinfo=UTC)], "mean": float("nan"), "top": float("-inf"), "none": None}],
        kind=pa.array(["é"]).dictionary_encode(),
    )
    (event,) = events_of(content, endings=(("6", "completed"),), label_columns=("more.top", "kind"))
    assert (event["execution_id"], event["event_type"], event["outcome"]) == (
        str(2**63 - 1),
        "6",
        "completed",
    )
    assert (event["time"], event["labels"]) == ("2024-03-04T09:15:00.123456789Z", {"kind": "é"})
    assert event["body"] == {
        "case_id": 2**63 - 1,
        "activity": 6.0,
        "timestamp": "2024-03-04 10:15:00.123456789+0100",
        "price": 1.5,
        "raw": "/w==",
        "more": {"at": ["2024-03-04 09:15:00.000000Z"], "mean": "NaN", "top": "-Infinity", "none": None},
        "kind": "é",
    }


def test_parquet_of_text_gives_the_events_of_the_same_table_as_csv(events_of):
    rows = [(str(n), "a", "03/04/2024") for n in range(150)] + [("x", "b", "25/04/2024")]
    content = parquet(**dict(zip(HEADER, zip(*rows, strict=True), strict=True)))
    assert events_of(content) == events_of("\n".join(map(",".join, [HEADER, *rows])))
    with pytest.raises(EbbtideError, match="can't be read as Parquet"):
        events_of(content[:-9])
