import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ebbtide.domain.ages import CLOSING_TYPE, Age, estimate_start
from ebbtide.domain.events import Event
from ebbtide.domain.records import Received
from ebbtide.domain.summary import observe
from ebbtide.domain.times import DAY, HOUR, format_time, parse_time

NOW = 20_000 * DAY
OLD = NOW - 400 * DAY
YEAR_1 = parse_time("0001-01-01T00:00:00Z")


def step(time, arrival, outcome=None, event_type="step"):
    return Event("a", event_type, time=None if time is None else format_time(time), outcome=outcome), arrival


def end(time, arrival, event_type="step"):
    return step(time, arrival, "completed", event_type)


def start_of(history):
    age = Age()
    for sequence, (event, arrival) in enumerate(history):
        age.add(Received(event, sequence, arrival))
    return age.start


CASES = {
    "imported whole": ([step(OLD, NOW), end(OLD + 5, NOW)], OLD + 5),
    "imported in batches": ([step(OLD, NOW), end(OLD + 5, NOW + DAY)], OLD + 5),
    "imported, all at one time": ([step(OLD, NOW), end(OLD, NOW + 1)], OLD),
    "imported, newest first": ([end(OLD + 5, NOW), step(OLD, NOW)], OLD + 5),
    "imported with an unset start": ([step(0, NOW), end(OLD, NOW + 1)], OLD),
    "imported with a retry": ([end(OLD, NOW), step(OLD + 1, NOW + 1), end(OLD + 2, NOW + 2)], OLD + 2),
    "imported with a retry that ends at once": (
        [end(OLD, NOW), step(OLD + 1, NOW + 1), end(OLD + 1, NOW + 2)],
        OLD + 1,
    ),
    "an event dated after the end": ([end(OLD, NOW), step(OLD + 9, NOW)], OLD + 9),
    "run again, no end yet": ([end(OLD, OLD), step(NOW, NOW)], NOW),
    "run again, backdated": ([end(OLD, OLD), end(OLD + 1, NOW)], NOW),
    "run again, with the same times": ([end(OLD, NOW), end(OLD, NOW + 1)], NOW + 1),
    "backdated, just after the end": ([end(OLD, NOW), step(OLD + 1, NOW + 1)], NOW + 1),
    "after an end that was not the latest": (
        [step(OLD + 5, NOW), end(OLD, NOW), step(OLD, NOW + 1)],
        NOW + 1,
    ),
    "a backdated end, long after the start": ([step(OLD, NOW), end(OLD + 1, NOW + DAY + 1)], NOW + DAY + 1),
    "an end before its start": ([step(OLD, NOW), end(OLD - 1, NOW + 1)], NOW + 1),
    "an end before today's start": ([step(NOW - 5, NOW), end(OLD, NOW)], NOW - 5),
    "ends in 1970": ([end(0, NOW)], NOW),
    "ends in 1970, in a western zone": ([end(8 * HOUR, NOW)], NOW),
    "ends in the year 1": ([step(YEAR_1, NOW), end(YEAR_1, NOW)], NOW),
    "unset, after an end": ([end(OLD, NOW), step(0, NOW)], NOW),
    "no time": ([end(None, NOW)], NOW),
    "a time to come": ([step(2 * NOW, NOW), end(2 * NOW, NOW)], NOW),
    "closed with an unset time": ([end(YEAR_1, NOW, CLOSING_TYPE)], NOW),
    "closed by the expirer": ([step(0, OLD), end(OLD, NOW, CLOSING_TYPE)], OLD),
}


@pytest.mark.parametrize("case", CASES)
def test_where_an_age_starts(case):
    history, start = CASES[case]
    assert start_of(history) == start


times = st.sampled_from([None, YEAR_1, 0, OLD, OLD + 1, OLD + 2, NOW, 2 * NOW])
gaps = st.sampled_from([0, 0, 1, 2 * DAY])


@settings(derandomize=True, deadline=None, max_examples=300, database=None)
@given(st.lists(st.tuples(times, gaps, st.sampled_from([None, "failed"])), min_size=1, max_size=5))
def test_an_age_starts_between_the_latest_event_and_the_last_arrival(drawn):
    history, arrival, summary = [], NOW, None
    for sequence, (time, gap, outcome) in enumerate(drawn):
        arrival += gap
        history.append(step(time, arrival, outcome))
        summary = observe(summary, history[-1][0], sequence, arrival)
        start = start_of(history)
        assert min(arrival if time is None else time, arrival) <= start <= arrival
        assert not summary.endings or summary.ended_at <= estimate_start(summary) <= start
