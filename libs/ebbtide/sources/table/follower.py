"""Following a PostgreSQL table of events, as `ebbtide import --follow` does it."""

import logging
from collections.abc import Iterator
from functools import partial

import msgspec
from cachetools import LRUCache
from psycopg import sql

from ebbtide.domain.errors import EbbtideError, UsageError
from ebbtide.domain.events import Event
from ebbtide.importers.table.catalog import Table, describe_table, leading_columns
from ebbtide.importers.table.checkpoint import Position, RestartReason
from ebbtide.importers.table.database import Database
from ebbtide.importers.table.mapper import BadTableRow, TableMapper
from ebbtide.importers.table.pages import PAGE_ROWS, Row
from ebbtide.importers.table.scanner import TableScanner, every_row
from ebbtide.runtime.clock import SystemClock
from ebbtide.sources.kind import Batch
from ebbtide.sources.table.options import TableOptions, as_in_the_file

log = logging.getLogger(__name__)

_REMEMBERED_EXECUTIONS = 50_000


class _Checkpoint(msgspec.Struct):
    """A position, with the table and the mapping that it holds for."""

    table: str
    mapping: str
    position: Position


def describe(database: Database, options: TableOptions) -> Table:
    id_name = options.own_id_column
    return database.read(
        partial(describe_table, name=options.table, cursor_name=options.cursor_column, id_name=id_name)
    )


def identity_of(table: Table) -> str:
    keys = [table.cursor.name, *(column.name for column in table.tie_break)]
    return f"{table.origin}/{table.oid} {keys}"


def check_mapping(checkpoint: bytes, identity: str, mapper: TableMapper) -> None:
    stored = msgspec.json.decode(checkpoint, type=_Checkpoint)
    if stored.table == identity and stored.mapping != mapper.digest:
        raise UsageError(
            "its checkpoint was written with other column options, so the same rows would become other "
            "events, and be stored twice. Use the earlier options, or a new `name` if that is meant."
        )


class Follower:
    """Reads the table. Every method blocks."""

    def __init__(self, database: Database, options: TableOptions, checkpoint: bytes | None) -> None:
        self._database = database
        self._options = options
        self._table = table = describe(database, options)
        self._mapper = TableMapper(table, options.mapping(), self._on_bad)
        self._lookups = TableMapper(table, options.mapping(), lambda _: None)
        if options.exclude_workflows and self._mapper.columns.get("execution_id") not in table.column_names:
            raise UsageError("`exclude_workflows` needs the execution's id in one column of its own")
        self._identity = identity_of(table)
        rate = options.max_rate
        page_rows = PAGE_ROWS if rate is None else max(1, min(PAGE_ROWS, int(rate / 4)))
        self._scanner = TableScanner(database, table, self._resumed(checkpoint), page_rows)
        self._left_out: LRUCache[str, bool] = LRUCache(_REMEMBERED_EXECUTIONS)
        self._caught_up_at: int | None = None
        self._bad_rows, self._last_bad = 0, ""
        self._advice = list(self._index_advice()) if options.clean_up else []

    def round(self) -> Iterator[Batch]:
        began = SystemClock().now()
        for rows, position in self._scanner.catch_up(thoroughly=False):
            checkpoint = _Checkpoint(self._identity, self._mapper.digest, position)
            yield Batch(self._wanted(_events(self._mapper, rows)), msgspec.json.encode(checkpoint))
        if not self._scanner.put_off_late_rows:
            self._caught_up_at = began
        yield Batch(through=self._caught_up_at)

    def warnings(self) -> list[str]:
        options, found = self._options, [*self._table.warnings, *self._advice]
        if self._bad_rows:
            found.insert(0, f"skipped bad rows: {self._bad_rows:,}, the last in {self._last_bad}")
        if not options.has_endings:
            found.append("no row ends its execution, so none is ever archived; set `completed_on`")
        return list(map(as_in_the_file, found))

    def _index_advice(self) -> Iterator[str]:
        table = self._table
        indexed = self._database.read(partial(leading_columns, oid=table.oid))
        for name in map(self._mapper.columns.get, ("execution_id", "parent_id")):
            if name in table.column_names and name not in indexed:
                index = sql.SQL("CREATE INDEX CONCURRENTLY ON {} ({})").format(
                    table.identifier, sql.Identifier(name)
                )
                yield f"{name} has no index, so a clean-up reads the whole table often: {index.as_string()}"

    def _resumed(self, checkpoint: bytes | None) -> Position:
        if checkpoint is None:
            return Position()
        stored = msgspec.json.decode(checkpoint, type=_Checkpoint)
        if stored.table != self._identity:
            log.warning(
                "%s: starting from the first row, since %s", self._options.name, RestartReason.OTHER_TABLE
            )
            return Position()
        check_mapping(checkpoint, self._identity, self._mapper)
        return stored.position

    def _on_bad(self, bad: BadTableRow) -> None:
        if not self._options.skip_bad_rows:
            raise EbbtideError(f"{as_in_the_file(bad)}. Mend the row, or set `skip_bad_rows: true`")
        log.error("%s: skipped %s", self._options.name, bad)
        self._bad_rows, self._last_bad = self._bad_rows + 1, str(bad)

    def _wanted(self, events: list[Event]) -> list[Event]:
        """Often only an execution's first row names its workflow, and that may have been read long ago."""
        if not self._options.exclude_workflows:
            return events
        known = {
            e.execution_id: self._left_out[e.execution_id] for e in events if e.execution_id in self._left_out
        }
        self._judge(events, known)
        if unknown := {event.execution_id for event in events} - known.keys():
            column = sql.Identifier("t", self._mapper.columns["execution_id"])
            where = sql.SQL("{} IN ({})").format(column, sql.SQL(", ").join(map(sql.Literal, unknown)))
            known |= dict.fromkeys(unknown, False)
            for rows in every_row(self._database, self._table, where):
                self._judge(_events(self._lookups, rows), known)
        self._left_out.update(known)
        return [event for event in events if not known[event.execution_id]]

    def _judge(self, events: list[Event], left_out: dict[str, bool]) -> None:
        for event in events:
            if event.workflow is not None and not left_out.get(event.execution_id):
                left_out[event.execution_id] = self._options.excludes(event.workflow)


def _events(mapper: TableMapper, rows: list[Row]) -> list[Event]:
    return [event for event, _ in filter(None, mapper.page(rows))]
