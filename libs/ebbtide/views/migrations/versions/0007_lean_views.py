"""One index in place of four, and totals of the per-execution layout, which the projector fills in."""

import sqlalchemy as sa
from alembic import op

revision = "0007"
down_revision = "0006"


def upgrade() -> None:
    op.create_index(
        "executions_by_status_and_source", "executions", ["status", "source", "started_at", "execution_id"]
    )
    op.add_column("progress", sa.Column("unpacked_objects", sa.BigInteger, nullable=True))
    op.add_column("progress", sa.Column("unpacked_bytes", sa.BigInteger, nullable=True))
    for name in ("newest", "by_workflow", "by_status", "by_source"):
        op.drop_index(f"executions_{name}", "executions")
