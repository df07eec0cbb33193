"""The sum of a packed execution's sequences. It is unknown until the execution is next archived."""

import sqlalchemy as sa
from alembic import op

revision = "0012"
down_revision = "0011"


def upgrade() -> None:
    op.add_column("executions", sa.Column("sequence_sum", sa.BigInteger, nullable=True))
