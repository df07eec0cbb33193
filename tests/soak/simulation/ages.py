"""How young an execution is at least, by the manual's rules and with none of the product's code."""

from datetime import UTC, datetime, timedelta

DAY = 86_400 * 10**6
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def _instant(text):
    return (datetime.fromisoformat(text) - _EPOCH) // timedelta(microseconds=1)


def arrival_of(record):
    return _instant(record["received_at"])


def youngest_start(history):
    """Each entry is an event, when it arrived, and whether it is no repeat. No age may start earlier."""
    times = [_instant(event["time"]) if "time" in event else arrival for event, arrival, _ in history]
    ends = [n for n, (event, _, _) in enumerate(history) if "outcome" in event]
    start = 0
    for n, (_, arrival, counts) in enumerate(history):
        earlier = [end for end in ends if end < n]
        follows_an_end = any(history[end][2] for end in earlier) and all(
            history[end][1] < arrival for end in earlier
        )
        # A later end shows that an import was only going on.
        run_again = follows_an_end and not any(
            times[end] > max(times[each] for each in earlier if history[each][2]) for end in ends if end >= n
        )
        if counts:
            unset = n in ends and times[n] < DAY
            start = max(start, arrival if run_again or unset else min(times[n], arrival))
    return start
