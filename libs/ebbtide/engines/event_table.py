"""A followed table of events, as a clean-up reads it. An execution's key is the text of its id there."""

import asyncio
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from psycopg import sql
from psycopg.errors import LockNotAvailable
from psycopg.sql import SQL, Composable, Identifier

from ebbtide.domain.events import Event, InvalidEvent, encode_event, parse_event
from ebbtide.domain.redaction import Redaction
from ebbtide.domain.table_rows import Shape, TableRow
from ebbtide.engines.database import Connection, EngineDatabase, EngineError
from ebbtide.engines.runs import KEYS_AT_ONCE, SHARED_BYTES, Rows, TooLarge
from ebbtide.engines.side_effects import QUERIES, SideEffect, Subject, side_effects_in
from ebbtide.engines.table_columns import TableColumn, doubtful, exact_texts, read_columns, texts_in_doubt

_ROW_OVERHEAD_BYTES = 256

Columns = Mapping[str, TableColumn]


class Cell(NamedTuple):
    """Where a row has one field of its event. Each part is a column, and then any path into its JSON."""

    parts: Sequence[Sequence[str]]

    def type(self, columns: Columns) -> str:
        return columns[self.parts[0][0]].type if list(map(len, self.parts)) == [1] else "text"

    def of(self, row: str, columns: Columns) -> Composable:
        values = [_value(row, columns[name], path) for name, *path in self.parts]
        if len(values) == 1:
            return values[0]
        escaped = SQL("replace(replace(btrim({}::text), '%', '%25'), '/', '%2F')")
        return SQL("({})").format(SQL(" || '/' || ").join(map(escaped.format, values)))


class Listed(NamedTuple):
    """An execution in the table, with the JSON of its id and of its last row's time."""

    key: str
    id_json: str
    time_json: str | None


@dataclass(slots=True)
class TableRun(Rows):
    """All the rows that one execution has in the table. An address is a `tableoid` and a `ctid`."""

    stored: list[TableRow | None] = field(default_factory=list)


@dataclass(frozen=True, slots=True, kw_only=True)
class EventTable:
    """One source's table, and how its rows are stored."""

    source: str
    database: EngineDatabase
    subject: Subject
    identifier: Identifier
    cursor: str
    identity: Sequence[str]
    cells: Mapping[str, Cell]
    """By the field of an event."""
    to_events: Callable[[list[tuple[str, str | None]]], list[Event | None]]
    """From each row's JSON and identity."""
    ends: Callable[[str | None], bool]
    """Whether a row of this type ends its execution."""
    excludes: Callable[[str | None], bool]
    redaction: Redaction
    max_run_bytes: int

    @property
    def shape(self) -> Shape:
        required = {self.cursor, *self.identity, *(part[0] for part in self.cells["execution_id"].parts)}
        return Shape(set(self.subject.columns), {name for name in required if not self.redaction.names(name)})

    def reading(self) -> AbstractAsyncContextManager["Session"]:
        return self._session(self.database.reading(), "ACCESS SHARE")

    def changing(self, lock_timeout_seconds: float) -> AbstractAsyncContextManager["Session"]:
        """Ordinary writers pass this lock, but no column, key or trigger can be added under it."""
        return self._session(self.database.changing(lock_timeout_seconds), "ROW EXCLUSIVE")

    @asynccontextmanager
    async def _session(
        self, transaction: AbstractAsyncContextManager[Connection], mode: str
    ) -> AsyncIterator["Session"]:
        name = self.subject.name
        async with transaction as connection:
            try:
                await connection.execute(SQL(f"LOCK TABLE {{}} IN {mode} MODE").format(self.identifier))
            except LockNotAvailable:
                raise EngineError(f"{name} is locked, as it is during a migration") from None
            session = Session(self, connection, await read_columns(connection, self.subject.oid))
            found = await session.fetch(
                "SELECT {name}::regclass::oid::bigint", name=self.identifier.as_string()
            )
            if found != [(self.subject.oid,)] or list(session.columns) != list(self.subject.columns):
                raise EngineError(f"{name} or its columns changed during a clean-up, which begins again")
            yield session


@dataclass(frozen=True, slots=True)
class Session:
    """One transaction on the table."""

    table: EventTable
    connection: Connection
    columns: Columns

    async def fetch(self, query: str, **values: Any) -> list[tuple[Any, ...]]:
        """Values go into the query's text, so a % in a name means nothing. `t` is a row of the table."""
        cell = self.table.cells["execution_id"]
        key = cell.of("t", self.columns)
        known = {
            "table": self.table.identifier,
            "key": key,
            "key_text": SQL('({}::text COLLATE "C")').format(key),
            "key_type": SQL(cell.type(self.columns)),
        }
        return await (await self.connection.execute(SQL(query).format(**known | values))).fetchall()

    async def side_effects(self) -> list[SideEffect]:
        subject = self.table.subject
        answers = [await (await self.connection.execute(q, {"oid": subject.oid})).fetchall() for q in QUERIES]
        return side_effects_in(answers, subject, None)

    async def list_executions(self, after: str | None) -> list[Listed]:
        beyond = "{key} >= {after}::{key_type} AND ({key} > {after}::{key_type} OR {key_text} > {after})"
        query = f"""SELECT DISTINCT ON ({{key}}, {{key_text}})
                {{key_text}}, to_json({{key}})::text, to_json({{time}})::text
            FROM {{table}} t WHERE {"{key} IS NOT NULL" if after is None else beyond}
            ORDER BY {{key}}, {{key_text}}, {{cursor}} DESC LIMIT {KEYS_AT_ONCE}"""
        cell = self.table.cells.get("time")
        time = cell.of("t", self.columns) if cell and len(cell.parts) == 1 else SQL("NULL::text")
        found = await self.fetch(query, after=after, time=time, cursor=Identifier("t", self.table.cursor))
        return [Listed(*each) for each in found]

    async def read_rows(self, keys: Sequence[str], *, lock: bool = False) -> dict[str, TableRun]:
        """Raises TooLarge. The server withholds what does not fit."""
        table = self.table
        room = min(SHARED_BYTES, table.max_run_bytes) if len(keys) > 1 else table.max_run_bytes
        # An exact text could hold a field that is not to be stored.
        in_doubt = [] if table.redaction else doubtful(self.columns)
        identity = [Identifier("t", name) for name in table.identity]
        query = f"""WITH found AS MATERIALIZED (
                SELECT {{key_text}} AS run, concat(t.tableoid, t.ctid) AS address, to_json(t.*)::text AS body,
                    {"{identity}" if len(identity) == 1 else "json_build_array({identity})"}::text AS id,
                    {{texts}} AS texts, {{size}} AS size
                FROM {{table}} t WHERE {{key}} = ANY({{keys}}::text[]::{{key_type}}[])
                    AND {{key_text}} = ANY({{keys}}::text[])
                ORDER BY {{cursor}} LIMIT {room // _ROW_OVERHEAD_BYTES + 1} {"FOR UPDATE" * lock}),
            weighed AS (SELECT *, sum(octet_length(body) + {_ROW_OVERHEAD_BYTES})
                OVER (ROWS UNBOUNDED PRECEDING) <= {room} AS fits FROM found)
            SELECT run, address, size, CASE WHEN fits THEN texts END, CASE WHEN fits THEN body END, id
            FROM weighed"""
        sizes = (SQL("coalesce(pg_column_size({}), 0)").format(Identifier("t", c)) for c in self.columns)
        found = await self.fetch(
            query,
            keys=list(keys),
            identity=SQL(", ").join(identity),
            texts=texts_in_doubt(in_doubt),
            size=SQL(" + ").join(sizes),
            cursor=Identifier("t", table.cursor),
        )
        if any(body is None for *_, body, _ in found):
            raise TooLarge
        return await asyncio.to_thread(self._runs, found, in_doubt)

    async def unfinished(self, keys: Sequence[str]) -> set[str]:
        """Return those that have rows in the table, of which none ends them."""
        query = """SELECT DISTINCT {key_text}, {type}::text COLLATE "C" FROM {table} t
            WHERE {key} = ANY({keys}::text[]::{key_type}[])"""
        kind = self.table.cells["event_type"].of("t", self.columns)
        found = await self.fetch(query, keys=list(keys), type=kind)
        return {key for key, _ in found} - {key for key, kind in found if self.table.ends(kind)}

    async def with_live_relatives(self, keys: Sequence[str]) -> set[str]:
        """Return those whose parent or child is in the table, unfinished."""
        cells = self.table.cells
        if (parent := cells.get("parent_id")) is None:
            return set()
        cast = "" if parent.type(self.columns) == cells["execution_id"].type(self.columns) else "::text"
        wanted = "{keys}::text[]" + ("" if cast else "::{key_type}[]")
        query = f"""WITH links AS MATERIALIZED (
                SELECT {{key_text}} AS child, {{parent}}{cast} AS parent FROM {{table}} t
                WHERE {{key}} = ANY({{keys}}::text[]::{{key_type}}[]) AND {{parent}} IS NOT NULL
                UNION SELECT {{key_text}}, {{parent}}{cast} FROM {{table}} t
                WHERE {{parent}}{cast} = ANY({wanted}) AND {{key}} IS NOT NULL)
            SELECT DISTINCT child, {{key_text}} FROM links JOIN {{table}} t ON {{key}}{cast} = links.parent"""
        links = await self.fetch(query, keys=list(keys), parent=parent.of("t", self.columns))
        pairs = [pair for one, other in links if one != other for pair in ((one, other), (other, one))]
        live = await self.unfinished(sorted({other for _, other in pairs}))
        return {one for one, other in pairs if other in live}

    async def referred_to(self, own_keys: Sequence[Composable], runs: Mapping[str, Rows]) -> set[str]:
        """Return the executions whose deletion would delete or change a row that was not read with them."""
        owners = {address: key for key, rows in runs.items() for address in addresses_of(rows)}
        query = """SELECT concat(t.tableoid, t.ctid), concat(r.tableoid, r.ctid)
            FROM {table} t JOIN {referrers} WHERE {among}"""
        return {
            owners[target]
            for referrers in own_keys
            for target, referrer in await self.fetch(query, referrers=referrers, among=among(list(owners)))
            if owners.get(referrer) != owners[target]
        }

    def _runs(self, found: list[tuple[Any, ...]], in_doubt: Sequence[TableColumn]) -> dict[str, TableRun]:
        runs: dict[str, TableRun] = {}
        events = self.table.to_events([(body, identity) for *_, body, identity in found])
        for (key, address, size, texts, _, _), event in zip(found, events, strict=True):
            run = runs.get(key) or runs.setdefault(key, TableRun())
            run.stored.append(None if event is None else self._stored(event, in_doubt, texts))
            run.addresses.setdefault(self.table.subject.name, []).append(address)
            run.size_bytes += size
        return runs

    def _stored(
        self, event: Event, in_doubt: Sequence[TableColumn], texts: list[str | None]
    ) -> TableRow | None:
        try:
            stored = parse_event(encode_event(self.table.redaction(event)))
        except InvalidEvent:
            return None
        return TableRow(stored, exact_texts(in_doubt, texts, bytes(stored.body)))


def addresses_of(rows: Rows) -> list[str]:
    return [address for each in rows.addresses.values() for address in each]


def among(addresses: list[str]) -> Composable:
    """Return the condition that `t` is one of these rows. Each partition has ctids of its own."""
    ctids = [address[address.index("(") :] for address in addresses]
    condition = "t.ctid = ANY({}::tid[]) AND concat(t.tableoid, t.ctid) IN (SELECT unnest({}::text[]))"
    return SQL(condition).format(sql.Literal(ctids), sql.Literal(addresses))


def _value(row: str, column: TableColumn, path: Sequence[str]) -> Composable:
    value = Identifier(row, column.name)
    if not path:
        return value
    json = "{}::text::jsonb" if column.kind == "plain" else "{}" if column.is_json else "to_json({})"
    return SQL(f"({json} #>> {{}}::text[])").format(value, sql.Literal(list(path)))
