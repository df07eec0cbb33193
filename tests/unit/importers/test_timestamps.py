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
