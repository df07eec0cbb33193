"""The definition of a history. The archiver, the pruner and the api all go through it."""

from bisect import bisect_left
from collections.abc import Iterable
from operator import attrgetter

from ebbtide.domain.errors import EbbtideError
from ebbtide.domain.records import END_OF_LOG, Record, event_of, fingerprint

_UNHASHED_BYTES = 1024 * 1024
_sequence = attrgetter("sequence")


class SequenceConflict(EbbtideError):
    """Two different records claim the same sequence."""

    code = "sequence_conflict"


class Repeats:
    """Remembers an execution's events that have an id. Records must come in order, and may come again.

    Hashing is the costly part, so a short history hashes only the records whose id recurs.
    """

    def __init__(self, unhashed_bytes: int = _UNHASHED_BYTES) -> None:
        self.through = 0
        self._first: dict[bytes, int] = {}
        self._unhashed: dict[str, Record] = {}
        self._room = unhashed_bytes

    def __len__(self) -> int:
        return len(self._first) + len(self._unhashed)

    def is_repeat(self, record: Record) -> bool:
        self.through = max(self.through, record.sequence)
        if record.event_id is None:
            return False
        if self._room > 0:
            earlier = self._unhashed.setdefault(record.event_id, record)
            if earlier.sequence == record.sequence:
                self._room -= len(record.line)
                if self._room <= 0:
                    for kept in self._unhashed.values():
                        self._first_equal(kept)
                    self._unhashed.clear()
                return False
            self._first_equal(earlier)
        return self._first_equal(record) < record.sequence

    def _first_equal(self, record: Record) -> int:
        return self._first.setdefault(fingerprint(event_of(record)), record.sequence)


class Merge:
    """Orders records from any tiers, keeps each sequence once, hides the removed and drops repeats.

    It works piece by piece so that memory stays bounded: `add` records, then `take` those below the
    lowest sequence that is still to be added. Without `repeats` it keeps them, as a part must.
    """

    def __init__(self, removed_through: int, repeats: Repeats | None) -> None:
        self._removed_through = removed_through
        self._repeats = repeats
        self._waiting: list[Record] = []

    def add(self, records: Iterable[Record]) -> None:
        self._waiting.extend(records)

    def take(self, below: int = END_OF_LOG) -> list[Record]:
        self._waiting.sort(key=_sequence)
        cut = bisect_left(self._waiting, below, key=_sequence)
        ready, self._waiting = _each_sequence_once(self._waiting[:cut]), self._waiting[cut:]
        visible = [record for record in ready if record.sequence > self._removed_through]
        if self._repeats is None:
            return visible
        return [record for record in visible if not self._repeats.is_repeat(record)]


def merge(*tiers: Iterable[Record], removed_through: int = 0) -> list[Record]:
    """Return the history that these records make."""
    merger = Merge(removed_through, Repeats())
    for tier in tiers:
        merger.add(tier)
    return merger.take()


def _each_sequence_once(ordered: list[Record]) -> list[Record]:
    once: list[Record] = []
    for record in ordered:
        if not once or once[-1].sequence != record.sequence:
            once.append(record)
        elif once[-1].line != record.line:
            raise SequenceConflict(f"two different records have the sequence {record.sequence}")
        elif record.archived:
            once[-1] = record
    return once
