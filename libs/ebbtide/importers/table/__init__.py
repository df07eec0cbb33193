"""The import of a live PostgreSQL table."""
