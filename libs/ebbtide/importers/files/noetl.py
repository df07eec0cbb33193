"""What the rows of NoETL's `event` table mean."""

from collections.abc import Iterable

from ebbtide.domain.events import Outcome
from ebbtide.importers.files.columns import USUAL_NAMES, Names
from ebbtide.importers.files.paths import Fields, value_at

NAMES: Names = {
    "execution_id": USUAL_NAMES["execution_id"],
    "event_type": ("event_type",),
    "time": ("created_at", "timestamp", *USUAL_NAMES["time"]),
    "event_id": ("event_id",),
    "parent_id": ("parent_execution_id",),
}
OUTCOMES: dict[str, Outcome] = {
    "playbook.completed": "completed",
    "playbook_completed": "completed",
    "playbook.failed": "failed",
    "playbook_failed": "failed",
    "playbook.cancelled": "cancelled",
    "playbook_cancelled": "cancelled",
    "execution.cancelled": "cancelled",
}
_STARTS = ("playbook.initialized", "playbook_initialized", "playbook.started", "playbook_started")


def is_noetl(rows: Iterable[Fields]) -> bool:
    return any(
        "event_type" in row
        and (
            ("event_id" in row and ("node_name" in row or "catalog_id" in row))
            or str(row["event_type"]) in (*_STARTS, *OUTCOMES)
        )
        for row in rows
    )


def workflow_of(event_type: str, row: Fields) -> str | None:
    """Only the start event names the playbook; in the others these fields are a step's."""
    if event_type not in _STARTS:
        return None
    names = (value_at(row, path) for path in ("context.path", "node_name"))
    return next((name.strip() for name in names if isinstance(name, str) and name.strip()), None)
