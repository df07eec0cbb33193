"""The kind `table`: a PostgreSQL table of events."""

from ebbtide.sources.table.source import TableSource

__all__ = ["TableSource"]
