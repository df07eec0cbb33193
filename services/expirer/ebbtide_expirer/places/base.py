"""What a removal asks of each place."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Protocol, TypeVar

from ebbtide.domain.removals import Removal

Remaining = defaultdict[str, dict[str, str]]
"""For each execution, each place that is not free of it, and why."""

_STRETCH = 200

T = TypeVar("T")


def in_stretches(items: Sequence[T]) -> Iterator[Sequence[T]]:
    """A batch may take minutes, so what must be fresh is read again for each stretch of it."""
    return (items[start : start + _STRETCH] for start in range(0, len(items), _STRETCH))


class Place(Protocol):
    """Somewhere that records lie. Both methods add to `found` whatever stands in the way."""

    names: tuple[str, ...]
    """What it looks into. The audit entry of a completion says when each was found clean."""

    async def remove(self, batch: list[Removal], found: Remaining) -> None:
        """Do the expirer's share. Where another service deletes, the committed decision has told it to."""

    async def look(self, batch: list[Removal], found: Remaining) -> None:
        """Say which of these it still holds."""
