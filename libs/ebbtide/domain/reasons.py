"""Why a part is still on the hot volume. Status, metrics, `why` and the pruner all ask here."""

from dataclasses import dataclass
from enum import StrEnum

from ebbtide.domain.executions import ExecutionInfo
from ebbtide.domain.gate import RefusalReason
from ebbtide.domain.parts import PartInfo, PartState


class KeptReason(StrEnum):
    """Why bytes are still in the hot store. The last three are said only of an execution."""

    RUNNING = "running"
    WITHIN_WINDOW = "within_window"
    AWAITING_BACKLOG = "awaiting_backlog"
    ARCHIVE_DISABLED = "archive_disabled"
    NOT_DURABLE = "not_durable"
    UNINDEXED = "unindexed"
    UNREADABLE = "unreadable"
    COLD_STORAGE = "cold_storage"
    PRUNE_DISABLED = "prune_disabled"
    PRUNABLE = "prunable"
    PENDING_DELETION = "pending_deletion"
    UNANNOUNCED = "unannounced"
    QUARANTINE = "quarantine"
    SET_ASIDE = "set_aside"
    UNSEALED = "unsealed"
    ARCHIVED = "archived"
    NOT_HOT = "not_hot"


REFUSALS = (
    KeptReason.RUNNING,
    KeptReason.WITHIN_WINDOW,
    KeptReason.AWAITING_BACKLOG,
    KeptReason.NOT_DURABLE,
    KeptReason.UNINDEXED,
    KeptReason.UNREADABLE,
    KeptReason.COLD_STORAGE,
)

RELEASED_BY: dict[str, str] = {
    KeptReason.RUNNING: "an event with an outcome, or `ebbtide abandon ID`",
    KeptReason.WITHIN_WINDOW: "the retention window passing",
    KeptReason.AWAITING_BACKLOG: "the archiver, which has it in its backlog",
    KeptReason.ARCHIVE_DISABLED: "setting EBBTIDE_ARCHIVE_ENABLED=true, with an archive URL",
    KeptReason.NOT_DURABLE: (
        "a good archive copy; the archiver keeps trying, and `ebbtide status` shows its error"
    ),
    KeptReason.UNINDEXED: "the archiver writing the date reference again",
    KeptReason.UNREADABLE: "the part and the archive being readable again; try `ebbtide verify --repair`",
    KeptReason.COLD_STORAGE: "restoring the archive copy in its bucket, and `ebbtide retry-failed --all`",
    KeptReason.PRUNE_DISABLED: "setting EBBTIDE_PRUNE_ENABLED=true",
    KeptReason.PRUNABLE: "the pruner's next pass",
    KeptReason.PENDING_DELETION: "the end of the grace, EBBTIDE_PRUNE_GRACE_SECS",
    KeptReason.UNANNOUNCED: "the next seal or compaction, which proves that the file's own announcement lost",
    KeptReason.QUARANTINE: "an operator: the lines are in the hot store under quarantine/",
    KeptReason.SET_ASIDE: "nothing: its bytes are kept for an operator to examine",
}


@dataclass(frozen=True, slots=True)
class Rules:
    """The settings that decide why a part is kept."""

    archive_enabled: bool
    prune_enabled: bool
    due_before: int
    """An execution that ended before this instant is due."""


def why_kept(part: PartInfo, rules: Rules) -> KeptReason:
    """Return the reason that will outlast the part's others."""
    if part.state == PartState.SET_ASIDE:
        return KeptReason.SET_ASIDE
    if part.refusal == RefusalReason.UNREADABLE:
        return KeptReason.UNREADABLE
    if not part.live and part.refusal:
        return KeptReason(part.refusal)
    if not part.live or (part.evicted_to and part.local):
        return KeptReason.PENDING_DELETION if rules.prune_enabled else KeptReason.PRUNE_DISABLED
    if part.failing_bytes:
        return _why_failing(part.refusal or "")
    if part.running_bytes:
        return KeptReason.RUNNING
    if part.latest_end is not None:
        return why_waiting(part.latest_end, rules)
    return KeptReason.PRUNABLE if rules.prune_enabled else KeptReason.PRUNE_DISABLED


def why_hot(execution: ExecutionInfo, rules: Rules) -> KeptReason:
    """Return why a sealed execution has records in parts; `archived` if that is only the parts' doing."""
    if execution.damage or execution.failures:
        return _why_failing(execution.damage or (execution.failure.error if execution.failure else ""))
    if execution.waits_since is not None:
        return why_waiting(execution.waits_since, rules)
    if execution.summary is not None and not execution.summary.ending:
        return KeptReason.RUNNING
    return KeptReason.ARCHIVED if execution.extents else KeptReason.NOT_HOT


def _why_failing(cause: str) -> KeptReason:
    """`cause` begins with a refusal's reason or an error's code."""
    named = (KeptReason.UNINDEXED, KeptReason.COLD_STORAGE)
    return next((reason for reason in named if cause.startswith(reason)), KeptReason.NOT_DURABLE)


def why_waiting(waits_since: int, rules: Rules) -> KeptReason:
    """Return why a finished execution is not archived yet."""
    if waits_since > rules.due_before:
        return KeptReason.WITHIN_WINDOW
    return KeptReason.AWAITING_BACKLOG if rules.archive_enabled else KeptReason.ARCHIVE_DISABLED


def hot_bytes(parts: list[PartInfo], rules: Rules, quarantined: int, unannounced: int) -> dict[str, int]:
    """Give every byte on the hot volume its reason, but for the marker and notes."""
    by_reason = dict.fromkeys(RELEASED_BY, 0) | {
        KeptReason.QUARANTINE: quarantined,
        KeptReason.UNANNOUNCED: unannounced,
    }
    for part in parts:
        if part.local:
            by_reason[why_kept(part, rules)] += part.size_bytes
    return by_reason
