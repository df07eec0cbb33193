"""What the hot parts hold. A part counts whole under one reason, which tells an alert too little."""

from ebbtide.domain.parts import PartInfo

STATES = ("running", "waiting", "failing", "archived")
_LARGE_RAW_BYTES = 2 * 1024 * 1024


def bytes_by_state(parts: list[PartInfo]) -> dict[str, float]:
    """Share each file's size out among its records, by their size before compression."""
    shares = dict.fromkeys(STATES, 0.0)
    for part in (part for part in parts if part.local):
        scale = part.size_bytes / part.raw_bytes if part.live and part.raw_bytes else 0
        shares["running"] += part.running_bytes * scale
        shares["waiting"] += part.waiting_bytes * scale
        shares["failing"] += part.failing_bytes * scale
        shares["archived"] += max(part.size_bytes - part.needed_bytes * scale, 0)
    return shares


def count_lingering(parts: list[PartInfo], due_before: int) -> int:
    """Count the files older than the window, but for those that a long workflow rightly fills."""
    return sum(
        part.local and part.created_at < due_before and not _is_full_of_running(part) for part in parts
    )


def _is_full_of_running(part: PartInfo) -> bool:
    return part.live and part.raw_bytes >= _LARGE_RAW_BYTES and 2 * part.running_bytes >= part.raw_bytes
