"""Keeping the hot volume within its target, without ever giving up an only copy."""

from collections import Counter
from collections.abc import Set
from dataclasses import dataclass, field

from ebbtide.domain.gate import RefusalReason
from ebbtide.domain.parts import PartInfo, PartState
from ebbtide.domain.reasons import KeptReason, Rules, why_kept

UNMET = {
    "running": "running executions hold their only copies here; add an off-node replica, or abandon them",
    "archive_failing": "executions fail to reach the archive; see their errors",
    "unreadable": "parts can't be put through the gate; try `ebbtide verify --repair`",
    "prune_disabled": "pruning is off, so no part may go",
    "other_files": "the volume is taken up by files that are not live parts",
}


@dataclass(frozen=True, slots=True)
class Relief:
    """A plan to bring the hot volume within its target."""

    evict: list[PartInfo] = field(default_factory=list)
    hurry: list[PartInfo] = field(default_factory=list)
    """Parts whose finished executions are to be archived ahead of their window."""
    obstacle: str | None = None
    shortfall_bytes: int = 0


def allowed_bytes(
    hot_bytes: int, target_bytes: int | None, min_free_percent: float | None, volume: tuple[int, int] | None
) -> int | None:
    """Return the most that the hot store may hold. `volume` is its total and its free bytes."""
    limits = [] if target_bytes is None else [target_bytes]
    if min_free_percent is not None and volume is not None:
        total, free = volume
        limits.append(hot_bytes + free - int(total * min_free_percent / 100))
    return min(limits, default=None)


def headroom(parts: list[PartInfo], allowed: int, sealed_since: int) -> int:
    """Freeing takes a while, so room is made for as much as came in during the last such while."""
    recent = [part.size_bytes for part in parts if part.tail_last and part.created_at >= sealed_since]
    return max(min(sum(recent), allowed // 2), 0)


def plan_relief(
    parts: list[PartInfo],
    excess_bytes: int,
    rules: Rules,
    evictable: Set[str],
    soon_evictable: Set[str],
    *,
    packing: bool = False,
) -> Relief:
    """Free the excess, oldest first: by what is going anyway, then by eviction, then by archiving early.

    When `packing`, even a due execution waits, for its pack to fill, unless it is hurried.
    """
    if not rules.prune_enabled:
        return (
            Relief(obstacle="prune_disabled", shortfall_bytes=excess_bytes) if excess_bytes > 0 else Relief()
        )
    held = []
    for part in (part for part in parts if part.local and part.state != PartState.SET_ASIDE):
        if why_kept(part, rules) in (KeptReason.PENDING_DELETION, KeptReason.PRUNABLE):
            excess_bytes -= part.size_bytes
        else:
            held.append(part)
    held.sort(key=lambda part: (part.oldest_received_at, part.min_sequence))
    evict, hurry, only_copies = [], [], []
    for part in held:
        if part.evicted_to or not part.live or not (part.name in evictable or part.name in soon_evictable):
            only_copies.append(part)
        elif excess_bytes > 0:
            evict += [part] if part.name in evictable else []
            excess_bytes -= part.size_bytes
    obstacles: Counter[str] = Counter()
    for part in only_copies:
        if excess_bytes <= 0:
            break
        pinned = _pinned(part)
        obstacles += pinned
        excess_bytes -= part.size_bytes - pinned.total()
        if part.latest_end is not None and (packing or part.latest_end > rules.due_before):
            hurry.append(part)
    if excess_bytes <= 0:
        return Relief(evict, hurry)
    return Relief(evict, hurry, obstacles.most_common(1)[0][0] if obstacles else "other_files", excess_bytes)


def _pinned(part: PartInfo) -> Counter[str]:
    """Return the bytes that no archiving will free, by cause."""
    if part.refusal == RefusalReason.UNREADABLE:
        return Counter(unreadable=part.size_bytes)
    stuck = part.running_bytes + part.failing_bytes
    # With nothing left to archive, the compactor has had its chance: all that remains is pinned.
    whole = part.raw_bytes if part.waiting_bytes or stuck * 8 <= part.raw_bytes * 7 else stuck
    return +Counter(
        running=part.size_bytes * part.running_bytes // max(whole, 1),
        archive_failing=part.size_bytes * part.failing_bytes // max(whole, 1),
    )
