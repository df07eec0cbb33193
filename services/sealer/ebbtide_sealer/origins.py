"""The traces that the events of the open part came in."""

from collections.abc import Mapping

from ebbtide.domain.records import first_sequence
from ebbtide.domain.tail import Decoded
from ebbtide.telemetry import tracing
from ebbtide.telemetry.followers import MOST, Follower, in_tail_message, mark_of


class Origins:
    """What the part's `seal` span links to, and the traces that go on with its events."""

    def __init__(self) -> None:
        self.publishes: list[str] = []
        self.followers: list[Follower] = []

    def add(self, headers: Mapping[str, str], decoded: Decoded) -> None:
        if not tracing.is_on():
            return
        if traceparent := headers.get(tracing.HEADER):
            self.publishes.append(traceparent)
        if len(self.followers) < MOST and (followers := in_tail_message(headers)):
            first = first_sequence(decoded.message)
            ids = {record.sequence - first: event.execution_id for event, record in decoded.good}
            self.followers += [
                Follower(trace, mark_of(ids[line])) for trace, line in followers if line in ids
            ]
            del self.followers[MOST:]
