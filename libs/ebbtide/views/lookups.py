"""The few statements that every read runs, sent straight to SQLite's driver.

With the standing connection of `Views.look_up`, it saves over a fifth of a read's CPU.
docs/performance.md has the measurement.
"""

from collections import namedtuple
from collections.abc import Sequence
from typing import Any

from sqlalchemy import Boolean, Connection, Select
from sqlalchemy.dialects import sqlite

_SQLITE = sqlite.dialect(paramstyle="named")


class Lookup:
    """A select of text, integers and flags, with plain parameters. Its rows are named tuples."""

    def __init__(self, statement: Select[*tuple[Any, ...]]) -> None:
        self._statement = statement
        self._text = str(statement.compile(dialect=_SQLITE))
        columns = statement.selected_columns
        self._make = namedtuple("Found", columns.keys())._make  # type: ignore[attr-defined]
        self._flags = [position for position, c in enumerate(columns) if isinstance(c.type, Boolean)]

    def __call__(self, connection: Connection, **values: str | int) -> Sequence[Any]:
        # Outside a transaction, SQLAlchemy begins one; the driver would not.
        if connection.dialect.name != "sqlite" or not connection.in_transaction():
            return connection.execute(self._statement, values).all()
        driver: Any = connection.connection.dbapi_connection
        return list(map(self._row, driver.execute(self._text, values).fetchall()))

    def _row(self, stored: tuple[Any, ...]) -> Any:
        row = list(stored)
        for position in self._flags:
            row[position] = None if row[position] is None else bool(row[position])
        return self._make(row)
