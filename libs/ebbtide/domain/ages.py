"""The instant from which a finished execution's age counts, for the retention policy."""

from dataclasses import dataclass

from ebbtide.domain.records import Received
from ebbtide.domain.summary import Summary
from ebbtide.domain.times import DAY, is_unset, parse_time

CLOSING_TYPE = "ebbtide.closed"
"""The event that ends a history which followed an expiry. It is dated by that history's last arrival."""

_LONGEST_IMPORT = DAY
_NEVER = -(2**62)


@dataclass(slots=True)
class Age:
    """Works out where an age starts from a history's records, in order and without repeats.

    An event counts from its own time if it came with the rest of its history, and else from its arrival.
    """

    _first_arrival: int | None = None
    _earliest: int = -_NEVER
    _latest: int = _NEVER
    _end: int = _NEVER
    _end_arrival: int | None = None
    _after_end: int = _NEVER
    """The last arrival after the latest end. A still later end shows that an import was only going on."""
    _start: int = _NEVER

    @property
    def start(self) -> int:
        return max(self._start, self._after_end)

    def add(self, record: Received) -> None:
        event, _, arrival = record
        time = arrival if event.time is None else parse_time(event.time)
        if self._first_arrival is None:
            self._first_arrival = arrival
        if event.event_type == CLOSING_TYPE and not is_unset(time):
            arrival = min(time, arrival)
        ends, waited = event.outcome is not None, arrival - self._first_arrival
        by_arrival = (
            waited > _LONGEST_IMPORT
            or (is_unset(time) and (ends or self._end_arrival is not None))
            or (ends and waited > 0 and time < self._earliest)
        )
        self._start = max(self._start, arrival if by_arrival else min(time, arrival))
        if ends and time > self._end and time >= self._latest:
            self._end, self._end_arrival, self._after_end = time, arrival, _NEVER
        elif self._end_arrival is not None and arrival > self._end_arrival:
            self._after_end = arrival
        elif ends:
            self._end, self._end_arrival = max(self._end, time), arrival
        self._earliest, self._latest = min(self._earliest, time), max(self._latest, time)


def estimate_start(summary: Summary) -> int | None:
    """Return as much of `Age.start` as the summary of a history without repeats can tell."""
    if (ending := summary.ending) and summary.last_received_at > ending.received_at:
        return summary.last_received_at
    return summary.ended_at
