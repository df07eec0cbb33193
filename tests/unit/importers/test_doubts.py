"""Ids and times that a file's user may not mean as they are read."""

import json

import pytest

from ebbtide.domain.errors import UsageError
from ebbtide.importers.files.doubts import doubts_against
from ebbtide.importers.files.parsed_file import BadRow
from ebbtide.importers.files.tally import Outline

ENDS = {"endings": (("done", "completed"),)}
TWO_DAGS = "dag_id,run_id,event,ts\npay,daily,broke,2024-03-04\nship,daily,done,2024-03-05\n"


def test_id_with_two_workflows_is_warned_about_with_the_option_that_parts_them(events_of, warnings_of):
    said = warnings_of(TWO_DAGS, **ENDS)
    assert "1, such as 'daily' with 'pay' and 'ship'" in said
    assert "--execution-column 'dag_id+run_id'" in said
    joined = {
        "columns": {"execution_id": "dag_id+run_id"},
        "endings": (*ENDS["endings"], ("broke", "failed")),
    }
    assert warnings_of(TWO_DAGS, **joined) == ""
    assert [(e["execution_id"], e["workflow"], e["outcome"]) for e in events_of(TWO_DAGS, **joined)] == [
        ("pay/daily", "pay", "failed"),
        ("ship/daily", "ship", "completed"),
    ]


def test_default_workflow_is_no_second_one(warnings_of):
    table = "run,step,workflow,ts\n1,a,pay,2024-03-04\n1,done,,2024-03-04\n"
    assert warnings_of(table, workflow="other", **ENDS) == ""


def test_different_cells_never_join_into_one_id(events_of):
    events = events_of("a,b,step\nx/y,z,s\nx,y/z,s\nx%2Fy,z,s\n", columns={"execution_id": "a + b"})
    assert [event["execution_id"] for event in events] == ["x%2Fy/z", "x/y%2Fz", "x%252Fy/z"]


def test_joined_id_reaches_nested_fields_and_needs_every_part(events_of):
    columns = {"execution_id": "m.shop+m.n"}
    (event,) = events_of('{"m": {"shop": "a", "n": 1}, "step": "s"}', columns=columns)
    assert event["execution_id"] == "a/1"
    with pytest.raises(BadRow, match=r"line 3: `m\.n` is empty"):
        events_of('m,step\n"{""shop"":1,""n"":2}",s\n"{""shop"":1}",s\n', columns=columns)
    with pytest.raises(UsageError, match="no column 'rnu'"):
        events_of(TWO_DAGS, columns={"execution_id": "dag_id+rnu"})


def test_column_with_a_plus_in_its_name_is_one_column(events_of):
    (event,) = events_of("a,b,a+b,step\n1,2,3,s\n", columns={"execution_id": "a+b"})
    assert event["execution_id"] == "3"


def test_prefix_goes_before_every_execution_id(events_of):
    line = json.dumps({"execution_id": 2, "event_type": "a", "parent_id": 1, "refs": [3], "body": "2"})
    (event,) = events_of(line, execution_prefix="eu-")
    assert [event[key] for key in ("execution_id", "parent_id", "refs", "body")] == [
        "eu-2",
        "eu-1",
        ["eu-3"],
        "2",
    ]
    with pytest.raises(BadRow, match=r"with its prefix.*limit is 512"):
        events_of(line, execution_prefix="x" * 512)


@pytest.mark.parametrize(
    ("ids", "rounded"),
    [
        (["7", "2.50031E+14"], True),
        (["2,5E+15"], True),
        (["3E+11"], True),
        (["543942402780693000", "543942402780694000"], True),
        (["543942402780693000", "543942402780694123"], False),
        (["1234567890123450"], False),
        (["1e5", "3e45", "a-1e+5x", "1.5"], False),
    ],
)
def test_ids_that_a_spreadsheet_rounded_are_warned_about(warnings_of, ids, rounded):
    table = "case;step\n" + "".join(f"{name};a\n" for name in ids)
    assert ("look rounded" in warnings_of(table, execution_prefix="eu")) == rounded


def test_blank_and_unset_times_are_counted(events_of, warnings_of):
    times = ["2024-03-04", "", "NULL", "0000-00-00 00:00:00", "0001-01-01T00:00:00Z", "1970-01-01 01:00"]
    table = "case,step,time\n" + "".join(f"1,done,{time}\n" for time in times)
    blank, unset = warnings_of(table, **ENDS).splitlines()
    assert "blank time: 3;" in blank
    assert "unset time: 2;" in unset
    assert ["time" in event for event in events_of(table)] == [True, False, False, False, True, True]


def test_run_that_starts_again_is_not_counted_as_finished(warnings_of):
    table = "run,step,time\n1,START,2024-03-04\n1,done,2024-03-05\n1,START,2024-03-06\n"
    assert "no execution finishes" in warnings_of(table, **ENDS)
    assert warnings_of(table + "1,done,2024-03-07\n", **ENDS) == ""


def outline(start, end=None, workflow=None):
    return Outline("2", workflow, *(day and f"2024-03-0{day}T00:00:00Z" for day in (start, end)))


@pytest.mark.parametrize(
    ("one", "other", "said"),
    [
        (outline(1, 2, "pay"), outline(1, 2, "ship"), "another workflow"),
        (outline(1, 2), outline(3), "another start and end"),
        (outline(1, 3), outline(2, 4), "another start and end"),
        (outline(1, 2, "pay"), outline(1, 2), None),
        (outline(1), outline(2, 3), None),
        (outline(1, 3), outline(2, 3), None),
        (outline(1, 2), outline(None), None),
    ],
)
def test_another_execution_of_one_id_is_told_from_a_piece_of_the_same(one, other, said):
    for ours, known in ((one, other), (other, one)):
        doubts = list(doubts_against([ours], {"2": known}, "there"))
        assert [said in doubt for doubt in doubts] == ([True] if said else [])


def test_id_that_gained_a_point_stays_as_written_with_a_warning(events_of, warnings_of):
    assert "so '2' is another execution" in warnings_of("case,step\n2.0,a\n")
    assert events_of("case,step\n2.0,a\n")[0]["execution_id"] == "2.0"
