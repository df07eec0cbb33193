"""The first tables."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None

TEXT = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")


def upgrade() -> None:
    op.create_table(
        "copies",
        sa.Column("part", TEXT, nullable=False),
        sa.Column("replica", TEXT, nullable=False),
        sa.PrimaryKeyConstraint("part", "replica"),
    )
    op.create_table(
        "decisions",
        sa.Column("sequence", sa.BigInteger(), autoincrement=False, nullable=False),
        sa.Column("audit_key", TEXT, nullable=False),
        sa.Column("entry", TEXT, nullable=False),
        sa.PrimaryKeyConstraint("sequence"),
    )
    op.create_table(
        "executions",
        sa.Column("execution_id", TEXT, nullable=False),
        sa.Column("shard", sa.BigInteger(), nullable=False),
        sa.Column("summary", TEXT, nullable=False),
        sa.Column("late_summary", TEXT, nullable=True),
        sa.Column("status", TEXT, nullable=False),
        sa.Column("workflow", TEXT, nullable=True),
        sa.Column("kind", TEXT, nullable=False),
        sa.Column("parent_id", TEXT, nullable=True),
        sa.Column("started_at", sa.BigInteger(), nullable=False),
        sa.Column("ended_at", sa.BigInteger(), nullable=True),
        sa.Column("first_received_at", sa.BigInteger(), nullable=False),
        sa.Column("last_received_at", sa.BigInteger(), nullable=False),
        sa.Column("source", TEXT, nullable=False),
        sa.Column("first_sequence", sa.BigInteger(), nullable=False),
        sa.Column("last_sequence", sa.BigInteger(), nullable=False),
        sa.Column("left_hot_through", sa.BigInteger(), nullable=False),
        sa.Column("archived_through", sa.BigInteger(), nullable=False),
        sa.Column("archived_at", sa.BigInteger(), nullable=True),
        sa.Column("archived_bytes", sa.BigInteger(), nullable=False),
        sa.Column("segments", TEXT, nullable=False),
        sa.Column("date_references", TEXT, nullable=False),
        sa.Column("skipped_through", sa.BigInteger(), nullable=False),
        sa.Column("removed_through", sa.BigInteger(), nullable=False),
        sa.Column("incomplete", sa.Boolean(), nullable=False),
        sa.Column("waits_since", sa.BigInteger(), nullable=True),
        sa.Column("requested", sa.Boolean(), nullable=False),
        sa.Column("started", sa.Boolean(), nullable=False),
        sa.Column("claimed_at", sa.BigInteger(), nullable=True),
        sa.Column("damage", TEXT, nullable=True),
        sa.Column("failures", sa.BigInteger(), nullable=False),
        sa.Column("failure", TEXT, nullable=True),
        sa.Column("failed_at", sa.BigInteger(), nullable=True),
        sa.Column("retry_at", sa.BigInteger(), nullable=True),
        sa.PrimaryKeyConstraint("execution_id"),
    )
    op.create_index(
        "executions_by_parent",
        "executions",
        ["parent_id"],
        unique=False,
        sqlite_where=sa.text("parent_id IS NOT NULL"),
        postgresql_where=sa.text("parent_id IS NOT NULL"),
    )
    op.create_index(
        "executions_by_source", "executions", ["source", "started_at", "execution_id"], unique=False
    )
    op.create_index(
        "executions_by_status", "executions", ["status", "started_at", "execution_id"], unique=False
    )
    op.create_index(
        "executions_by_workflow", "executions", ["workflow", "started_at", "execution_id"], unique=False
    )
    op.create_index(
        "executions_failing",
        "executions",
        ["retry_at"],
        unique=False,
        sqlite_where=sa.text("retry_at IS NOT NULL"),
        postgresql_where=sa.text("retry_at IS NOT NULL"),
    )
    op.create_index("executions_newest", "executions", ["started_at", "execution_id"], unique=False)
    op.create_index(
        "executions_silent",
        "executions",
        ["last_received_at"],
        unique=False,
        sqlite_where=sa.text("ended_at IS NULL AND source != 'removed'"),
        postgresql_where=sa.text("ended_at IS NULL AND source != 'removed'"),
    )
    op.create_index(
        "executions_waiting",
        "executions",
        ["waits_since"],
        unique=False,
        sqlite_where=sa.text("waits_since IS NOT NULL AND failures = 0"),
        postgresql_where=sa.text("waits_since IS NOT NULL AND failures = 0"),
    )
    op.create_table(
        "extents",
        sa.Column("execution_id", TEXT, nullable=False),
        sa.Column("part", TEXT, nullable=False),
        sa.Column("record_count", sa.BigInteger(), nullable=False),
        sa.Column("raw_bytes", sa.BigInteger(), nullable=False),
        sa.Column("min_sequence", sa.BigInteger(), nullable=False),
        sa.Column("max_sequence", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("execution_id", "part"),
        sqlite_with_rowid=False,
    )
    op.create_index("extents_by_part", "extents", ["part"], unique=False)
    op.create_table(
        "holds",
        sa.Column("key", TEXT, nullable=False),
        sa.Column("held", TEXT, nullable=False),
        sa.Column("target", TEXT, nullable=False),
        sa.Column("reason", TEXT, nullable=False),
        sa.Column("placed_by", TEXT, nullable=False),
        sa.Column("placed_at", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("key"),
    )
    op.create_table(
        "labels",
        sa.Column("pair", TEXT, nullable=False),
        sa.Column("started_at", sa.BigInteger(), autoincrement=False, nullable=False),
        sa.Column("execution_id", TEXT, nullable=False),
        sa.PrimaryKeyConstraint("pair", "started_at", "execution_id"),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "parts",
        sa.Column("name", TEXT, nullable=False),
        sa.Column("shard", sa.BigInteger(), nullable=False),
        sa.Column("size_bytes", sa.BigInteger(), nullable=False),
        sa.Column("sha256", TEXT, nullable=False),
        sa.Column("record_count", sa.BigInteger(), nullable=False),
        sa.Column("raw_bytes", sa.BigInteger(), nullable=False),
        sa.Column("execution_count", sa.BigInteger(), nullable=False),
        sa.Column("min_sequence", sa.BigInteger(), nullable=False),
        sa.Column("max_sequence", sa.BigInteger(), nullable=False),
        sa.Column("tail_ranges", TEXT, nullable=False),
        sa.Column("tail_last", sa.BigInteger(), nullable=False),
        sa.Column("created_at", sa.BigInteger(), nullable=False),
        sa.Column("oldest_received_at", sa.BigInteger(), nullable=False),
        sa.Column("state", TEXT, nullable=False),
        sa.Column("local", sa.Boolean(), nullable=False),
        sa.Column("released_at", sa.BigInteger(), nullable=True),
        sa.Column("released_by", sa.BigInteger(), nullable=True),
        sa.Column("successor", TEXT, nullable=True),
        sa.Column("dropped_records", sa.BigInteger(), nullable=False),
        sa.Column("evicted_to", TEXT, nullable=True),
        sa.Column("running_bytes", sa.BigInteger(), nullable=False),
        sa.Column("waiting_bytes", sa.BigInteger(), nullable=False),
        sa.Column("failing_bytes", sa.BigInteger(), nullable=False),
        sa.Column("removed_bytes", sa.BigInteger(), nullable=False),
        sa.Column("unarchived_records", sa.BigInteger(), nullable=False),
        sa.Column("latest_end", sa.BigInteger(), nullable=True),
        sa.Column("refusal", TEXT, nullable=True),
        sa.Column("refusal_detail", TEXT, nullable=True),
        sa.PrimaryKeyConstraint("name"),
    )
    op.create_table(
        "pointers",
        sa.Column("target", TEXT, nullable=False),
        sa.Column("source", TEXT, nullable=False),
        sa.PrimaryKeyConstraint("target", "source"),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "progress",
        sa.Column("id", sa.BigInteger(), autoincrement=False, nullable=False),
        sa.Column("log_id", TEXT, nullable=False),
        sa.Column("incarnation", TEXT, nullable=False),
        sa.Column("position", sa.BigInteger(), nullable=False),
        sa.Column("position_time", sa.BigInteger(), nullable=False),
        sa.Column("catch_up_to", sa.BigInteger(), nullable=False),
        sa.Column("executions", sa.BigInteger(), nullable=False),
        sa.Column("running", sa.BigInteger(), nullable=False),
        sa.Column("archived", sa.BigInteger(), nullable=False),
        sa.Column("archived_bytes", sa.BigInteger(), nullable=False),
        sa.Column("quarantined_lines", sa.BigInteger(), nullable=False),
        sa.Column("archive_off_node", sa.Boolean(), nullable=False),
        sa.Column("last_decision", sa.BigInteger(), nullable=False),
        sa.Column("last_decided_at", sa.BigInteger(), nullable=False),
        sa.Column("dropped_records", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_table(
        "quarantine",
        sa.Column("key", TEXT, nullable=False),
        sa.Column("line_count", sa.BigInteger(), nullable=False),
        sa.Column("size_bytes", sa.BigInteger(), nullable=False),
        sa.Column("first_reason", TEXT, nullable=False),
        sa.PrimaryKeyConstraint("key"),
    )
    op.create_table(
        "removals",
        sa.Column("execution_id", TEXT, nullable=False),
        sa.Column("shard", sa.BigInteger(), nullable=False),
        sa.Column("cause", TEXT, nullable=False),
        sa.Column("through", sa.BigInteger(), nullable=False),
        sa.Column("reason", TEXT, nullable=False),
        sa.Column("decided_at", sa.BigInteger(), nullable=False),
        sa.Column("audit_key", TEXT, nullable=False),
        sa.Column("first_sequence", sa.BigInteger(), nullable=False),
        sa.Column("last_sequence", sa.BigInteger(), nullable=False),
        sa.Column("date_references", TEXT, nullable=False),
        sa.Column("remaining", TEXT, nullable=False),
        sa.Column("pending_since", sa.BigInteger(), nullable=True),
        sa.Column("completed_at", sa.BigInteger(), nullable=True),
        sa.Column("recheck_at", sa.BigInteger(), nullable=True),
        sa.PrimaryKeyConstraint("execution_id"),
    )
    op.create_index(
        "removals_pending",
        "removals",
        ["cause", "execution_id"],
        unique=False,
        sqlite_where=sa.text("pending_since IS NOT NULL"),
        postgresql_where=sa.text("pending_since IS NOT NULL"),
    )
    op.create_index(
        "removals_to_recheck",
        "removals",
        ["recheck_at"],
        unique=False,
        sqlite_where=sa.text("recheck_at IS NOT NULL"),
        postgresql_where=sa.text("recheck_at IS NOT NULL"),
    )
    op.create_table(
        "replicas",
        sa.Column("name", TEXT, nullable=False),
        sa.Column("store_id", TEXT, nullable=False),
        sa.Column("domain", TEXT, nullable=False),
        sa.Column("off_node", sa.Boolean(), nullable=False),
        sa.Column("configured", sa.Boolean(), nullable=False),
        sa.Column("lacks_pruned", sa.Boolean(), nullable=False),
        sa.PrimaryKeyConstraint("name"),
    )
    op.create_table(
        "shards",
        sa.Column("shard", sa.BigInteger(), autoincrement=False, nullable=False),
        sa.Column("sealed_through", sa.BigInteger(), nullable=False),
        sa.Column("sealed_through_time", sa.BigInteger(), nullable=False),
        sa.Column("last_seal", sa.BigInteger(), nullable=False),
        sa.Column("last_commit", sa.BigInteger(), nullable=False),
        sa.Column("floor", sa.BigInteger(), nullable=False),
        sa.Column("trimmed_through", sa.BigInteger(), nullable=False),
        sa.Column("copies_waived", sa.Boolean(), nullable=False),
        sa.Column("pruned_ranges", TEXT, nullable=False),
        sa.Column("ever_dropped", sa.Boolean(), nullable=False),
        sa.Column("sealed_bytes", sa.BigInteger(), nullable=False),
        sa.Column("rewritten_bytes", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("shard"),
    )
    op.create_table(
        "workflows",
        sa.Column("workflow", TEXT, nullable=False),
        sa.Column("executions", sa.BigInteger(), nullable=False),
        sa.Column("running", sa.BigInteger(), nullable=False),
        sa.Column("archived", sa.BigInteger(), nullable=False),
        sa.Column("expired", sa.BigInteger(), nullable=False),
        sa.Column("erased", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("workflow"),
    )
