from collections.abc import Callable
from typing import Any

import pytest

from ebbtide.domain.errors import EbbtideError, UsageError
from ebbtide.importers.files.parsed_file import BadRow

Read = Callable[..., list[dict[str, Any]]]

COLUMNS = {"execution_id": "Case ID", "event_type": "Step", "time": "At"}
HEADER = "Case ID,Step,At,Who\n"
ROWS = "NA,Open,2024-03-04 09:15:00,Zoë\n007,Open,2024-03-05 10:00:00,€5\nNA,Close,2024-03-25 17:05:10,\n"
CLEAN = HEADER + ROWS


def test_row_becomes_an_event_whose_body_keeps_every_cell_as_text(events_of: Read) -> None:
    (event,) = events_of(
        'Case ID,Step,At,Flow,Up,Order,Row\n007,Close,2024-03-04 09:15:00,pay,3,"a,\nb",1.50\n',
        columns=COLUMNS | {"workflow": "Flow", "parent_id": "Up", "event_id": "Row"},
        label_columns=("Up",),
        endings=(("close", "completed"),),
        workflow="unused",
    )
    assert event.pop("body") == {
        "Case ID": "007",
        "Step": "Close",
        "At": "2024-03-04 09:15:00",
        "Flow": "pay",
        "Up": "3",
        "Order": "a,\nb",
        "Row": "1.50",
    }
    assert event == {
        "execution_id": "007",
        "event_type": "Close",
        "event_id": "1.50",
        "time": "2024-03-04T09:15:00Z",
        "outcome": "completed",
        "workflow": "pay",
        "parent_id": "3",
        "labels": {"Up": "3"},
    }


SPELLINGS: dict[str, str | bytes] = {
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "padded": CLEAN.replace(",", ", "),
    "bom": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "utf-16 without a mark": CLEAN.encode("utf-16-be"),
    "windows-1252": CLEAN.encode("cp1252"),
    "windows-1252 after a long plain start": (HEADER + ",,,\n" * 100_000 + ROWS).encode("cp1252"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "blank rows": CLEAN.replace("\n", "\n\n,,,\n  \n"),
    "title": "Tickets, by step, by day, by hand, in full\nStep,all\n\n" + CLEAN,
    "code fence": f"```csv\n{CLEAN}```\n",
    "separator line": "sep=;\n" + CLEAN.replace(",", ";"),
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "header spaces": "Case ID ,Step ,At ,Who \n" + ROWS,
    "joined exports": "\ufeff" + CLEAN + "\ufeff" + HEADER,
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_file_saved_another_way_gives_the_same_events(events_of: Read, spelling: str) -> None:
    clean = events_of(CLEAN, columns=COLUMNS)
    assert [event["execution_id"] for event in clean] == ["NA", "007", "NA"]
    assert events_of(SPELLINGS[spelling], columns=COLUMNS) == clean


def test_columns_are_found_whatever_their_case_and_spacing(events_of: Read) -> None:
    assert len(events_of("case_id,STEP,at,who\n" + ROWS, columns=COLUMNS)) == 3


def test_columns_named_as_fields_need_no_option(events_of: Read) -> None:
    (event,) = events_of("Execution ID,event_type\na,b\n")
    assert (event["execution_id"], event["event_type"]) == ("a", "b")


def test_options_supply_what_the_file_lacks(events_of: Read) -> None:
    (event,) = events_of("Step\nOpen\n", columns={"event_type": "Step"}, execution_id="run", workflow="pay")
    assert (event["execution_id"], event["workflow"]) == ("run", "pay")


def test_cells_under_equal_or_blank_headings_are_all_kept(events_of: Read) -> None:
    (event,) = events_of("execution_id,event_type,x,x,\na,b,1,2,3\n")
    assert list(event["body"].values()) == ["a", "b", "1", "2", "3"]


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        (b",Open,2024-03-04,x\n", "`Case ID` is empty"),
        (b"1,Open,soon,x\n", "`At` holds 'soon'"),
        (b"1,Op", "this row has 2"),
        (b"1,Open,2024-03-04,Smith, Ann\n", "this row has 5"),
        (b'1,Open,2024-03-04,"x\n2,Open,2024-03-04,y\n', "not closed"),
        (b"a\x1bb,Open,2024-03-04,x\n", "control character"),
        (b"1,Open,2024-03-04,\xff\n", "--encoding"),
        pytest.param(b"1,Open,2024-03-04," + b"x" * 5_000_000, "4,194,304", id="huge"),
    ],
)
def test_bad_row_is_named_by_file_line_and_cause(events_of: Read, row: bytes, cause: str) -> None:
    above = f'Title\n{HEADER}1,Open,2024-03-04,"Zoë on\ntwo lines"\n'.encode()
    with pytest.raises(BadRow, match=f"export, line 5: .*{cause}"):
        events_of(above + row, columns=COLUMNS)


def test_missing_option_is_named_with_the_columns_to_choose_from(events_of: Read) -> None:
    with pytest.raises(UsageError, match=r"--execution-column and --type-column.*'Matter', 'Deed'"):
        events_of("Matter,Deed,At,Who\n" + ROWS)


@pytest.mark.parametrize(
    "header",
    [
        "case:concept:name,concept:name,time:timestamp",
        "Case ID,Activity,Timestamp",
        "RUN_ID,Event,created_at",
    ],
)
def test_common_column_names_need_no_option(events_of: Read, header: str) -> None:
    (event,) = events_of(f"{header}\n7,Open,2024-03-04 09:15:00\n")
    assert (event["execution_id"], event["event_type"], event["time"]) == (
        "7",
        "Open",
        "2024-03-04T09:15:00Z",
    )


def test_misspelt_column_gets_a_suggestion(events_of: Read) -> None:
    with pytest.raises(UsageError, match="no column 'Stepp' for --type-column; did you mean 'Step'"):
        events_of(CLEAN, columns=COLUMNS | {"event_type": "Stepp"})


@pytest.mark.parametrize(
    ("content", "named"),
    [
        (b"PK\x03\x04rest", "as xlsx or CSV"),
        (b"PAR1rest", "can't be read as Parquet"),
        (b"\xd0\xcf\x11\xe0", "xls workbook"),
        (b"SQLite format 3\0", "SQLite database"),
        (b"BZh61AY&SY", "bzip2 -dc"),
        ('<?xml version="1.0"?>\n<log/>'.encode("utf-16"), "is XML"),
        (b'\n<log xes.version="1.0">\n<trace/></log>', "is XML"),
        (b"<html><body><table>", "is XML or HTML"),
    ],
)
def test_format_that_is_not_read_is_refused_by_name(events_of: Read, content: bytes, named: str) -> None:
    with pytest.raises(EbbtideError, match=named):
        events_of(content)


def test_headings_in_angle_brackets_are_no_xml(events_of: Read) -> None:
    assert len(events_of("<CASE>,<STEP>\n1,a\n")) == 1


def test_blank_type_takes_the_default_that_the_refusal_names(events_of: Read) -> None:
    table = "run,step\n1,open\n1,\n"
    with pytest.raises(BadRow, match=r"line 3: `step` is empty.*--default-type"):
        events_of(table)
    events = events_of(table, default_type="log")
    assert [(each["event_type"], each["body"]["step"]) for each in events] == [("open", "open"), ("log", "")]


@pytest.mark.parametrize(
    ("cell", "option", "ends"),
    [("6.0", "6", True), ("6,0", "6", True), ("6", "6.0", True), ("60", "6", False), ("6.000", "6", False)],
)
def test_whole_number_ends_a_case_with_or_without_its_point(
    events_of: Read, cell: str, option: str, ends: bool
) -> None:
    (event,) = events_of(f"run;step\n1;{cell}\n", endings=((option, "completed"),))
    assert (event["event_type"], "outcome" in event) == (cell, ends)


def test_types_that_differ_only_by_their_point_can_end_in_two_ways(events_of: Read) -> None:
    events = events_of("run,step\n1,6\n2,6.0\n", endings=(("6", "completed"), ("6.0", "failed")))
    assert [event["outcome"] for event in events] == ["completed", "failed"]


def test_order_of_day_and_month_is_taken_from_a_later_row(events_of: Read) -> None:
    events = events_of(HEADER + "1,a,03/04/2024,\n" * 2000 + "1,b,03/25/2024,\n", columns=COLUMNS)
    assert [event["time"][:10] for event in events] == ["2024-03-04"] * 2000 + ["2024-03-25"]
