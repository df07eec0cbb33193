"""What was sent, acknowledged and erased, and so what a read may answer. It uses none of the product."""

import threading
from dataclasses import dataclass, field

_STAMPS = ("global_sequence", "received_at")


class Wrong(AssertionError):
    """An answer that no fault excuses."""


@dataclass
class Entry:
    events: list = field(default_factory=list)
    """All that were offered. One producer sends them in order, so any store holds a prefix."""
    acknowledged: int = 0
    may_be_erased: bool = False
    erased: bool = False
    held: bool = False
    stamps: dict = field(default_factory=dict)

    @property
    def ended(self):
        return any("outcome" in event for event in self.events)


@dataclass(frozen=True)
class Owed:
    """What had been promised when a read began."""

    execution_id: str
    events: int
    erased: bool


class Ledger:
    def __init__(self):
        self._entries = {}
        self._lock = threading.Lock()

    def __getitem__(self, execution_id):
        return self._entries[execution_id]

    def entries(self):
        with self._lock:
            return dict(self._entries)

    def offer(self, events):
        with self._lock:
            for event in events:
                self._entries.setdefault(event["execution_id"], Entry()).events.append(event)

    def acknowledge(self, events):
        for event in events:
            self[event["execution_id"]].acknowledged += 1

    def owed(self, execution_id):
        entry = self[execution_id]
        # What any read has shown is promised too, whether or not its sender has heard so.
        return Owed(execution_id, max(entry.acknowledged, len(entry.stamps)), entry.erased)

    def judge(self, owed, status, records=()):
        """Raises Wrong. With an error, `records` are those that came before it."""
        name, entry = owed.execution_id, self[owed.execution_id]
        if records and owed.erased:
            raise Wrong(f"{name} came back after its erasure")
        events = [{k: v for k, v in record.items() if k not in _STAMPS} for record in records]
        if events != entry.events[: len(events)]:
            got = [event.get("event_id") for event in events]
            raise Wrong(f"{name} has events lost, doubled, changed or out of order: {got}")
        sequences = [record["global_sequence"] for record in records]
        if sequences != sorted(set(sequences)):
            raise Wrong(f"the sequences of {name} do not rise: {sequences}")
        for number, record in enumerate(records):
            stamp = [record[key] for key in _STAMPS]
            if entry.stamps.setdefault(number, stamp) != stamp:
                raise Wrong(f"event {number} of {name} was {entry.stamps[number]}, and is now {stamp}")
        if status == 410:
            if not entry.may_be_erased:
                raise Wrong(f"{name} is gone, and nobody erased it")
        elif status in (200, 404):
            if owed.erased:
                raise Wrong(f"{name} answers {status} after its erasure")
            if len(events) < owed.events:
                raise Wrong(
                    f"{name} answers {status} with {len(events)} of {owed.events} acknowledged or read events"
                )
        elif status < 500:
            raise Wrong(f"{name} answers {status}")
