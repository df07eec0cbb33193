"""What the database's catalog says of the table."""

from dataclasses import dataclass
from difflib import get_close_matches
from enum import StrEnum

from psycopg import sql

from ebbtide.domain.errors import UsageError
from ebbtide.importers.files.columns import folded
from ebbtide.importers.table.database import Connection

_LEAST_VERSION = 130000
_COUNT_EXACTLY_BELOW = 1_000_000

_RELATIONS = """
SELECT c.oid::bigint, n.nspname, c.relname, c.relkind::text, row_security_active(c.oid)
FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
WHERE c.relkind IN ('r', 'p', 'v', 'm', 'f')
  AND (n.nspname || '.' || c.relname = %(name)s OR (c.relname = %(name)s AND pg_table_is_visible(c.oid)))
"""
_COLUMNS = """
SELECT attname, format_type(atttypid, atttypmod), attnotnull FROM pg_attribute
WHERE attrelid = %s::oid AND attnum > 0 AND NOT attisdropped ORDER BY attnum
"""
_INDEXES = """
SELECT i.indisprimary, i.indisunique, ARRAY(
    SELECT a.attname::text FROM unnest(i.indkey::int2[]) WITH ORDINALITY k(number, place)
    LEFT JOIN pg_attribute a ON a.attrelid = i.indrelid AND a.attnum = k.number
    WHERE k.place <= i.indnkeyatts ORDER BY k.place)
FROM pg_index i JOIN pg_class c ON c.oid = i.indexrelid JOIN pg_am m ON m.oid = c.relam
WHERE i.indrelid = %s::oid AND i.indisvalid AND i.indpred IS NULL AND m.amname = 'btree'
"""
# Each sequence, with whether it is known to fill the cursor, and whether it is known to fill any column.
_SEQUENCES = """
WITH fills(sequence, relation, attribute) AS (
    SELECT objid, refobjid, refobjsubid FROM pg_depend
    WHERE classid = 'pg_class'::regclass AND refclassid = 'pg_class'::regclass AND deptype IN ('a', 'i')
    UNION ALL
    SELECT d.refobjid, a.adrelid, a.adnum FROM pg_attrdef a
    JOIN pg_depend d ON d.classid = 'pg_attrdef'::regclass AND d.objid = a.oid
    WHERE d.refclassid = 'pg_class'::regclass
), cursors AS (
    SELECT attrelid, attnum FROM pg_attribute WHERE attname = %(cursor)s AND (attrelid = %(oid)s::oid
        OR attrelid IN (SELECT relid FROM pg_partition_tree(%(oid)s::oid::regclass))
        OR attrelid IN (SELECT relid FROM pg_partition_ancestors(%(oid)s::oid::regclass))
        OR attrelid IN (SELECT d.refobjid FROM pg_rewrite r JOIN pg_depend d ON d.objid = r.oid
                        WHERE d.classid = 'pg_rewrite'::regclass AND r.ev_class = %(oid)s::oid))
)
SELECT seqrelid::regclass::text, seqcache > 1, bool_or(attrelid IS NOT NULL), bool_or(sequence IS NOT NULL)
FROM pg_sequence LEFT JOIN fills ON sequence = seqrelid
LEFT JOIN cursors ON attrelid = relation AND attnum = attribute
GROUP BY 1, 2 ORDER BY 1
"""
_SEQUENCE_TYPES = ("smallint", "integer", "bigint", "numeric")
_ESTIMATE = """
SELECT sum(greatest(reltuples, 0))::bigint, sum(pg_relation_size(oid))::bigint FROM pg_class
WHERE relkind <> 'p'
  AND (oid = %(oid)s::oid OR oid IN (SELECT relid FROM pg_partition_tree(%(oid)s::oid::regclass)))
"""


class TableKind(StrEnum):
    """What sort of relation a table is, in the catalog's own letters."""

    ORDINARY = "r"
    PARTITIONED = "p"
    VIEW = "v"
    MATERIALIZED_VIEW = "m"
    FOREIGN = "f"


@dataclass(frozen=True, slots=True)
class Column:
    """One column of a table."""

    name: str
    type: str
    required: bool


@dataclass(frozen=True, slots=True)
class Table:
    """A table, with the columns that order and identify its rows."""

    oid: int
    schema: str
    relation: str
    columns: list[Column]
    cursor: Column
    identity: list[Column]
    """What tells rows apart: the named id column, or else the primary key."""
    tie_break: list[Column]
    kind: TableKind
    origin: str
    """The cluster and the database, since copies of one schema give their tables the same oids."""
    warnings: list[str]

    @property
    def has_xmin(self) -> bool:
        return self.kind in (TableKind.ORDINARY, TableKind.PARTITIONED)

    @property
    def can_be_locked(self) -> bool:
        return self.kind in (TableKind.ORDINARY, TableKind.PARTITIONED, TableKind.VIEW)

    @property
    def column_names(self) -> list[str]:
        return [column.name for column in self.columns]

    @property
    def name(self) -> str:
        return f"{self.schema}.{self.relation}"

    @property
    def identifier(self) -> sql.Identifier:
        return sql.Identifier(self.schema, self.relation)


def describe_table(connection: Connection, name: str, cursor_name: str, id_name: str | None) -> Table:
    if connection.info.server_version < _LEAST_VERSION:
        raise UsageError("importing a table needs PostgreSQL 13 or later")
    spellings = (name, name.replace('"', ""), name.lower())
    found = next(
        filter(None, (connection.execute(_RELATIONS, {"name": s}).fetchone() for s in spellings)), None
    )
    if found is None:
        raise UsageError(
            f"--table: there is no table {name!r}; write SCHEMA.TABLE if it is not on the search path"
        )
    oid, schema, relation, kind, hides_rows = found
    if hides_rows:
        raise UsageError(f"row security may hide rows of {name!r} from this user; use one with BYPASSRLS")
    columns = {row[0]: Column(*row) for row in connection.execute(_COLUMNS, [oid])}
    indexes = connection.execute(_INDEXES, [oid]).fetchall()
    cursor = _column(columns, cursor_name, "--cursor-column")
    primary = next(([columns[key] for key in keys] for is_primary, _, keys in indexes if is_primary), [])
    if not primary and any(unique and keys == [cursor.name] for _, unique, keys in indexes):
        primary = [cursor]
    named = [_column(columns, id_name, "--id-column")] if id_name else []
    if not primary and not named:
        raise UsageError(
            f"{name!r} has no primary key; name the column that identifies a row with --id-column"
        )
    tie_break = [column for column in primary or named if column != cursor]
    origin = _origin(connection)
    table = Table(
        oid,
        schema,
        relation,
        list(columns.values()),
        cursor,
        named or primary,
        tie_break,
        TableKind(kind),
        origin,
        [],
    )
    indexed = any(keys[0] == cursor.name for _, _, keys in indexes)
    if not indexed and kind != TableKind.VIEW:
        advice = sql.SQL("CREATE INDEX CONCURRENTLY ON {} ({})").format(
            table.identifier, sql.Identifier(cursor.name)
        )
        table.warnings.append(
            f"the cursor has no index, so each page reads the whole table: {advice.as_string()}"
        )
    if not cursor.required:
        table.warnings.append(f"a row whose {cursor.name} is null is never imported; --check reports any")
    table.warnings.extend(_cache_warnings(connection, table))
    if _one(connection, sql.SQL("SELECT pg_is_in_recovery()")):
        table.warnings.append("this is a standby, which can't see a transaction that has not written yet")
    return table


def leading_columns(connection: Connection, oid: int) -> set[str]:
    """Return the columns by which an index can find rows."""
    return {keys[0] for _, _, keys in connection.execute(_INDEXES, [oid])}


def estimate_rows(connection: Connection, table: Table) -> int:
    rows, size_bytes = connection.execute(_ESTIMATE, {"oid": table.oid}).fetchone() or (0, 0)
    if (rows or 0) >= _COUNT_EXACTLY_BELOW:
        return int(rows)
    if (size_bytes or 0) > 2**30:  # Large, and never analysed.
        return 100 * _one(
            connection, sql.SQL("SELECT count(*) FROM {} TABLESAMPLE SYSTEM (1)").format(table.identifier)
        )
    return _one(connection, sql.SQL("SELECT count(*) FROM {}").format(table.identifier))


def _cache_warnings(connection: Connection, table: Table) -> list[str]:
    cursor = table.cursor
    sequences = connection.execute(_SEQUENCES, {"oid": table.oid, "cursor": cursor.name}).fetchall()
    if own := [(name, cached) for name, cached, fills_cursor, _ in sequences if fills_cursor]:
        suspects, doubt = [name for name, cached in own if cached], ""
    elif cursor.type.startswith(_SEQUENCE_TYPES):
        # A trigger or the application may call nextval, of which the catalog knows nothing.
        suspects = [name for name, cached, _, fills_any in sequences if cached and not fills_any]
        doubt = f"if {cursor.name} comes from the sequence named here, "
    else:
        return []
    return [
        f"{doubt}sessions cache values of {cursor.name}, so a row may appear far behind the cursor and be "
        f"missed: ALTER SEQUENCE {name} CACHE 1"
        for name in suspects
    ]


def _origin(connection: Connection) -> str:
    database = _one(connection, sql.SQL("SELECT oid FROM pg_database WHERE datname = current_database()"))
    if _one(connection, sql.SQL("SELECT has_function_privilege('pg_control_system()', 'EXECUTE')")):
        return f"{_one(connection, sql.SQL('SELECT system_identifier FROM pg_control_system()'))}/{database}"
    return f"{connection.info.host}:{connection.info.port}/{database}"


def _one(connection: Connection, query: sql.SQL | sql.Composed) -> int:
    return int((connection.execute(query).fetchone() or [0])[0])


def _column(columns: dict[str, Column], wanted: str, option: str) -> Column:
    alike = [wanted] if wanted in columns else [name for name in columns if folded(name) == folded(wanted)]
    if len(alike) != 1:
        near = alike or get_close_matches(wanted, columns, 1) or columns
        raise UsageError(f"{option}: the table has no column {wanted!r}; try {', '.join(map(repr, near))}")
    return columns[alike[0]]
