"""What deleting an imported table's rows would do besides."""

from ebbtide.engines.side_effects import QUERIES, VIEW_TABLES, SideEffect, Subject, side_effects_in
from ebbtide.importers.table.catalog import Table, TableKind
from ebbtide.importers.table.database import Connection


def find_side_effects(connection: Connection, table: Table, execution_column: str | None) -> list[SideEffect]:
    if table.kind in (TableKind.VIEW, TableKind.MATERIALIZED_VIEW):
        (sources,) = connection.execute(VIEW_TABLES, {"oid": table.oid}).fetchone() or ([],)
        return [SideEffect(f"{table.name} is a view, whose rows come from {', '.join(sources) or 'a query'}")]
    answers = [connection.execute(query, {"oid": table.oid}).fetchall() for query in QUERIES]
    return side_effects_in(answers, Subject(table.oid, table.name, table.column_names), execution_column)
