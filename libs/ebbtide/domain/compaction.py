"""Which parts are rewritten together. The planner sees only metadata, and its plan deletes nothing."""

from dataclasses import dataclass

from ebbtide.domain.parts import PartInfo

MOST_SMALL_PARTS = 16
_SMALL_RAW_BYTES = 2 * 1024 * 1024
_SMALL_EXECUTIONS = 2000
# What one compaction holds in memory, and what its fact can name.
_MOST_INPUT_BYTES = 32 * 1024 * 1024
_MOST_CARRIED_RAW_BYTES = 32 * 1024 * 1024
_MOST_EXECUTIONS = 20_000


@dataclass(frozen=True, slots=True)
class Bounds:
    """The limits within which compactions are planned."""

    max_parts: int
    max_bytes: int
    due_before: int
    max_output_bytes: int | None = None
    """Under a size target, parts stay small enough to be given up a few at a time."""
    pressed: bool = False
    """The volume is over its target, so a smaller gain is worth a rewrite."""


def plan_eagerly(live: list[PartInfo], bounds: Bounds) -> list[PartInfo]:
    """For an operator who asks: any gain in bytes or in parts is enough."""
    kept = sorted((p for p in live if p.needed_bytes and p.size_bytes <= bounds.max_bytes), key=_age)
    merged = _within([part for part in kept if _is_small(part)], bounds)
    return _within([part for part in kept if part.needed_bytes < part.raw_bytes], bounds) or (
        merged if len(merged) > 1 else []
    )


def plan_compaction(live: list[PartInfo], bounds: Bounds) -> list[PartInfo]:
    """Return the inputs of the next compaction, oldest first; none when the shard should be left alone."""
    # A part that is about to be pruned whole is not worth writing again.
    staying = [part for part in live if _stays(part, bounds) and part.size_bytes <= bounds.max_bytes]
    wasteful = [part for part in staying if _is_wasteful(part, bounds)]
    chosen = _within(sorted(wasteful, key=_age), bounds) or _merge_of_small(staying, bounds)
    return sorted(chosen, key=_age)


def plan_rewrite(live: list[PartInfo]) -> list[PartInfo]:
    """Return a part that holds removed records beside needed ones. No threshold or setting spares it."""
    return sorted((part for part in live if part.removed_bytes and part.needed_bytes), key=_age)[:1]


def carried_bytes(part: PartInfo) -> int:
    """Estimate what a part's needed records take on disk."""
    return part.size_bytes * part.needed_bytes // max(part.raw_bytes, 1)


def is_worth_keeping(inputs: list[PartInfo], output_bytes: int) -> bool:
    return len(inputs) > 1 or output_bytes < inputs[0].size_bytes


def _age(part: PartInfo) -> int:
    return part.min_sequence


def _stays(part: PartInfo, bounds: Bounds) -> bool:
    within_window = part.latest_end is not None and part.latest_end > bounds.due_before
    return bool(part.running_bytes or part.failing_bytes or within_window)


def _is_wasteful(part: PartInfo, bounds: Bounds) -> bool:
    """While more is yet to be archived, waiting for half bounds all of a part's rewrites by its size."""
    droppable = part.raw_bytes - part.needed_bytes
    if part.latest_end is not None and part.latest_end <= bounds.due_before:
        return False  # The archiver is about to make more of it droppable.
    patient = part.waiting_bytes > 0 and not bounds.pressed
    return droppable * (2 if patient else 8) >= part.raw_bytes


def _is_small(part: PartInfo) -> bool:
    return (
        part.raw_bytes < _SMALL_RAW_BYTES and part.execution_count < _SMALL_EXECUTIONS and not part.evicted_to
    )


def _merge_of_small(parts: list[PartInfo], bounds: Bounds) -> list[PartInfo]:
    small = [part for part in parts if _is_small(part)]
    if len(small) < MOST_SMALL_PARTS:
        return []
    chosen = _within(sorted(small, key=lambda part: (part.raw_bytes, _age(part))), bounds)
    # Each record must land in a part much larger than the one it left, or it would be rewritten for ever.
    while len(chosen) > 1 and chosen[-1].raw_bytes * min(len(chosen), 3) > _merged_size(chosen):
        chosen.pop()
    return chosen if len(chosen) > 1 else []


def _merged_size(parts: list[PartInfo]) -> float:
    """With some slack, so that parts of about one size merge even when only two or three may."""
    return sum(part.raw_bytes for part in parts) * 1.25


def _within(parts: list[PartInfo], bounds: Bounds) -> list[PartInfo]:
    chosen: list[PartInfo] = []
    size = carried = raw = executions = 0
    for part in parts[: bounds.max_parts]:
        size, carried = size + part.size_bytes, carried + carried_bytes(part)
        raw, executions = raw + part.needed_bytes, executions + part.execution_count
        if chosen and (
            size > min(bounds.max_bytes, _MOST_INPUT_BYTES)
            or raw > _MOST_CARRIED_RAW_BYTES
            or executions > _MOST_EXECUTIONS
            or (bounds.max_output_bytes is not None and carried > bounds.max_output_bytes)
        ):
            break
        chosen.append(part)
    return chosen
