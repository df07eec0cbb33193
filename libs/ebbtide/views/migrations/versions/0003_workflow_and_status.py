"""Listing a workflow's executions of one status without walking all of either."""

from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.create_index(
        "executions_by_workflow_and_status",
        "executions",
        ["workflow", "status", "started_at", "execution_id", "archived_bytes"],
    )
