from copy import deepcopy

from hypothesis import given, settings
from hypothesis import strategies as st

from ebbtide.domain.events import Event
from ebbtide.domain.summary import combine, observe
from ebbtide.domain.times import DAY, format_time

INSTANTS = (0, DAY + 103, DAY + 999)
events = st.builds(
    Event,
    st.just("a"),
    st.just("t"),
    event_id=st.sampled_from([None, "x"]),
    time=st.sampled_from([None, *map(format_time, INSTANTS)]),
    outcome=st.sampled_from([None, "completed", "failed"]),
    workflow=st.sampled_from([None, "v", "w"]),
    labels=st.sampled_from([None, {"k": "1"}, {"k": "2", "l": "3"}]),
)


def summarise(numbered):
    summary = None
    for sequence, event in numbered:
        summary = observe(summary, event, sequence, DAY + 100 + sequence)
    return summary


@settings(derandomize=True, deadline=None, max_examples=150, database=None)
@given(st.lists(events, min_size=1, max_size=4), st.integers(1, 4))
def test_parts_with_repeats_combine_to_the_summary_of_the_history(sent, cut):
    log = list(enumerate(sent + sent))
    history = [(n, event) for n, event in log if not event.event_id or event not in (sent + sent)[:n]]
    instants = {format_time(instant): instant for instant in INSTANTS}
    timed = [(instants.get(event.time, DAY + 100 + n), n, event.outcome) for n, event in history]
    ending = max((each for each in timed if each[2]), default=None)
    cut = min(cut, len(sent))
    earlier = summarise(log[:cut])
    untouched = deepcopy(earlier)

    summary = combine(earlier, summarise(log[cut:]))

    assert earlier == untouched
    assert summary == summarise(log) == combine(summary, earlier)
    assert summary.started_at == min(timed)[0]
    assert summary.status == (ending[2] if ending else "running")
    assert summary.ended_at == (min(ending[0] or 2 * DAY, DAY + 100 + ending[1]) if ending else None)
    assert summary.workflow == next((event.workflow for event in sent if event.workflow), None)
    assert summary.labels == {k: v for event in reversed(sent) for k, v in (event.labels or {}).items()}
