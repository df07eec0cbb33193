import pytest

from ebbtide.domain.identity import Identity
from ebbtide.domain.positions import CLOCK_TOLERANCE, Position, judge_archive, judge_clock, judge_store
from ebbtide.domain.times import DAY, format_time

OURS = Identity("log", 1, "ours", generation=5)
NOW = 20_000 * DAY


@pytest.mark.parametrize(
    ("noted", "fact_is_ours", "code"),
    [
        (None, False, None),
        (Position("ours", 5), True, None),
        (Position("ours", 5), False, "store_ahead"),
        (Position("other", 4), False, None),
        (Position("other", 5), True, "superseded"),
        (Position("other", 6), True, "superseded"),
    ],
)
def test_only_the_newest_incarnation_with_all_its_facts_may_change_a_store(noted, fact_is_ours, code):
    halt = judge_store("s3://store", noted, OURS, fact_is_ours)
    assert (halt and halt.code) == code
    assert halt is None or "s3://store" in str(halt)


@pytest.mark.parametrize(
    ("noted", "expected", "behind"),
    [
        (None, 0, False),
        (None, 1, True),
        (Position("ours", 5, 7), 7, False),
        (Position("ours", 5, 7), 8, True),
        (Position("other", 4, 7), 1, True),
    ],
)
def test_an_archive_must_have_noted_what_the_log_says_it_did(noted, expected, behind):
    halt = judge_archive("s3://store", noted, OURS, expected)
    assert (halt and halt.code) == ("archive_behind" if behind else None)
    assert halt is None or "s3://store" in str(halt)


def test_a_clock_may_be_slow_but_not_far_ahead_of_any_witness():
    agreeing = {"NATS": NOW - CLOCK_TOLERANCE, "a replica": NOW + DAY}
    assert judge_clock(NOW, agreeing) is None
    halt = judge_clock(NOW, agreeing | {"the archive": (then := NOW - CLOCK_TOLERANCE - 1)})
    assert halt.code == "clock_skew"
    assert f"{format_time(NOW)}, but the archive says {format_time(then)}" in str(halt)
