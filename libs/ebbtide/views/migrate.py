"""Bringing the views' tables up to date. Only the projector and `ebbtide init` do."""

import threading
from pathlib import Path

from alembic import command
from alembic.config import Config
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy import Connection, text

from ebbtide.domain.errors import NewerFormat

VERSION_TABLE = "ebbtide_version"
_LOCK = 0xEBB71DE
# Alembic keeps the migration that is running in its modules' globals.
_ONE_AT_A_TIME = threading.Lock()


def alembic_config(connection: Connection) -> Config:
    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(Path(__file__).with_name("migrations")).replace("%", "%%"))
    return config


def migrate(connection: Connection) -> None:
    if connection.dialect.name == "postgresql":
        connection.execute(text("SELECT pg_advisory_xact_lock(:lock)"), {"lock": _LOCK})
    config = alembic_config(connection)
    with _ONE_AT_A_TIME:
        scripts = ScriptDirectory.from_config(config)
        known = {script.revision for script in scripts.walk_revisions()}
    context = MigrationContext.configure(connection, opts={"version_table": VERSION_TABLE})
    current = context.get_current_revision()
    if current is not None and current not in known:
        raise NewerFormat(f"the views have schema {current}, from a later release. Upgrade the projector.")
    if current != scripts.get_current_head():
        if current is not None and connection.dialect.name == "postgresql":
            # Running services take this table before any other. Another order could deadlock with one.
            connection.execute(text("LOCK TABLE progress"))
        with _ONE_AT_A_TIME:
            command.upgrade(config, "head")
