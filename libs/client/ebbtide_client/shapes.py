"""The values that go into the client and come out of it."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from datetime import date, datetime
from typing import TYPE_CHECKING, Any, Generic, Literal, TypeVar

from typing_extensions import Required, TypedDict

from ebbtide_client.rules.events import Outcome

if TYPE_CHECKING:
    from google.protobuf.message import Message

Status = Literal["running", Outcome]
Source = Literal["hot", "archive"]
Data = TypeVar("Data", bound="Message", covariant=True)


class Event(TypedDict, total=False):
    """An event to append."""

    execution_id: Required[str | int]
    event_type: Required[str]
    event_id: str | int | None
    time: datetime | str | None
    outcome: Outcome | None
    workflow: str | None
    kind: str | None
    parent_id: str | int | None
    refs: Sequence[str | int] | None
    labels: Mapping[str, str] | None
    body: Any


class Record(TypedDict, total=False):
    """An event with its place in the log.

    Times stay text, since they may have more digits than a datetime holds.
    """

    global_sequence: Required[int]
    received_at: Required[str]
    execution_id: Required[str]
    event_type: Required[str]
    event_id: str
    time: str
    outcome: Outcome
    workflow: str
    kind: str
    parent_id: str
    refs: list[str]
    labels: dict[str, str]
    body: Any


class Execution(TypedDict):
    """What the log knows of one execution."""

    execution_id: str
    status: Status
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


class Filters(TypedDict, total=False):
    """Which executions to list or count."""

    id_prefix: str | None
    workflow: str | None
    workflow_like: str | None
    kind: str | None
    status: Status | Collection[Status] | None
    labels: Mapping[str, str] | None
    parent_id: str | int | None
    source: Source | None
    started_from: date | str | None
    started_to: date | str | None
    ended_from: date | str | None
    ended_to: date | str | None
    min_seconds: float | None
    max_seconds: float | None
    held: bool | None


class Listing(Filters, total=False):
    """Which executions to list, and in what order."""

    sort: Literal["started", "ended", "duration"] | None
    order: Literal["desc", "asc"] | None


class Erasure(Filters, total=False):
    """Which executions to erase, and how."""

    descendants: bool
    dry_run: bool
    expect: int | None
    by: str | None


class HoldOn(TypedDict, total=False):
    """Which hold is meant. Beside a label, `workflow` only limits a new hold."""

    execution_id: str | int | None
    workflow: str | None
    label: str | None
    name: str | None
    by: str | None


class NewHold(HoldOn, total=False):
    """A hold to place."""

    started_from: date | str | None
    started_to: date | str | None
    descendants: bool


@dataclass(frozen=True, slots=True)
class Fact(Generic[Data]):
    """A lifecycle fact, as a subscriber gets it."""

    data: Data
    id: str
    """The same each time that this fact arrives."""
    time: datetime
    shard: int
    position: str
    """As a subscription's `start`, it resumes after this fact."""
