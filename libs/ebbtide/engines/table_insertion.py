"""Writing an execution's rows back into a table of events. It only ever inserts."""

from collections.abc import Sequence
from typing import NamedTuple

import msgspec
from psycopg import sql
from psycopg.sql import SQL, Composable, Identifier

from ebbtide.domain.errors import UsageError
from ebbtide.domain.runs import columns_of
from ebbtide.domain.table_rows import TableRow
from ebbtide.engines.event_table import Session
from ebbtide.engines.table_columns import TableColumn

_VALUE = """CASE WHEN cells -> {name} ->> 'text' IS NOT NULL THEN (cells -> {name} ->> 'text')::{type}
    ELSE (SELECT value FROM json_to_record(cells -> {name}) typed(value {type})) END AS {column}"""
# A second statement would not do: a row's foreign key may lead to one with other columns.
_INSERT = """{new} AS (
    INSERT INTO {table} AS t ({columns}) OVERRIDING SYSTEM VALUE
    SELECT {columns} FROM (SELECT {values} FROM json_array_elements({rows}::json) archived(cells)) w
    WHERE NOT EXISTS (SELECT FROM {table} t WHERE {same}) RETURNING to_json(t.*)::text)"""


class Inserted(NamedTuple):
    """What became of an execution's rows."""

    rows: int
    altered_columns: list[str]
    """Those in which a new row has a value that no archived row has."""


async def insert_rows(session: Session, rows: Sequence[TableRow], *, ids_are_unique: bool) -> Inserted:
    """Insert those that the table lacks. A column that was not archived gets its default."""
    table, fields = session.table, [columns_of(row.event.body) for row in rows]
    if hidden := [name for name in _identifying(session) if table.redaction.names(name)]:
        raise UsageError(f"rows can't be told apart without {hidden[0]}, which was dropped or hashed")
    by_columns: dict[tuple[str, ...], list[dict[str, object]]] = {}
    for row, values in zip(rows, fields, strict=True):
        cells = {name: _cell(session.columns[name], value, row) for name, value in values.items()}
        by_columns.setdefault(tuple(values), []).append(cells)
    news = [Identifier(f"ebbtide_new_{number}") for number in range(len(by_columns))]
    inserts = [
        _insert(session, new, names, cells, ids_are_unique)
        for new, (names, cells) in zip(news, by_columns.items(), strict=True)
    ]
    found = await session.fetch(
        "WITH {inserts} {all}",
        inserts=SQL(", ").join(inserts),
        all=SQL(" UNION ALL ").join(map(SQL("TABLE {}").format, news)),
    )
    archived = {(name, _plain(value)) for values in fields for name, value in values.items()}
    comparable = set() if table.redaction else set(fields[0]).intersection(*fields)
    written = {(name, _plain(value)) for (text,) in found for name, value in columns_of(text).items()}
    return Inserted(len(found), sorted({name for name, _ in written - archived} & comparable))


def _identifying(session: Session) -> list[str]:
    return [*session.table.identity, *(part[0] for part in session.table.cells["execution_id"].parts)]


def _cell(column: TableColumn, value: msgspec.Raw, row: TableRow) -> object:
    """Either PostgreSQL's own text, or JSON for it to read."""
    if column.name in row.texts:
        return {"text": row.texts[column.name]}
    if column.is_json and bytes(value) != b"null":
        return {"text": bytes(value).decode()}
    return {"value": value}


def _insert(
    session: Session, new: Identifier, names: Sequence[str], cells: object, ids_are_unique: bool
) -> Composable:
    table, columns = session.table, session.columns
    pairs: list[tuple[Composable, Composable]] = [
        (Identifier("t", name), Identifier("w", name)) for name in table.identity
    ]
    if not ids_are_unique:
        key = table.cells["execution_id"]
        pairs.append((key.of("t", columns), key.of("w", columns)))
    values = (
        SQL(_VALUE).format(name=sql.Literal(name), type=SQL(columns[name].type), column=Identifier(name))
        for name in names
    )
    return SQL(_INSERT).format(
        new=new,
        table=table.identifier,
        columns=SQL(", ").join(Identifier(name) for name in names if not columns[name].generated),
        values=SQL(", ").join(values),
        rows=sql.Literal(msgspec.json.encode(cells).decode()),
        same=SQL(" AND ").join(SQL("{} = {}").format(*pair) for pair in pairs),
    )


def _plain(value: msgspec.Raw) -> bytes:
    return msgspec.json.format(bytes(value), indent=-1)
