"""The rows that one batch of facts touches: loaded once, changed in memory, written together."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cache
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


class _Statements:
    """The statements that read and write one table."""

    def __init__(self, table: Table) -> None:
        (self.key,) = table.primary_key.columns
        self.defaults = {column.name: getattr(column.default, "arg", None) for column in table.columns}
        among = self.key.in_(bindparam("keys", expanding=True))
        self.select_one = select(table).where(self.key == bindparam("key"))
        self.select = select(table).where(among)
        self.insert = insert(table)
        self.update = update(table).where(self.key == bindparam("row_key"))
        self.delete = delete(table).where(among)


# Building a statement takes several times as long as running it, here and in every other query.
_statements_of = cache(_Statements)


class Rows:
    """A write-back cache of a table with a one-column key."""

    def __init__(self, connection: Connection, table: Table) -> None:
        self._connection = connection
        self._sql = _statements_of(table)
        self._key = self._sql.key
        self._stored: dict[Any, Row | None] = {}
        self._rows: dict[Any, Row | None] = {}

    def load(self, keys: Iterable[Any]) -> None:
        for some in in_lists(dict.fromkeys(key for key in keys if key not in self._rows)):
            self._stored.update(dict.fromkeys(some))
            self._rows.update(dict.fromkeys(some))
            query = self._sql.select if len(some) > 1 else self._sql.select_one
            for found in self._connection.execute(query, {"keys": some, "key": some[0]}):
                row = self._from_stored(dict(zip(self._sql.defaults, found, strict=True)))
                self._stored[row[self._key.name]], self._rows[row[self._key.name]] = row, dict(row)

    def get(self, key: Any) -> Row | None:
        if key not in self._rows:
            self.load([key])
        return self._rows[key]

    def ensure(self, key: Any) -> Row:
        row = self._rows[key] = self.get(key) or self._sql.defaults | {self._key.name: key}
        return row

    def remove(self, key: Any) -> None:
        if self.get(key):
            self._rows[key] = None

    def changes(self) -> list[tuple[Row | None, Row | None]]:
        return [(self._stored[key], row) for key, row in self._rows.items() if row != self._stored[key]]

    def flush(self) -> None:
        name, execute = self._key.name, self._connection.execute
        gone, added = [], []
        # Setting only what changed spares the indexes on everything else.
        by_columns: dict[tuple[str, ...], list[Row]] = {}
        for old, new in self.changes():
            if old and new and not self._is_written_anew(old, new):
                changed = {column: value for column, value in new.items() if old[column] != value}
                by_columns.setdefault(tuple(changed), []).append(changed | {"row_key": new[name]})
            else:
                gone += [old[name]] if old else []
                added += [self._to_stored(new)] if new else []
        for some in in_lists(gone):
            execute(self._sql.delete, {"keys": some})
        if added:
            execute(self._sql.insert, added)
        for rows in by_columns.values():
            execute(self._sql.update, rows)
        self._stored.clear()
        self._rows.clear()

    def _from_stored(self, row: Row) -> Row:
        return row

    def _to_stored(self, row: Row) -> Row:
        return row

    def _is_written_anew(self, old: Row, new: Row) -> bool:
        """A row that is stored in another form than it has in memory must be, before or after a change."""
        return False
