"""Telling a clean-up where a table's rows have the fields of their events."""

from collections.abc import Sequence

from ebbtide.domain.errors import UsageError
from ebbtide.domain.events import Event
from ebbtide.domain.redaction import Redaction
from ebbtide.engines.database import EngineDatabase
from ebbtide.engines.event_table import Cell, EventTable
from ebbtide.engines.side_effects import Subject
from ebbtide.importers.files import noetl
from ebbtide.importers.files.endings import Endings
from ebbtide.importers.table.catalog import Table, TableKind
from ebbtide.importers.table.mapper import TableMapper
from ebbtide.importers.table.pages import Row
from ebbtide.sources.table.options import TableOptions

_FIELDS = ("execution_id", "event_type", "time", "parent_id")


def event_table(
    database: EngineDatabase, table: Table, mapper: TableMapper, options: TableOptions, redaction: Redaction
) -> EventTable:
    if table.kind not in (TableKind.ORDINARY, TableKind.PARTITIONED):
        raise UsageError(
            f"{table.name} is a view or a foreign table, whose rows can't be deleted safely or put back"
        )
    endings = Endings(options.mapping().endings)

    def ends(event_type: str | None) -> bool:
        name = (event_type or "").strip() or options.default_type or ""
        return bool(endings.outcome_of(name) or (options.format == "noetl" and name in noetl.OUTCOMES))

    def to_events(rows: list[tuple[str, str | None]]) -> list[Event | None]:
        return [each and each[0] for each in mapper.page([Row(*row, False, ()) for row in rows])]

    chosen = {field: name for field, name in mapper.columns.items() if field in _FIELDS}
    return EventTable(
        source=options.name,
        database=database,
        subject=Subject(table.oid, table.name, table.column_names),
        identifier=table.identifier,
        cursor=table.cursor.name,
        identity=[column.name for column in table.identity],
        cells={field: _cell(name, table.column_names) for field, name in chosen.items()},
        to_events=to_events,
        ends=ends,
        excludes=options.excludes,
        redaction=redaction,
        max_run_bytes=int(options.max_run_mb * 1_000_000),
    )


def _cell(name: str, columns: Sequence[str]) -> Cell:
    """`name` is a column, a dotted path into one, or several of those with + between them."""
    parts = [_part(each, columns) for each in name.split("+")]
    if name in columns or not all(parts):
        parts = [_part(name, columns)]
    if not all(parts):
        raise UsageError(f"a clean-up can't tell which columns {name!r} joins, since one has a + in its name")
    return Cell(parts)


def _part(name: str, columns: Sequence[str]) -> list[str]:
    if name in columns:
        return [name]
    roots = [column for column in columns if name.startswith(f"{column}.")]
    return [roots[0], *name[len(roots[0]) + 1 :].split(".")] if roots else []
