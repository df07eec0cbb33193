"""Why a part is still on the hot volume. Status, metrics, `why` and the pruner all ask here."""

from dataclasses import dataclass

from ebbtide.domain.executions import ExecutionInfo
from ebbtide.domain.parts import PartInfo

REFUSALS = ("running", "within_window", "awaiting_backlog", "not_durable", "unindexed", "unreadable")

RELEASED_BY = {
    "running": "an event with an outcome, or `ebbtide abandon ID`",
    "within_window": "the retention window passing",
    "awaiting_backlog": "the archiver, which has it in its backlog",
    "archive_disabled": "setting EBBTIDE_ARCHIVE_ENABLED=true, with an archive URL",
    "not_durable": "a good archive copy; the archiver keeps trying, and `ebbtide status` shows its error",
    "unindexed": "the archiver writing the date reference again",
    "unreadable": "the part and the archive being readable again; try `ebbtide verify --repair`",
    "prune_disabled": "setting EBBTIDE_PRUNE_ENABLED=true",
    "prunable": "the pruner's next pass",
    "pending_deletion": "the end of the grace, EBBTIDE_PRUNE_GRACE_SECS",
    "unannounced": "the next seal or compaction, which proves that the file's own announcement lost",
    "quarantine": "an operator: the lines are in the hot store under quarantine/",
    "set_aside": "nothing: its bytes are kept for an operator to examine",
}


@dataclass(frozen=True, slots=True)
class Rules:
    archive_enabled: bool
    prune_enabled: bool
    due_before: int
    """An execution that ended before this instant is due."""


def why_kept(part: PartInfo, rules: Rules) -> str:
    """Return the reason that will outlast the part's others."""
    if part.state == "set_aside":
        return "set_aside"
    if part.refusal == "unreadable":
        return "unreadable"
    if not part.live and part.refusal:
        return part.refusal
    if not part.live or (part.evicted_to and part.local):
        return "pending_deletion" if rules.prune_enabled else "prune_disabled"
    if part.failing_bytes:
        return "unindexed" if part.refusal == "unindexed" else "not_durable"
    if part.running_bytes:
        return "running"
    if part.latest_end is not None:
        return why_waiting(part.latest_end, rules)
    return "prunable" if rules.prune_enabled else "prune_disabled"


def why_hot(execution: ExecutionInfo, rules: Rules) -> str:
    """Return why a sealed execution has records in parts; `archived` if that is only the parts' doing."""
    if execution.damage or execution.failures:
        return "unindexed" if (execution.damage or "").startswith("unindexed") else "not_durable"
    if execution.waits_since is not None:
        return why_waiting(execution.waits_since, rules)
    if execution.summary is not None and not execution.summary.endings:
        return "running"
    return "archived" if execution.extents else "not_hot"


def why_waiting(waits_since: int, rules: Rules) -> str:
    """Return why a finished execution is not archived yet."""
    if waits_since > rules.due_before:
        return "within_window"
    return "awaiting_backlog" if rules.archive_enabled else "archive_disabled"


def hot_bytes(parts: list[PartInfo], rules: Rules, quarantined: int, unannounced: int) -> dict[str, int]:
    """Give every byte on the hot volume its reason, but for the marker and notes."""
    by_reason = dict.fromkeys(RELEASED_BY, 0) | {"quarantine": quarantined, "unannounced": unannounced}
    for part in parts:
        if part.local:
            by_reason[why_kept(part, rules)] += part.size_bytes
    return by_reason
