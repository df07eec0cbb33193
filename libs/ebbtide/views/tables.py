"""The views' tables. Instants are microseconds. A change here needs a migration, which keeps every column."""

from typing import Any

from sqlalchemy import BigInteger, Index, MetaData, Text, text
from sqlmodel import Field, SQLModel

from ebbtide.views.keys import DURATION, ENDED, OTHER_KIND, STATE, WORKFLOW

# Byte order, so that PostgreSQL sorts and pages exactly as SQLite does.
TEXT: Any = Text().with_variant(Text(collation="C"), "postgresql")
metadata = MetaData()


def words(default: Any = None, *, key: bool = False) -> Any:
    return Field(default=default, sa_type=TEXT, primary_key=key)


def number(default: int | None = 0, *, key: bool = False) -> Any:
    options = {"autoincrement": False} if key else {}
    return Field(default=default, sa_type=BigInteger, primary_key=key, sa_column_kwargs=options)


def partial_index(name: str, *columns: str, where: str) -> Index:
    return Index(name, *columns, sqlite_where=text(where), postgresql_where=text(where))


class View(SQLModel):
    """The base of every table."""

    metadata = metadata


class Progress(View, table=True):
    """One row: how far the projector has come, and the totals that would be slow to count."""

    __tablename__ = "progress"
    id: int = number(key=True)
    log_id: str = words("")
    incarnation: str = words("")
    position: int = number()
    position_time: int = number()
    catch_up_to: int = number()
    executions: int = number()
    running: int = number()
    archived: int = number()
    archived_bytes: int = number()
    quarantined_lines: int = number()
    archive_off_node: bool = False
    last_decision: int = number()
    last_decided_at: int = number()
    dropped_records: int = number()
    # Of the per-execution layout. Null until they are counted, as in views from release 0.1.0.
    unpacked_objects: int | None = number(None)
    unpacked_bytes: int | None = number(None)
    # Null until `stated_end` is filled in, likewise.
    ends_stated: bool | None = None
    # Null until every erasure has a request, likewise.
    erasures_adopted: bool | None = None


class Shard(View, table=True):
    """How far a shard is sealed and trimmed."""

    __tablename__ = "shards"
    shard: int = number(key=True)
    sealed_through: int = number()
    sealed_through_time: int = number()
    last_seal: int = number()
    last_commit: int = number()
    floor: int = number()
    trimmed_through: int = number()
    copies_waived: bool = False
    pruned_ranges: str = words("[]")
    ever_dropped: bool = False
    sealed_bytes: int = number()
    rewritten_bytes: int = number()
    # The sealed records, uncompressed. Not all are counted in a log that was upgraded or restored.
    received_bytes: int | None = number(None)
    received_all: bool | None = None


class Part(View, table=True):
    """One part. A row lasts until its part is retired, trimmed from the tail and gone from every store."""

    __tablename__ = "parts"
    name: str = words(key=True)
    shard: int = number()
    size_bytes: int = number()
    sha256: str = words("")
    record_count: int = number()
    raw_bytes: int = number()
    execution_count: int = number()
    min_sequence: int = number()
    max_sequence: int = number()
    tail_ranges: str = words("[]")
    tail_last: int = number()
    created_at: int = number()
    oldest_received_at: int = number()
    state: str = words("live")
    local: bool = True
    released_at: int | None = number(None)
    released_by: int | None = number(None)
    successor: str | None = words()
    dropped_records: int = number()
    evicted_to: str | None = words()
    running_bytes: int = number()
    waiting_bytes: int = number()
    failing_bytes: int = number()
    removed_bytes: int = number()
    unarchived_records: int = number()
    latest_end: int | None = number(None)
    refusal: str | None = words()
    refusal_detail: str | None = words()


class Extent(View, table=True):
    """An execution's records in a live part, or in one that was set aside."""

    __tablename__ = "extents"
    __table_args__ = (Index("extents_by_part", "part"), {"sqlite_with_rowid": False})
    execution_id: str = words(key=True)
    part: str = words(key=True)
    record_count: int = number()
    raw_bytes: int = number()
    min_sequence: int = number()
    max_sequence: int = number()


class Replica(View, table=True):
    """A replica that the log has used."""

    __tablename__ = "replicas"
    name: str = words(key=True)
    store_id: str = words("")
    domain: str = words("")
    off_node: bool = False
    configured: bool = True
    lacks_pruned: bool = False


class Copy(View, table=True):
    """A replica's copy of a part."""

    __tablename__ = "copies"
    part: str = words(key=True)
    replica: str = words(key=True)


class Quarantined(View, table=True):
    """A file of lines that were not events."""

    __tablename__ = "quarantine"
    key: str = words(key=True)
    line_count: int = number()
    size_bytes: int = number()
    first_reason: str = words("")


class Execution(View, table=True):
    """What is known of one execution."""

    __tablename__ = "executions"
    __table_args__ = (
        # Four indexes span all of history. A listing merges their ranges for each state that it wants.
        Index("executions_by_start", text(STATE), "started_at", "execution_id", text(DURATION)),
        Index("executions_by_end", text(STATE), text(ENDED), "first_sequence"),
        Index("executions_by_duration", text(STATE), text(DURATION), "first_sequence"),
        # With the bytes, so that a workflow's total is summed without reading its rows.
        Index(
            "executions_of_workflow",
            *(text(WORKFLOW), text(STATE), "started_at", "execution_id", "archived_bytes"),
        ),
        partial_index("executions_of_kind", "kind", "started_at", "execution_id", where=OTHER_KIND),
        partial_index(
            "executions_of_parent", "parent_id", "started_at", "execution_id", where="parent_id IS NOT NULL"
        ),
        partial_index("executions_waiting", "waits_since", where="waits_since IS NOT NULL AND failures = 0"),
        partial_index("executions_failing", "retry_at", where="retry_at IS NOT NULL"),
        partial_index(
            "executions_silent", "last_received_at", where="ended_at IS NULL AND source != 'removed'"
        ),
    )
    execution_id: str = words(key=True)
    shard: int = number()
    summary: str = words("")
    late_summary: str | None = words()
    status: str = words("running")
    workflow: str | None = words()
    kind: str = words("")
    parent_id: str | None = words()
    started_at: int = number()
    ended_at: int | None = number(None)
    # The outcome's own time, where `ended_at` is its receipt instead.
    stated_end: int | None = number(None)
    ages_from: int | None = number(None)
    expired_as: str | None = words()
    first_received_at: int = number()
    last_received_at: int = number()
    source: str = words("hot")
    first_sequence: int = number()
    last_sequence: int = number()
    left_hot_through: int = number()
    archived_through: int = number()
    archived_at: int | None = number(None)
    archived_bytes: int = number()
    packed_records: int | None = number(None)
    sequence_sum: int | None = number(None)
    segments: str = words("[]")
    date_references: str = words("[]")
    skipped_through: int = number()
    removed_through: int = number()
    incomplete: bool = False
    waits_since: int | None = number(None)
    requested: bool = False
    started: bool = False
    claimed_at: int | None = number(None)
    claimed_by: str | None = words()
    damage: str | None = words()
    failures: int = number()
    failure: str | None = words()
    failed_at: int | None = number(None)
    retry_at: int | None = number(None)


class Label(View, table=True):
    """One label of an execution."""

    __tablename__ = "labels"
    __table_args__ = ({"sqlite_with_rowid": False},)
    pair: str = words(key=True)
    started_at: int = number(key=True)
    execution_id: str = words(key=True)


class Pointer(View, table=True):
    """`source` names `target` as its parent, or in its refs."""

    __tablename__ = "pointers"
    __table_args__ = ({"sqlite_with_rowid": False},)
    target: str = words(key=True)
    source: str = words(key=True)


class Workflow(View, table=True):
    """The counts of one workflow's executions."""

    __tablename__ = "workflows"
    workflow: str = words(key=True)
    executions: int = number()
    running: int = number()
    archived: int = number()
    expired: int = number()
    erased: int = number()


class Hold(View, table=True):
    """A hold on an execution, on workflows or on a label."""

    __tablename__ = "holds"
    key: str = words(key=True)
    held: str = words("")
    target: str = words("")
    reason: str = words("")
    placed_by: str = words("")
    placed_at: int = number()
    name: str | None = words()
    only_workflows: str | None = words()
    started_from: int | None = number(None)
    started_to: int | None = number(None)
    descendants: bool | None = None


class Decision(View, table=True):
    """A commit of holds or removals that is yet to be written to the audit trail."""

    __tablename__ = "decisions"
    sequence: int = number(key=True)
    audit_key: str = words("")
    entry: str = words("")


class AuditEntry(View, table=True):
    """Every commit of holds and removals. The text is kept for an operator's; a policy's are too many."""

    __tablename__ = "audit_entries"
    key: str = words(key=True)
    sequence: int = number()
    entry: str | None = words()


class Removal(View, table=True):
    """An expiry or an erasure, and its progress."""

    __tablename__ = "removals"
    __table_args__ = (
        partial_index("removals_pending", "cause", "execution_id", where="pending_since IS NOT NULL"),
        partial_index("removals_to_recheck", "recheck_at", where="recheck_at IS NOT NULL"),
        partial_index("removals_of_request", "request_id", where="pending_since IS NOT NULL"),
    )
    execution_id: str = words(key=True)
    shard: int = number()
    cause: str = words("")
    through: int = number()
    reason: str = words("")
    decided_at: int = number()
    audit_key: str = words("")
    first_sequence: int = number()
    last_sequence: int = number()
    date_references: str = words("[]")
    remaining: str = words("{}")
    pending_since: int | None = number(None)
    completed_at: int | None = number(None)
    recheck_at: int | None = number(None)
    request_id: str | None = words()


class ErasureRequest(View, table=True):
    """A request to erase one execution or many."""

    __tablename__ = "erasure_requests"
    __table_args__ = (partial_index("erasure_requests_open", "requested_at", where="confirmed_at IS NULL"),)
    request_id: str = words(key=True)
    requested_at: int = number()
    requested_by: str = words("")
    reason: str = words("")
    filters: str = words("[]")
    descendants: bool = False
    total: int = number()
    waiting: int = number()
    erased: int = number()
    skipped: int = number()
    advanced_at: int = number()
    places: str = words("{}")
    completed_at: int | None = number(None)
    # When the audit trail was told of its latest completion.
    confirmed_at: int | None = number(None)


class ErasureItem(View, table=True):
    """An execution that a request has skipped; or, with no obstacle, has yet to decide."""

    __tablename__ = "erasure_items"
    __table_args__ = (Index("erasure_items_of_request", "request_id", "obstacle", "execution_id"),)
    key: str = words(key=True)
    request_id: str = words("")
    execution_id: str = words("")
    obstacle: str = words("")
    detail: str = words("")


progress = metadata.tables["progress"]
shards = metadata.tables["shards"]
parts = metadata.tables["parts"]
extents = metadata.tables["extents"]
replicas = metadata.tables["replicas"]
copies = metadata.tables["copies"]
quarantine = metadata.tables["quarantine"]
executions = metadata.tables["executions"]
labels = metadata.tables["labels"]
pointers = metadata.tables["pointers"]
workflows = metadata.tables["workflows"]
holds = metadata.tables["holds"]
decisions = metadata.tables["decisions"]
audit_entries = metadata.tables["audit_entries"]
removals = metadata.tables["removals"]
erasure_requests = metadata.tables["erasure_requests"]
erasure_items = metadata.tables["erasure_items"]
