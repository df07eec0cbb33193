"""A temporary database, so that memory does not grow with the size of a source."""

import sqlite3


def scratch_database(schema: str, cache_mib: int) -> sqlite3.Connection:
    # With an empty name, SQLite spills to a file that no other process can see or must clean up.
    database = sqlite3.connect("")
    database.executescript(
        f"PRAGMA journal_mode = OFF; PRAGMA temp_store = FILE; PRAGMA cache_size = -{cache_mib * 1024}"
    )
    database.executescript(schema)
    return database
