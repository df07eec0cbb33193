"""Remembering, in eight bytes each, which ids an object that never changes holds."""

from array import array
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Set


class IdFilter:
    """It may wrongly say that it has an id, and never wrongly that it has not."""

    def __init__(self, ids: Iterable[str]) -> None:
        self._hashes = array("q", sorted(set(map(hash, ids))))

    def __iter__(self) -> Iterator[int]:
        return iter(self._hashes)

    def has_any(self, hashes: Set[int]) -> bool:
        if len(hashes) * 16 > len(self._hashes):
            return not hashes.isdisjoint(self._hashes)
        positions = ((each, bisect_left(self._hashes, each)) for each in hashes)
        return any(at < len(self._hashes) and self._hashes[at] == each for each, at in positions)
