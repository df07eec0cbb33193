"""When the tail is cut into a part."""

from dataclasses import dataclass, field

from ebbtide.domain.events import Event
from ebbtide.domain.records import Record
from ebbtide.domain.summary import START_TYPE, Summary, is_news, observe
from ebbtide.domain.tail import Decoded

# More than the JSON of an extent's, and of an ending's, fixed fields can take.
EXTENT_FACT_BYTES = 420
_ENDING_FACT_BYTES = 200
# More than NATS counts against a stream's limit for each message, beside its data: its headers too.
_MESSAGE_OVERHEAD_BYTES = 264
_NO_TIME = "~"


@dataclass(frozen=True, slots=True)
class Thresholds:
    """The limits at which an open part is sealed."""

    max_bytes: int
    max_records: int
    max_age: int | None
    max_fact_bytes: int


@dataclass(slots=True)
class OpenPart:
    """The tail messages that were read since the last seal."""

    first_message: int
    last_message: int = 0
    first_received_at: int = 0
    last_received_at: int = 0
    record_count: int = 0
    size_bytes: int = 0
    fact_bytes: int = 0
    records: dict[str, list[Record]] = field(default_factory=dict)
    summaries: dict[str, Summary] = field(default_factory=dict)
    _earliest: dict[str, str] = field(default_factory=dict)
    """Most events are later than this and tell nothing new, so their times are never parsed."""

    @property
    def empty(self) -> bool:
        return self.last_message == 0

    @property
    def next_message(self) -> int:
        return self.last_message + 1 if self.last_message else self.first_message

    def fact_growth(self, decoded: Decoded) -> int:
        """Return an upper bound on what a message would add to the part's announcement."""
        growth = 0
        new: set[str] = set()
        for event, record in decoded.good:
            known = self.summaries.get(event.execution_id)
            if not is_news(event, known):
                continue
            if known is None and event.execution_id not in new:
                new.add(event.execution_id)
                growth += EXTENT_FACT_BYTES + 2 * len(event.execution_id.encode())
            if event.outcome or event.event_type == START_TYPE:
                growth += _ENDING_FACT_BYTES
            if _may_describe(event, known):
                growth += len(record.line) - len(event.body)
        return growth

    def add(self, decoded: Decoded, size_bytes: int, fact_growth: int) -> None:
        if self.empty:
            self.first_received_at = decoded.received_at
        self.last_message, self.last_received_at = decoded.message, decoded.received_at
        self.record_count += len(decoded.good)
        self.size_bytes += size_bytes
        self.fact_bytes += fact_growth
        received_at = decoded.received_at
        for event, record in decoded.good:
            name = event.execution_id
            known = self.summaries.get(name)
            # Less its "Z", a normalised time sorts as text in the order of its instant.
            time = event.time[:-1] if event.time else ""
            if known is None:
                self.summaries[name] = observe(None, event, record.sequence, received_at)
                self.records[name], self._earliest[name] = [record], time or _NO_TIME
                continue
            self.records[name].append(record)
            if time < self._earliest[name] or is_news(event, known):
                observe(known, event, record.sequence, received_at)
                self._earliest[name] = min(time or _NO_TIME, self._earliest[name])
            elif received_at > known.last_received_at:
                known.last_received_at = received_at


def _may_describe(event: Event, known: Summary | None) -> bool:
    """Whether the event could add a workflow, a kind, a parent, a label or a ref to its summary."""
    return bool(
        event.refs
        or (event.labels and not (known and event.labels.keys() <= known.labels.keys()))
        or (event.workflow is not None and (known is None or known.workflow is None))
        or (event.kind is not None and (known is None or known.kind is None))
        or (event.parent_id is not None and (known is None or known.parent_id is None))
    )


def full(part: OpenPart, thresholds: Thresholds) -> str | None:
    if part.size_bytes >= thresholds.max_bytes:
        return "bytes"
    return "records" if part.record_count >= thresholds.max_records else None


def crowds_tail(part: OpenPart, tail_max_bytes: int) -> bool:
    """A tail smaller than a part would fill up and refuse producers before any threshold was reached."""
    messages = part.next_message - part.first_message
    return 0 < tail_max_bytes <= 2 * (part.size_bytes + messages * _MESSAGE_OVERHEAD_BYTES)


def too_old(part: OpenPart, thresholds: Thresholds, now: int) -> bool:
    return (
        not part.empty
        and thresholds.max_age is not None
        and now - part.first_received_at >= thresholds.max_age
    )
