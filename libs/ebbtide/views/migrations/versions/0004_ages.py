"""Where an execution's age starts, and what its expired history was."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"

TEXT = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")


def upgrade() -> None:
    op.add_column("executions", sa.Column("ages_from", sa.BigInteger, nullable=True))
    op.add_column("executions", sa.Column("expired_as", TEXT, nullable=True))
