"""Reading a table in keyset order. Keys travel as text, and only the database ever compares them."""

from dataclasses import dataclass

import msgspec
from psycopg import sql

from ebbtide.importers.table.catalog import Column, Table
from ebbtide.importers.table.database import Connection, SourceError

Key = tuple[str, ...]
PAGE_ROWS = 4000
_PAGE_BYTES = 4 * 1024 * 1024
_FIRST_FETCH_ROWS = 16
_XID_REACH = 2**30


class Row(msgspec.Struct, gc=False):
    """One row of a table, as JSON, with its key."""

    json: str | None
    """None where the reading asked only for rows that were written lately, and this one was not."""
    identity: str | None
    final: bool
    """Its cursor is below the one that the reading named as settled."""
    key: Key


@dataclass(frozen=True, slots=True)
class Page:
    """The rows that one query read."""

    rows: list[Row]
    xmin: int
    """Every transaction below this had ended when the page was read."""
    more: bool


@dataclass(frozen=True, slots=True)
class Stretch:
    """The range of rows that a query asks for."""

    after: Key | None = None
    from_cursor: str | None = None
    through: Key | None = None
    settled: str | None = None
    written_since: int | None = None
    null_cursor: bool = False
    limit: int = PAGE_ROWS
    where: sql.Composable | None = None
    """A further condition on the table `t`."""


def read_page(connection: Connection, table: Table, stretch: Stretch) -> Page:
    xmin = _take_snapshot(connection, table)
    rows: list[Row] = []
    size, wanted = 0, _FIRST_FETCH_ROWS
    # A cursor on the server, so that a run of huge rows ends the page instead of filling our memory.
    with connection.cursor("page") as cursor:
        cursor.execute(_query(table, stretch, xmin))
        while fetched := cursor.fetchmany(wanted):
            for found in fetched:
                row = Row(found[0], found[1], found[2] is True, found[3:])
                # Never between equal keys: the next page begins above this one's last.
                if size > _PAGE_BYTES and row.key != rows[-1].key:
                    return Page(rows, xmin, True)
                rows.append(row)
                size += len(row.json or "")
            wanted = max(_FIRST_FETCH_ROWS, min(_PAGE_BYTES * len(rows) // (4 * size + 1), 1000))
    return Page(rows, xmin, len(rows) >= stretch.limit)


def newest_key(connection: Connection, table: Table) -> Key | None:
    _take_snapshot(connection, table)
    keys = _keys(table, null_cursor=False)
    query = sql.SQL("SELECT {} FROM {} t WHERE {} IS NOT NULL ORDER BY {} LIMIT 1").format(
        _listed([sql.SQL("({})::text").format(key) for key, _ in keys]),
        table.identifier,
        keys[0][0],
        _listed([sql.SQL("{} DESC").format(key) for key, _ in keys]),
    )
    return connection.execute(query).fetchone()


def lesser_cursor(connection: Connection, table: Table, one: str, other: str) -> str:
    kind = table.cursor.type
    # The empty subquery lends the comparison the column's collation.
    query = sql.SQL("SELECT least((SELECT {} FROM {} t LIMIT 0), {}, {})::text").format(
        _of(table.cursor), table.identifier, _value(one, kind), _value(other, kind)
    )
    return str((connection.execute(query).fetchone() or [one])[0])


def _take_snapshot(connection: Connection, table: Table) -> int:
    """Return its xmin. To a snapshot from before an ALTER TABLE rewrote it, a table looks empty."""
    if table.can_be_locked:
        connection.execute(sql.SQL("LOCK TABLE {} IN ACCESS SHARE MODE").format(table.identifier))
    xmin, oid = connection.execute(
        "SELECT pg_snapshot_xmin(pg_current_snapshot())::text, %s::regclass::oid::bigint",
        [table.identifier.as_string()],
    ).fetchone() or (0, 0)
    if oid != table.oid:
        raise SourceError(f"{table.name} was replaced by another table while it was being read")
    return int(xmin)


def _query(table: Table, stretch: Stretch, xmin: int) -> sql.Composed:
    keys, cursor = _keys(table, stretch.null_cursor), _of(table.cursor)
    conditions = [sql.SQL("{} IS NULL" if stretch.null_cursor else "{} IS NOT NULL").format(cursor)]
    for bound, operator in ((stretch.after, ">"), (stretch.through, "<=")):
        if bound is not None:
            values = [_value(text, kind) for text, (_, kind) in zip(bound, keys, strict=True)]
            # The first column by itself too, so that an index on the cursor alone serves.
            template = f"{{}} {operator[0]}= {{}} AND ({{}}) {operator} ({{}})"
            conditions.append(
                sql.SQL(template).format(
                    keys[0][0], values[0], _listed([k for k, _ in keys]), _listed(values)
                )
            )
    if stretch.where is not None:
        conditions.append(sql.SQL("({})").format(stretch.where))
    if stretch.from_cursor is not None:
        conditions.append(sql.SQL("{} >= {}").format(cursor, _value(stretch.from_cursor, table.cursor.type)))
    json: sql.Composable = sql.SQL("to_json(t.*)::text")
    if (
        table.has_xmin
        and stretch.written_since is not None
        and 0 <= xmin - stretch.written_since < _XID_REACH
    ):
        # By age, not by the snapshot's own list, which leaves out subtransactions.
        since = sql.Literal(str(stretch.written_since % 2**32))
        json = sql.SQL("CASE WHEN age(t.xmin) <= age({}::xid) THEN {} END").format(since, json)
    identity = [_of(column) for column in table.identity]
    selected = [
        json,
        sql.SQL("{}::text" if len(identity) == 1 else "json_build_array({})::text").format(_listed(identity)),
        sql.SQL("false")
        if stretch.settled is None
        else sql.SQL("{} < {}").format(cursor, _value(stretch.settled, table.cursor.type)),
        *(sql.SQL("({})::text").format(key) for key, _ in keys),
    ]
    return sql.SQL("SELECT {} FROM {} t WHERE {} ORDER BY {} FETCH FIRST {} ROWS WITH TIES").format(
        _listed(selected),
        table.identifier,
        sql.SQL(" AND ").join(conditions),
        _listed([k for k, _ in keys]),
        stretch.limit,
    )


def _keys(table: Table, null_cursor: bool) -> list[tuple[sql.Composable, str]]:
    """Return the expressions that order the rows, with their types. None of them is ever null."""
    keys: list[tuple[sql.Composable, str]] = [] if null_cursor else [(_of(table.cursor), table.cursor.type)]
    for column in table.tie_break:
        nullable = sql.SQL("coalesce({}::text, '')").format(_of(column))
        keys.append((_of(column), column.type) if column.required else (nullable, "text"))
    return keys or [(sql.SQL("''::text"), "text")]


def _of(column: Column) -> sql.Composable:
    return sql.Identifier("t", column.name)


def _value(text: str, kind: str) -> sql.Composable:
    """`kind` is the catalog's own spelling of a type, quoted where it needs to be."""
    return sql.SQL("{}::{}").format(sql.Literal(text), sql.SQL(kind))


def _listed(items: list[sql.Composable]) -> sql.Composable:
    return sql.SQL(", ").join(items)
