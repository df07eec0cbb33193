"""What is known of an execution without reading its events."""

from collections.abc import Sequence
from operator import attrgetter

import msgspec

from ebbtide.domain.events import DEFAULT_KIND, Event
from ebbtide.domain.records import Received, fingerprint
from ebbtide.domain.time_columns import earliest
from ebbtide.domain.times import DAY, is_unset, parse_time

RUNNING = "running"
START_TYPE = "START"
"""OpenLineage's name for a start. Airflow sends it again under the same id when a run is cleared."""
MAX_SUMMARY_LABELS = 64
MAX_SUMMARY_REFS = 4000
_MAX_ENDINGS = 8


class Ending(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """An event with an outcome. Its fingerprint lets a repeat in a later part be told from news."""

    time: int
    sequence: int
    outcome: str
    received_at: int
    fingerprint: str


class Summary(msgspec.Struct, omit_defaults=True):
    """What an execution's events say of it.

    The first workflow, kind, parent and label value hold, so a repeat can change none of them.
    """

    started_at: int
    last_received_at: int
    workflow: str | None = None
    kind: str | None = None
    parent_id: str | None = None
    labels: dict[str, str] = {}
    refs: list[str] = []
    endings: list[Ending] = []
    last_start: int | None = None
    """The time of the latest START event."""

    @property
    def ending(self) -> Ending | None:
        """The ending that holds: the latest, unless the execution has started again since."""
        if not self.endings:
            return None
        last = self.endings[-1]
        # An end that is dated before all else shows a wrong clock, and not a second attempt.
        again = self.last_start is not None and self.started_at < last.time < self.last_start
        return None if again else last

    @property
    def status(self) -> str:
        return last.outcome if (last := self.ending) else RUNNING

    @property
    def kind_or_default(self) -> str:
        return DEFAULT_KIND if self.kind is None else self.kind

    @property
    def completed_at(self) -> int | None:
        return last.time if (last := self.ending) else None

    @property
    def ended_at(self) -> int | None:
        """The outcome's time, or its receipt if that time is unset or later: 2099 pins nothing."""
        if (last := self.ending) is None:
            return None
        return last.received_at if is_unset(last.time) else min(last.time, last.received_at)


def observe(summary: Summary | None, event: Event, sequence: int, received_at: int) -> Summary:
    """Fold one more event into a summary, in place."""
    time = received_at if event.time is None else parse_time(event.time)
    if summary is None:
        summary = Summary(time, received_at)
    if time < summary.started_at:
        summary.started_at = time
    if received_at > summary.last_received_at:
        summary.last_received_at = received_at
    _describe(summary, event)
    if event.outcome is not None:
        mark = "" if event.event_id is None else fingerprint(event).hex()
        _end(summary, [Ending(time, sequence, event.outcome, received_at, mark)])
    elif event.event_type == START_TYPE and event.time is not None and time < received_at + DAY:
        # Without a time, a repeat would pass for a later start. And no end could follow one in 2099.
        _start(summary, time)
    return summary


def observe_all(summary: Summary | None, records: Sequence[Received]) -> Summary | None:
    """Return what `observe` would for each in turn. Most events add only their times, which go together."""
    for event, sequence, received_at in records:
        if is_news(event, summary):
            summary = observe(summary, event, sequence, received_at)
    if summary and records:
        starts = [at for event, _, at in records if event.time is None]
        if times := [event.time for event, _, _ in records if event.time is not None]:
            starts.append(earliest(times))
        summary.started_at = min(summary.started_at, *starts)
        summary.last_received_at = max(summary.last_received_at, *[at for _, _, at in records])
    return summary


def is_news(event: Event, known: Summary | None) -> bool:
    """Whether the event could change more of its summary than the first and the last time."""
    return bool(
        known is None
        or event.outcome
        or event.event_type == START_TYPE
        or event.refs
        or (event.labels and not event.labels.keys() <= known.labels.keys())
        or (known.workflow is None and event.workflow is not None)
        or (known.kind is None and event.kind is not None)
        or (known.parent_id is None and event.parent_id is not None)
    )


def combine(earlier: Summary | None, later: Summary) -> Summary:
    """Return the summary of both stretches of a history. They may overlap."""
    if earlier is None:
        return later
    both = msgspec.structs.replace(
        earlier,
        started_at=min(earlier.started_at, later.started_at),
        last_received_at=max(earlier.last_received_at, later.last_received_at),
        labels=dict(earlier.labels),
    )
    _describe(both, later)
    _end(both, later.endings)
    if later.last_start is not None:
        _start(both, later.last_start)
    return both


def _describe(summary: Summary, news: Event | Summary) -> None:
    if summary.workflow is None:
        summary.workflow = news.workflow
    if summary.kind is None:
        summary.kind = news.kind
    if summary.parent_id is None:
        summary.parent_id = news.parent_id
    if news.labels:
        for key in sorted(news.labels.keys() - summary.labels.keys()):
            if len(summary.labels) < MAX_SUMMARY_LABELS:
                summary.labels[key] = news.labels[key]
    if news.refs:
        summary.refs = list(dict.fromkeys(summary.refs + news.refs))[:MAX_SUMMARY_REFS]


def _start(summary: Summary, time: int) -> None:
    if summary.last_start is None or time > summary.last_start:
        summary.last_start = time


def _end(summary: Summary, endings: list[Ending]) -> None:
    first: dict[str | int, Ending] = {}
    for ending in sorted(summary.endings + endings, key=attrgetter("sequence")):
        first.setdefault(ending.fingerprint or ending.sequence, ending)
    summary.endings = sorted(first.values(), key=attrgetter("time", "sequence"))[-_MAX_ENDINGS:]
