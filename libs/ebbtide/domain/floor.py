"""The floor: the sequence below which everything has passed the gate. Nothing deletes or reads by it."""

from collections.abc import Iterable

from ebbtide.domain.parts import PartInfo
from ebbtide.domain.records import first_sequence


def next_floor(floor: int, sealed_through: int, remaining: Iterable[PartInfo]) -> int:
    """Return a shard's floor when only these live parts remain. It never falls; an empty log's is 0."""
    if sealed_through == 0:
        return floor
    starts = [part.min_sequence for part in remaining if part.record_count]
    return max(floor, min(starts, default=first_sequence(sealed_through + 1)))
