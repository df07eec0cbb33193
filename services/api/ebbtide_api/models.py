"""The shapes of the answers, for the OpenAPI document."""

from typing import Any, Literal

from pydantic import BaseModel

Source = Literal["hot", "archive"]


class Record(BaseModel, extra="allow"):
    """The event as it was sent, with its place in the log."""

    global_sequence: int
    event_type: str


class HistoryPage(BaseModel):
    """One page of an execution's history."""

    execution_id: str
    source: Source
    records: list[Record]
    next: int | None
    incomplete: bool = False


class ExecutionSummary(BaseModel):
    """What the log knows of one execution."""

    execution_id: str
    status: str
    workflow: str | None
    kind: str
    labels: dict[str, str]
    parent_id: str | None
    refs: list[str]
    started_at: str
    completed_at: str | None
    duration_seconds: float | None
    event_count: int | None
    child_count: int
    source: Source
    archived_at: str | None
    incomplete: bool
    holds: list[dict[str, Any]]


class Remarks(BaseModel):
    """What a search passed over, and what it could not see."""

    warnings: list[str]
    unsealed_events: int | None
    notice: str | None


class ExecutionPage(Remarks):
    """One page of a listing of executions."""

    executions: list[ExecutionSummary]
    next: str | None


class Figures(BaseModel):
    """The statistics of some executions. The rate and the durations are of those that have ended."""

    executions: int
    running: int
    completed: int
    failed: int
    cancelled: int
    abandoned: int
    failure_rate: float | None
    p50_seconds: float | None
    p90_seconds: float | None
    p95_seconds: float | None
    p99_seconds: float | None
    max_seconds: float | None


class WorkflowFigures(Figures):
    """The statistics of one workflow."""

    workflow: str | None


class DayFigures(Figures):
    """The statistics of the executions that started on one day, in UTC."""

    day: str


class PeriodFigures(Figures):
    """The statistics of the executions that started in one hour, day, week or month, in UTC."""

    start: str


class Count(BaseModel):
    """How many executions match. With `more`, the counting stopped there."""

    count: int
    more: bool


class Stats(Remarks):
    """The statistics of the executions that match."""

    total: Figures
    by_workflow: list[WorkflowFigures] = []
    by_day: list[DayFigures] = []
    by_period: list[PeriodFigures] = []


class ArchiveSource(BaseModel):
    """Where in the archive an execution's records were read."""

    source: Literal["archive"]
    records: int
    data_key: str | None
    archived_at: str | None


class ArchivedExecution(BaseModel):
    """What the archive holds of one execution."""

    execution_id: str
    source: ArchiveSource
    records: list[Record]
    incomplete: bool = False
    partly_archived: bool = False


class ArchiveDatePage(BaseModel):
    """One page of the executions that are archived under a date."""

    date: str
    execution_ids: list[str]
    keys_seen: int
    unrecognised: int
    truncated: bool
    limit_applied: int
    next: str | None
