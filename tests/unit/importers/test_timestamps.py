import json
from typing import Any
from zoneinfo import ZoneInfo

import pytest

from ebbtide.importers.files.options import ImportOptions
from ebbtide.importers.files.timestamps import TimeReader


def read(*column: str, **options: Any) -> list[str]:
    reader = TimeReader(ImportOptions(**options), lambda: column)
    return [reader.read(text) for text in column]


@pytest.mark.parametrize(
    "text",
    [
        "2024-03-25T17:05:00Z",
        "2024-03-25 17:05",
        "2024-03-25 18:05:00+01",
        "2024-03-25T22:35:00+0530",
        "2024-03-25 17:05:00 UTC",
        "2024/3/25 17:05:00",
        "25/03/2024 17:05:00",
        "25.03.2024 17:05",
        "3/25/2024 5:05 PM",
        "25 Mar 2024 17:05",
        "25-MAR-2024 17:05:00",
        "March 25, 2024 5:05pm",
        "Mon, 25 Mar 2024 17:05:00 GMT",
        "Mon Mar 25 2024 20:05:00 GMT+0300",
        "20240325170500",
        "1711386300",
        "1711386300.0",
        "1711386300000",
        "1711386300000000",
        "1711386300000000000",
    ],
)
def test_usual_spellings_give_the_same_instant(text: str) -> None:
    assert read(text) == ["2024-03-25T17:05:00Z"]


@pytest.mark.parametrize(
    "text", ["2024-03-25 17:05:00.123456789", "25.03.2024 17:05:00,123456789", "1711386300123456789"]
)
def test_every_digit_of_a_fraction_is_kept(text: str) -> None:
    assert read(text) == ["2024-03-25T17:05:00.123456789Z"]


def test_timezone_applies_only_to_times_without_one() -> None:
    column = ("2024-01-01 12:00", "2024-07-01 12:00", "2024-07-01 12:00Z", "1719835200")
    times = read(*column, timezone=ZoneInfo("Europe/Rome"))
    assert [time[11:13] for time in times] == ["11", "10", "12", "12"]


@pytest.mark.parametrize(
    ("text", "named", "options"),
    [
        ("03/04/2024", "--date-order", {"date_order": "month-first"}),
        ("04/03/2024", "--date-order", {"date_order": "day-first"}),
        ("24/03/04", "--date-order", {"date_order": "year-first"}),
        ("45355", "--time-format spreadsheet", {"time_format": "spreadsheet"}),
        ("day 64 of 2024", "--time-format", {"time_format": "day %j of %Y"}),
        ("2024-03-04 00:00 CST", "--timezone", {"time_format": "%Y-%m-%d %H:%M CST"}),
    ],
)
def test_ambiguous_time_names_the_option_that_settles_it(text: str, named: str, options: Any) -> None:
    with pytest.raises(ValueError, match=named):
        read(text)
    assert read(text, **options) == ["2024-03-04T00:00:00Z"]


def test_column_that_mixes_orders_is_refused() -> None:
    with pytest.raises(ValueError, match="when read day-first"):
        read("25/03/2024", "03/25/2024")


@pytest.mark.parametrize(
    "text", ["17:05", "Mar 25", "March 2024", "Monday", "2024-02-30", "9" * 400, "0001-01-01 00:00+05:00"]
)
def test_partial_or_impossible_time_is_never_completed_by_a_guess(text: str) -> None:
    with pytest.raises(ValueError, match=r"lacks|not a possible|no evident unit|outside"):
        read(text)


@pytest.mark.parametrize(
    "text",
    [
        "2024-03-25T18:05:00+01:00[Europe/Paris]",
        "2024-03-25T17:05:00Z[UTC]",
        "2024-03-25T17:05:00Z[!Asia/Tokyo][u-ca=japanese]",
        "2024-03-25T19:05:00+02:00[+02:00]",
    ],
)
def test_zone_in_brackets_is_taken_in_every_format(events_of: Any, text: str) -> None:
    for content in (
        f"case,step,time\n1,a,{text}\n",
        json.dumps({"execution_id": "1", "event_type": "a", "time": text}),
        json.dumps({"eventTime": text, "job": {"namespace": "n", "name": "j"}}),
    ):
        assert [event["time"] for event in events_of(content)] == ["2024-03-25T17:05:00Z"]


def test_zone_in_brackets_stands_in_for_a_missing_offset() -> None:
    column = ("2024-03-25T18:05[Europe/Paris]", "2024-03-25T18:05+01:00[Asia/Tokyo]")
    assert read(*column) == ["2024-03-25T17:05:00Z"] * 2
    with pytest.raises(ValueError, match="unknown zone 'Mars/Base'"):
        read("2024-03-25T18:05[Mars/Base]")


@pytest.mark.parametrize(
    ("header", "cells", "options"),
    [
        ("date;time", "2024-03-25;17:05", {}),
        ("Event Time;Event Date", "5:05 PM;3/25/2024", {}),
        ("date;time", "2024-03-25 00:00:00;17:05:00", {}),
        ("date;time", "25.03.2024;17h05", {"time_format": "%Hh%M"}),
        ("date;time", "2024-03-25;18:05", {"timezone": ZoneInfo("Europe/Rome")}),
        ("Tag;Uhr", "25.03.2024;17:05", {"columns": {"time": "Tag+Uhr"}}),
        ("d;t", "240325;1705", {"columns": {"time": "d+t"}, "time_format": "%y%m%d %H%M"}),
        ("d;t", "45376;0,711805556", {"columns": {"time": "d+t"}, "time_format": "spreadsheet"}),
        ("date;time", "2020-01-01;2024-03-25 17:05", {}),
    ],
)
def test_date_and_clock_time_may_be_two_columns(
    events_of: Any, header: str, cells: str, options: Any
) -> None:
    (event,) = events_of(f"case;step;{header}\n1;a;{cells}\n", **options)
    assert event["time"] == "2024-03-25T17:05:00Z"


@pytest.mark.parametrize(
    ("text", "pattern", "cause"),
    [("17:05", "%H:%M", "no date.*DATE[+]CLOCK"), ("Mar 25 17:05", "%b %d %H:%M", "no year")],
)
def test_pattern_without_a_year_never_gives_1900(text: str, pattern: str, cause: str) -> None:
    with pytest.raises(ValueError, match=cause):
        read(text, time_format=pattern)
