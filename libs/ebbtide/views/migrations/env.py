"""Alembic's entry point. The caller supplies the connection, inside its own transaction."""

from alembic import context

from ebbtide.views.migrate import VERSION_TABLE
from ebbtide.views.tables import metadata

context.configure(
    connection=context.config.attributes["connection"], target_metadata=metadata, version_table=VERSION_TABLE
)
context.run_migrations()
