"""An execution's rows in a followed table: which of them a history gives back, and whether they may go.

Each row is one event, whose body is the row as JSON. Where that alone would not give the row back, a
clean-up first adds a correction to the history.
"""

import hashlib
from collections.abc import Callable, Iterator, Mapping, Sequence, Set
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

import msgspec

from ebbtide.domain.clean_up import Held, Stay
from ebbtide.domain.events import Event
from ebbtide.domain.records import Received, fingerprint
from ebbtide.domain.runs import columns_of
from ebbtide.domain.times import parse_time

CORRECTION_TYPE = "ebbtide.exact_row"


class TableRow(NamedTuple):
    """A row as it is stored."""

    event: Event
    texts: Mapping[str, str] = {}
    """PostgreSQL's own text of each value that the event's JSON does not tell from some other value."""

    @property
    def row_id(self) -> str:
        return self.event.event_id or ""

    @property
    def form(self) -> "Form":
        event = self.event
        body = hashlib.sha256(b"%b\n%b" % (event.execution_id.encode(), bytes(event.body))).digest()
        return Form(body, msgspec.json.encode(self.texts, order="sorted"))


class Form(NamedTuple):
    """Equal only for the same row of the same execution, byte for byte."""

    body: bytes
    texts: bytes


class _Correction(msgspec.Struct, omit_defaults=True):
    """The body of an event that says exactly what a row holds."""

    source: str
    row_id: str
    supersedes: int
    """Without it, a row that changed and changed back would end in a mere repeat."""
    texts: dict[str, str] = {}
    row: str | None = None
    """The row's JSON, if its own event would count as a repeat of an earlier one."""


class Shape(NamedTuple):
    """What tells the table's rows from other events of the same execution."""

    columns: Set[str]
    required: Set[str]


@dataclass(frozen=True, slots=True)
class HeldRows(Held):
    """What the archive was just found to hold of a table's execution."""

    forms: Mapping[str, Form] = field(default_factory=dict)
    ended: bool = False
    """One of its rows ends it. That Ebbtide has abandoned it says nothing of the engine."""
    latest: int = 0
    workflows: Set[str] = frozenset()
    removed: bool = True
    """Its earlier rows were erased, or have expired."""


class ArchivedRows:
    """Folds a history, in order, into each of the table's rows as it was last seen."""

    def __init__(self, source: str, shape: Shape) -> None:
        self.rows: dict[str, TableRow] = {}
        self.sequence = 0
        self.size_bytes = 0
        self.unknown_columns: set[str] = set()
        """Of events that would be rows, if the table had these."""
        self._source = source
        self._shape = shape
        self._events: dict[str, list[Event]] = {}
        self._latest = 0

    def add(self, received: Received) -> None:
        event = received.event
        self.sequence = received.sequence
        # Anyone may append to an execution, and what they add is not the table's.
        with suppress(msgspec.DecodeError):
            if event.event_type == CORRECTION_TYPE:
                self._correct(msgspec.json.decode(event.body, type=_Correction))
            elif event.event_id is not None and self._is_row(event) and not self._is_repeat(event):
                self._events.setdefault(event.event_id, []).append(event)
                self.rows[event.event_id] = TableRow(event)
                self.size_bytes += len(event.body)
                time = parse_time(event.time) if event.time else received.received_at
                self._latest = max(self._latest, time)

    def held(self, *, removed: bool) -> HeldRows:
        forms = {row_id: row.form for row_id, row in sorted(self.rows.items())}
        events = [row.event for row in self.rows.values()]
        return HeldRows(
            hashlib.sha256(msgspec.json.encode(forms)).hexdigest() if forms else None,
            Stay.REMOVED if removed else Stay.NOT_ARCHIVED,
            self.sequence,
            forms=forms,
            ended=any(event.outcome for event in events),
            latest=self._latest,
            workflows={event.workflow for event in events if event.workflow},
            removed=removed,
        )

    def amendments(self, rows: Sequence[TableRow]) -> Iterator[Event]:
        """Yield what the history must gain to give these rows back."""
        for row in rows:
            event, last = row.event, self.rows.get(row.row_id)
            if last and last.form == row.form:
                continue
            correction = _Correction(self._source, row.row_id, self.sequence, dict(row.texts))
            if not last or last.form.body != row.form.body:
                if self._is_repeat(event):
                    correction.row = bytes(event.body).decode()
                else:
                    yield event
                    if not row.texts:
                        continue
            body = msgspec.Raw(msgspec.json.encode(correction))
            note = Event(event.execution_id, CORRECTION_TYPE, time=event.time, body=body)
            yield msgspec.structs.replace(note, event_id=fingerprint(note).hex())

    def _is_row(self, event: Event) -> bool:
        names = columns_of(event.body).keys()
        if not names >= self._shape.required:
            return False
        self.unknown_columns |= names - self._shape.columns
        return names <= self._shape.columns

    def _is_repeat(self, event: Event) -> bool:
        earlier = self._events.get(event.event_id or "")
        return fingerprint(event) in map(fingerprint, earlier) if earlier else False

    def _correct(self, correction: _Correction) -> None:
        if correction.source == self._source and (last := self.rows.get(correction.row_id)):
            event = last.event
            if correction.row is not None:
                event = msgspec.structs.replace(event, body=msgspec.Raw(correction.row.encode()))
            self.rows[correction.row_id] = TableRow(event, correction.texts)


@dataclass(frozen=True, slots=True)
class RowsEvidence:
    """What the deleting transaction read of an execution, with its rows locked. Each default refuses."""

    held: Held = field(default_factory=Held)
    rows: Sequence[TableRow | None] = (None,)
    """None for one that can't be an event."""
    excludes: Callable[[str | None], bool] = lambda workflow: True
    cutoff: int = -1
    lossy: bool = True
    consent: bool = False
    live_relative: bool = True
    referred_to: bool = True


def judge_alone(rows: Sequence[TableRow | None], excludes: Callable[[str | None], bool]) -> Stay | None:
    """Return why these rows are not for the archive at all, if they aren't."""
    if any(row and excludes(row.event.workflow) for row in rows):
        return Stay.EXCLUDED
    return Stay.BAD_ROW if len({row.row_id for row in rows if row}) < len(rows) else None


def judge_rows(evidence: RowsEvidence) -> Stay | None:
    """Return why the rows must stay, or None if the archive gives back each of them."""
    held = evidence.held
    if not isinstance(held, HeldRows) or held.digest is None:
        return held.lack
    if any(map(evidence.excludes, held.workflows)):
        return Stay.EXCLUDED
    if reason := judge_alone(evidence.rows, evidence.excludes):
        return reason
    pairs = [(row.form, held.forms.get(row.row_id)) for row in evidence.rows if row]
    if any(copy is None or copy.body != own.body for own, copy in pairs):
        return Stay.REMOVED if held.removed else Stay.CHANGED
    if not held.ended:
        return Stay.UNFINISHED
    if held.latest > evidence.cutoff:
        return Stay.RECENT_ROW
    if not held.free:
        return Stay.LEGAL_HOLD
    if any(copy != own for own, copy in pairs):
        return Stay.INEXACT
    if evidence.lossy and not evidence.consent:
        return Stay.FIELDS_LOST
    if evidence.live_relative:
        return Stay.LIVE_RELATIVE
    return Stay.REFERRED_TO if evidence.referred_to else None
