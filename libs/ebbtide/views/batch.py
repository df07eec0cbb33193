"""The rows that one batch of facts touches: loaded once, changed in memory, written together."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, TypeVar

from sqlalchemy import Connection, Table, bindparam, delete, insert, select, update

Row = dict[str, Any]
T = TypeVar("T")
_IN_LIST = 500


def in_lists(keys: Iterable[T]) -> Iterator[Sequence[T]]:
    """Split keys so that no statement has more parameters than a database takes."""
    listed = list(keys)
    for start in range(0, len(listed), _IN_LIST):
        yield listed[start : start + _IN_LIST]


class Rows:
    """A write-back cache of a table with a one-column key."""

    def __init__(self, connection: Connection, table: Table) -> None:
        self._connection = connection
        self._table = table
        (self._key,) = table.primary_key.columns
        self._defaults = {column.name: getattr(column.default, "arg", None) for column in table.columns}
        self._stored: dict[Any, Row | None] = {}
        self._rows: dict[Any, Row | None] = {}

    def load(self, keys: Iterable[Any]) -> None:
        for some in in_lists(dict.fromkeys(key for key in keys if key not in self._rows)):
            self._stored.update(dict.fromkeys(some))
            self._rows.update(dict.fromkeys(some))
            for found in self._connection.execute(select(self._table).where(self._key.in_(some))).mappings():
                row = dict(found)
                self._stored[row[self._key.name]], self._rows[row[self._key.name]] = row, dict(row)

    def get(self, key: Any) -> Row | None:
        if key not in self._rows:
            self.load([key])
        return self._rows[key]

    def ensure(self, key: Any) -> Row:
        row = self._rows[key] = self.get(key) or self._defaults | {self._key.name: key}
        return row

    def remove(self, key: Any) -> None:
        if self.get(key):
            self._rows[key] = None

    def changes(self) -> list[tuple[Row | None, Row | None]]:
        return [(self._stored[key], row) for key, row in self._rows.items() if row != self._stored[key]]

    def flush(self) -> None:
        name, table, execute = self._key.name, self._table, self._connection.execute
        changes = self.changes()
        if added := [new for old, new in changes if new and not old]:
            execute(insert(table), added)
        # Setting only what changed spares the indexes on everything else.
        by_columns: dict[tuple[str, ...], list[Row]] = {}
        for old, new in changes:
            if old and new:
                changed = {column: value for column, value in new.items() if old[column] != value}
                by_columns.setdefault(tuple(changed), []).append(changed | {"row_key": new[name]})
        for rows in by_columns.values():
            execute(update(table).where(self._key == bindparam("row_key")), rows)
        for some in in_lists(old[name] for old, new in changes if old and not new):
            execute(delete(table).where(self._key.in_(some)))
        self._stored.clear()
        self._rows.clear()
