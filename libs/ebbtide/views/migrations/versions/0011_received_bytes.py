"""The bytes that each shard has received. What was sealed before is not counted."""

import sqlalchemy as sa
from alembic import op

revision = "0011"
down_revision = "0010"


def upgrade() -> None:
    op.add_column("shards", sa.Column("received_bytes", sa.BigInteger, nullable=True))
    op.add_column("shards", sa.Column("received_all", sa.Boolean, nullable=True))
