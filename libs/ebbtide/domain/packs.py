"""Packs: which rows make up a history, when to cut a pack, and which small ones to merge."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import accumulate

import msgspec

from ebbtide.domain.summary import Summary

MAX_ROWS = 20_000
MAX_RAW_BYTES = 128 * 1024 * 1024
MAX_STORED_BYTES = 32 * 1024 * 1024
CUT_EXECUTIONS = 10_000
_FEWEST_MERGED, _MOST_MERGED = 8, 32
_LEAST_GROWTH = 4


class PackRow(msgspec.Struct, frozen=True, kw_only=True):
    """One segment of an execution: its records above `after`, through `covered_through`, without repeats."""

    execution_id: str
    after: int
    """0 where the history begins."""
    covered_through: int
    last: bool
    """It was the whole rest of the history when it was written. A long history takes several rows."""
    archived_at: int
    incomplete: bool = False
    summary: Summary | None = None
    """Of these records alone."""
    record_count: int = 0
    min_sequence: int = 0
    max_sequence: int = 0
    raw_bytes: int = 0
    sha256: str = ""
    """Of the records as JSON lines."""
    pack: str = ""
    """Empty for a row that stands for a segment of the per-execution layout."""
    first_record: int = 0
    stored_bytes: int = 0
    """Its share of the pack."""

    @property
    def identity(self) -> tuple[str, int, int, bool, str]:
        """What two copies of a row have in common."""
        return self.execution_id, self.after, self.covered_through, self.last, self.sha256

    def is_removed(self, through: int) -> bool:
        return self.covered_through <= through

    def has_removed(self, through: int) -> bool:
        return self.is_removed(through) or 0 < self.min_sequence <= through


def chain(rows: Iterable[PackRow], removed_through: int) -> list[PackRow] | None:
    """Return the rows of an execution's longest history, in order; None if one of them is missing.

    Rows may repeat or overlap. Of two that would do, the later archived wins: it may have healed the other.
    """
    live = sorted((row for row in rows if not row.is_removed(removed_through)), key=_order)
    linked: list[tuple[PackRow, int | None]] = []
    for row in live:
        start = bisect_left(linked, row.after, key=lambda each: each[0].covered_through)
        before = [n for n in range(start, len(linked)) if _leads_to(linked[n][0], row.after)]
        if row.after <= removed_through:
            linked.append((row, None))
        elif before:
            linked.append((row, max(before, key=lambda n: _order(linked[n][0])[1:])))
    reach = max((row.covered_through for row in live if row.last), default=0)
    heads = [n for n, (row, _) in enumerate(linked) if row.last and row.covered_through == reach]
    if not heads:
        return None if reach else []
    history: list[PackRow] = []
    position: int | None = heads[-1]
    while position is not None:
        row, position = linked[position]
        history.append(row)
    return history[::-1]


def _order(row: PackRow) -> tuple[int, bool, int, str]:
    return row.covered_through, bool(row.pack), row.archived_at, row.pack


def _leads_to(row: PackRow, after: int) -> bool:
    return row.after < after <= row.covered_through and row.max_sequence <= after


@dataclass(frozen=True, slots=True)
class Waiting:
    """The due executions, as far as the cutting of a pack depends on them."""

    executions: int
    raw_bytes: int
    due_since: int
    urgent: bool
    """The hot volume needs room, or a copy must be healed."""


def wait_before_cut(waiting: Waiting, now: int, longest: int) -> int:
    """Return how long to let a pack fill."""
    if waiting.urgent or waiting.executions >= CUT_EXECUTIONS or waiting.raw_bytes >= MAX_RAW_BYTES:
        return 0
    return min(max(waiting.due_since + longest - now, 0), longest)


def fitting(raw_bytes: Sequence[int]) -> int:
    """Return how many executions of these sizes, taken in order, go into one pack. One always does."""
    return max(bisect_right(list(accumulate(raw_bytes)), MAX_RAW_BYTES), 1)


@dataclass(frozen=True, slots=True)
class PackSize:
    """What the planner of merges knows of a pack."""

    name: str
    first_archived_at: int
    rows: int
    raw_bytes: int
    stored_bytes: int


def plan_merge(packs: Sequence[PackSize]) -> list[str]:
    """Return neighbours in time to merge. Each grows fourfold, so a record is rewritten only a few times."""
    ordered = sorted(packs, key=lambda pack: (pack.first_archived_at, pack.name))
    for start in range(len(ordered)):
        best: list[PackSize] = []
        rows = raw = stored = largest = 0
        for count, pack in enumerate(ordered[start : start + _MOST_MERGED], 1):
            rows, raw, stored = rows + pack.rows, raw + pack.raw_bytes, stored + pack.stored_bytes
            largest = max(largest, pack.raw_bytes)
            if rows > MAX_ROWS or raw > MAX_RAW_BYTES or stored > MAX_STORED_BYTES:
                break
            if count >= _FEWEST_MERGED and largest * _LEAST_GROWTH <= raw:
                best = ordered[start : start + count]
        if best:
            return [pack.name for pack in best]
    return []
