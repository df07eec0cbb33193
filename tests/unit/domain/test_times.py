import pytest
from hypothesis import given
from hypothesis import strategies as st

from ebbtide.domain.times import format_time, normalise_time, parse_time

FIRST, LAST = parse_time("0001-01-01T00:00:00Z"), parse_time("9999-12-31T23:59:59.999999Z")


@pytest.mark.parametrize(
    ("sent", "kept"),
    [
        ("2024-03-01T00:30:00+01:00", "2024-02-29T23:30:00Z"),
        ("2024-03-01t00:30:00.123456789z", "2024-03-01T00:30:00.123456789Z"),
        ("2016-12-31 18:59:60-05:00", "2016-12-31T23:59:60Z"),
    ],
)
def test_a_time_is_kept_in_utc_with_every_digit(sent, kept):
    assert normalise_time(sent) == normalise_time(kept) == kept
    assert format_time(parse_time(kept))[:16] == kept[:16]


@pytest.mark.parametrize(
    "text",
    [
        "2024-01-01T00:00:00",
        "2023-02-29T00:00:00Z",
        "2024-01-01T24:00:00Z",
        "2024-01-01T00:00:00+24:00",
        "2024-01-01T00:00:00Z\n",
        "0001-01-01T00:00:00+01:00",
        "9999-12-31T23:59:59-01:00",
    ],
)
def test_an_impossible_time_is_refused(text):
    with pytest.raises(ValueError, match="is not"):
        normalise_time(text)


@given(st.integers(FIRST, LAST))
def test_every_instant_survives_being_written(instant):
    assert parse_time(normalise_time(format_time(instant))) == instant
