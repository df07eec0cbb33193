"""The columns of a table of events, and how each one's value is had again from the row's JSON."""

from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

from psycopg.sql import SQL, Composable, Identifier

from ebbtide.domain.runs import columns_of
from ebbtide.engines.database import Connection, fetch

# `to_json` writes a type's own text, unless it is JSON already, an array or a row, or has a cast to JSON.
_COLUMNS = """
WITH RECURSIVE steps(attnum, type, in_array) AS (
    SELECT attnum, atttypid, false FROM pg_attribute WHERE attrelid = %(oid)s::oid AND attnum > 0
    UNION ALL SELECT attnum, CASE WHEN typtype = 'd' THEN typbasetype ELSE typelem END,
        in_array OR typtype <> 'd'
    FROM steps JOIN pg_type ON oid = type
    WHERE typtype = 'd' OR typoutput = 'array_out'::regproc AND NOT in_array)
SELECT attname::text, format_type(atttypid, atttypmod), attgenerated <> '', CASE
    WHEN type IN ('json'::regtype, 'jsonb'::regtype) AND NOT in_array THEN typname::text
    WHEN type IN ('json'::regtype, 'jsonb'::regtype) OR typtype = 'c' OR typcategory = 'A'
        OR EXISTS (SELECT FROM pg_cast WHERE castsource = type AND casttarget = 'json'::regtype) THEN 'other'
    WHEN in_array THEN 'array' ELSE 'plain' END
FROM steps JOIN pg_type ON oid = type JOIN pg_attribute USING (attnum)
WHERE attrelid = %(oid)s::oid AND NOT attisdropped AND typtype <> 'd'
    AND (typoutput <> 'array_out'::regproc OR in_array) ORDER BY attnum
"""
# When a value's JSON may be that of another value too.
_IN_DOUBT = {
    "json": "true",
    "jsonb": "{}::text = 'null'",
    "array": "starts_with({}::text, '[')",  # It does not begin at 1.
    "other": "true",
}


class TableColumn(NamedTuple):
    """A column of the table."""

    name: str
    type: str
    generated: bool
    kind: Literal["plain", "json", "jsonb", "array", "other"]

    @property
    def is_json(self) -> bool:
        return self.kind in ("json", "jsonb")


async def read_columns(connection: Connection, oid: int) -> dict[str, TableColumn]:
    return {found[0]: TableColumn(*found) for found in await fetch(connection, _COLUMNS, oid=oid)}


def doubtful(columns: Mapping[str, TableColumn]) -> list[TableColumn]:
    """A generated column is worked out again."""
    return [column for column in columns.values() if column.kind != "plain" and not column.generated]


def texts_in_doubt(columns: Sequence[TableColumn]) -> Composable:
    """Return the SQL for an array with the text of each of these in the row `t`, or null if JSON will do."""
    cases = (
        SQL(f"CASE WHEN {_IN_DOUBT[column.kind]} THEN {{}}::text END").format(
            *[Identifier("t", column.name)] * 2
        )
        for column in columns
    )
    return SQL("ARRAY[{}]::text[]").format(SQL(", ").join(cases))


def exact_texts(columns: Sequence[TableColumn], texts: Sequence[str | None], body: bytes) -> dict[str, str]:
    """Return those of the texts that the stored JSON does not hold as they are."""
    found = {column: text for column, text in zip(columns, texts, strict=True) if text is not None}
    fields = columns_of(body) if found else {}
    return {
        column.name: text
        for column, text in found.items()
        if not column.is_json or text == "null" or text.encode() != bytes(fields[column.name])
    }
