"""How much room the views take."""

from contextlib import suppress
from pathlib import Path

from sqlalchemy import Connection, func, select, text

from ebbtide.views.tables import metadata

_SQLITE_FILE = text(
    "SELECT file, page_count * page_size FROM pragma_database_list, pragma_page_count, pragma_page_size"
    " WHERE name = 'main'"
)
_POSTGRESQL_TABLES = select(
    *(func.pg_total_relation_size(func.to_regclass(name)) for name in metadata.tables)
)


def views_bytes(connection: Connection) -> int:
    """Count tables and indexes, and SQLite's write-ahead log. PostgreSQL's is shared with other databases."""
    if connection.dialect.name != "sqlite":
        return sum(size or 0 for size in connection.execute(_POSTGRESQL_TABLES).one())
    path, size = connection.execute(_SQLITE_FILE).one()
    with suppress(FileNotFoundError):
        size += Path(f"{path}-wal").stat().st_size
    return int(size)
