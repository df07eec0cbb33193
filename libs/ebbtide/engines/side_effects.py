"""What deleting a table's rows would do besides, as the database's catalog tells it.

Only the table's own columns are archived, so a row with a side effect is never safe.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from psycopg import sql

Answer = Sequence[tuple[Any, ...]]
_FOREIGN, _PARTITIONED = "f", "p"


def _name(oid: str, catalog: str = "pg_class") -> str:
    """Return the SQL for an object's name, with its schema and any quotes that it needs."""
    return f"(pg_identify_object('{catalog}'::regclass, {oid}, 0)).identity"


# `family` is the table with its partitions and children. `keys` refer to any of them, without the copies
# that PostgreSQL makes of a key for each partition. `statements` run when a row of `source` is deleted:
# a key's action runs on the referring table, with its rules and statement triggers, even if no row refers.
_WITH = """
WITH RECURSIVE family(oid) AS (
    SELECT %(oid)s::oid UNION SELECT inhrelid FROM pg_inherits JOIN family ON inhparent = family.oid),
every_key AS (SELECT * FROM pg_constraint WHERE contype = 'f' AND confrelid IN (TABLE family)),
keys AS (SELECT * FROM every_key WHERE conparentid NOT IN (SELECT oid FROM every_key)),
statements(source, target, deletes, has_rows) AS (
    SELECT oid, oid, true, true FROM family
    UNION SELECT confrelid, conrelid, confdeltype = 'c', false FROM every_key
    WHERE confdeltype IN ('c', 'n', 'd'))
"""
_MEMBERS = f"""{_WITH}
SELECT c.oid::bigint, {_name("c.oid")}, c.relkind::text,
    ARRAY(SELECT attname::text FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped)
FROM pg_class c JOIN family USING (oid) ORDER BY 2
"""
_RULE_TABLES = f"""
ARRAY(SELECT DISTINCT {_name("refobjid")} FROM pg_depend WHERE classid = 'pg_rewrite'::regclass
      AND objid = r.oid AND refclassid = 'pg_class'::regclass AND refobjid <> r.ev_class)
"""
VIEW_TABLES = f"SELECT {_RULE_TABLES} FROM pg_rewrite r WHERE ev_class = %(oid)s::oid AND ev_type = '1'"
_RULES = f"""{_WITH}
SELECT array_agg(s.source::bigint), r.rulename, {_name("r.ev_class")}, {_RULE_TABLES}
FROM statements s JOIN pg_rewrite r ON r.ev_class = s.target
WHERE r.ev_enabled <> 'D' AND r.ev_type::text = CASE WHEN s.deletes THEN '4' ELSE '2' END
GROUP BY r.oid, r.rulename, r.ev_class ORDER BY 3, 2
"""
# In tgtype, 1 is FOR EACH ROW, 8 is DELETE and 16 is UPDATE. What a function changes is not in the
# catalog, so the tables that its text or its arguments mention are only a hint for the reader.
_TRIGGERS = rf"""{_WITH},
triggers AS (
    SELECT array_agg(s.source::bigint) AS sources, g.tgname, min(g.tgrelid) AS target,
        p.prosrc || ' ' || replace(encode(g.tgargs, 'escape'), '\000', ' ') AS text
    FROM statements s JOIN pg_trigger g ON g.tgrelid = s.target JOIN pg_proc p ON p.oid = g.tgfoid
    WHERE g.tgenabled <> 'D' AND g.tgtype & CASE WHEN s.deletes THEN 8 ELSE 16 END > 0
      AND (s.has_rows OR g.tgtype & 1 = 0)
      AND g.tgconstraint NOT IN (SELECT oid FROM pg_constraint WHERE contype = 'f')
    GROUP BY 2, 4)
SELECT sources, tgname, {_name("target")}, ARRAY(
    SELECT {_name("c.oid")} FROM pg_class c
    WHERE c.relkind IN ('r', 'p', 'v', 'f') AND strpos(lower(text), lower(c.relname)) > 0
      AND text ~* ('(^|\W)' || regexp_replace(c.relname, '(\W)', '\\\1', 'g') || '(\W|$)') ORDER BY 1)
FROM triggers ORDER BY 3, 2
"""
# Each pair of columns is compared as the key compares it: by its operator, its types and its collation.
_KEYS = f"""{_WITH}
SELECT (SELECT coalesce(array_agg(relid::oid::bigint), ARRAY[k.confrelid::bigint])
        FROM pg_partition_tree(k.confrelid)),
    k.conname, {_name("c.oid")}, c.relkind::text, c.oid IN (TABLE family),
    pairs.readable AND has_schema_privilege(c.relnamespace, 'USAGE') AND NOT row_security_active(c.oid)
        AND (c.oid NOT IN (TABLE family) OR has_table_privilege(c.oid, 'SELECT')),
    pairs.referred, pairs.equal
FROM keys k JOIN pg_class c ON c.oid = k.conrelid, LATERAL (
    SELECT bool_and(has_column_privilege(c.oid, r.attnum, 'SELECT')) AS readable,
        array_agg(t.attname::text) AS referred,
        string_agg(concat(
            't.', quote_ident(t.attname), '::', format_type(o.oprleft, -1),
            ' OPERATOR(', o.oprnamespace::regnamespace, '.', o.oprname, ') ',
            'r.', quote_ident(r.attname), '::', format_type(o.oprright, -1),
            (SELECT ' COLLATE ' || {_name("l.oid", "pg_collation")} FROM pg_collation l
             WHERE l.oid = r.attcollation OR (l.oid = t.attcollation AND NOT l.collisdeterministic)
             ORDER BY l.collisdeterministic, l.oid = t.attcollation DESC LIMIT 1)), ' AND ') AS equal
    FROM unnest(k.confkey, k.conkey, k.conpfeqop) pair(referred, referring, operator)
    JOIN pg_attribute t ON t.attrelid = k.confrelid AND t.attnum = pair.referred
    JOIN pg_attribute r ON r.attrelid = k.conrelid AND r.attnum = pair.referring
    JOIN pg_operator o ON o.oid = pair.operator) pairs
ORDER BY 3, 2
"""


@dataclass(frozen=True, slots=True)
class SideEffect:
    """One way in which deleting a row would reach data that the import did not archive."""

    description: str
    rows: sql.Composable | None = None
    """The condition that picks the rows of the table `t` that have it. None if every row does."""
    own_key: sql.Composable | None = None
    """For a key from the table to itself, what follows JOIN to give the rows `r` that refer to `t`."""


class Subject(NamedTuple):
    """The table that the queries were asked about."""

    oid: int
    name: str
    columns: Sequence[str]


QUERIES = (_MEMBERS, _TRIGGERS, _RULES, _KEYS)
"""Each takes the table's `oid`."""


def side_effects_in(
    answers: Sequence[Answer], table: Subject, execution_column: str | None
) -> list[SideEffect]:
    """Make sense of the answers to `QUERIES`."""
    members, triggers, rules, keys = answers
    return [
        *_of_members(members, table),
        *_of_actions("trigger", triggers, table),
        *_of_actions("rule", rules, table),
        *_of_keys(keys, table, execution_column),
    ]


def _of_members(members: Answer, table: Subject) -> Iterator[SideEffect]:
    for oid, name, kind, columns in members:
        rows = None if oid == table.oid else _stored_in([oid])
        if kind == _FOREIGN:
            yield SideEffect(f"{name} is a foreign table, whose keys and triggers can't be seen", rows)
        elif more := [column for column in columns if column not in table.columns]:
            yield SideEffect(f"{name} has columns that are not imported: {', '.join(more)}", rows)


def _of_actions(what: str, actions: Answer, table: Subject) -> Iterator[SideEffect]:
    for sources, name, target, mentioned in actions:
        hint = f", which mentions {', '.join(mentioned)}" if mentioned else ""
        yield SideEffect(
            f"a deletion runs the {what} {name} on {target}{hint}",
            None if table.oid in sources else _stored_in(sources),
        )


def _of_keys(keys: Answer, table: Subject, execution_column: str | None) -> Iterator[SideEffect]:
    for sources, key, referrer, kind, in_family, readable, referred, equal in keys:
        description = f"{referrer} refers to {table.name} by the foreign key {key}"
        if not readable:
            yield SideEffect(f"{description}, and this user can't read all of it", _stored_in(sources))
        elif not set(referred) <= set(table.columns):
            yield SideEffect(description, _stored_in(sources))
        else:
            conditions: list[sql.Composable] = [sql.SQL(equal)]
            if in_family and execution_column is not None and execution_column in table.columns:
                # The rows of one execution are archived together, and go in one statement.
                another = sql.SQL('r.{0}::text COLLATE "C" IS DISTINCT FROM t.{0}::text')
                conditions.append(another.format(sql.Identifier(execution_column)))
            # A key binds a table's partitions, but not its children.
            source = sql.SQL(referrer if kind == _PARTITIONED else f"ONLY {referrer}")
            rows = sql.SQL("{} AND EXISTS (SELECT FROM {} r WHERE {})")
            join = sql.SQL("{} r ON {} AND {}").format(source, _stored_in(sources), sql.SQL(equal))
            yield SideEffect(
                description,
                rows.format(_stored_in(sources), source, sql.SQL(" AND ").join(conditions)),
                join if in_family else None,
            )


def _stored_in(oids: list[int]) -> sql.Composable:
    return sql.SQL("t.tableoid IN ({})").format(sql.SQL(", ").join(sql.Literal(str(oid)) for oid in oids))
