"""Which executions lie in packs."""

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"


def upgrade() -> None:
    op.add_column("executions", sa.Column("packed_records", sa.BigInteger, nullable=True))
