"""The kind `table`, put together."""

import asyncio
from collections.abc import AsyncGenerator, Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import TypeVar

from ebbtide.archive.collected import read_table_rows
from ebbtide.archive.interface import Archive
from ebbtide.bus.checkpoints import Checkpoints
from ebbtide.deletion.table_rows import TableRows
from ebbtide.domain.errors import UsageError
from ebbtide.engines.database import EngineDatabase
from ebbtide.engines.event_table import EventTable
from ebbtide.engines.table_insertion import insert_rows
from ebbtide.history.reader import NotFound
from ebbtide.importers.table.catalog import Table
from ebbtide.importers.table.database import Database
from ebbtide.importers.table.mapper import TableMapper
from ebbtide.runtime.context import Context
from ebbtide.sources.cleaning.options import CleanUpOptions
from ebbtide.sources.cleaning.put_back import LOCK_TIMEOUT_SECONDS, Request
from ebbtide.sources.cleaning.source import CleanedSource
from ebbtide.sources.cleaning.stragglers import Stragglers
from ebbtide.sources.kind import Batch
from ebbtide.sources.table.follower import Follower, check_mapping, describe, identity_of
from ebbtide.sources.table.layout import event_table
from ebbtide.sources.table.options import TableOptions, as_in_the_file
from ebbtide.sources.table.sweep import TableSweep
from ebbtide.stores.base import Reader, Writer

T = TypeVar("T")


class TableSource(CleanedSource[TableOptions]):
    """The rows of one table. It reads in a thread of its own, so a slow query holds up no other source."""

    Options = TableOptions

    def __init__(self, options: TableOptions) -> None:
        super().__init__(options)
        self._thread = ThreadPoolExecutor(1)
        self._database: Database | None = None
        self._changed_database: EngineDatabase | None = None
        self._follower: Follower | None = None

    async def collect(self, checkpoint: bytes | None) -> AsyncGenerator[Batch, None]:
        if self._follower is None:
            self._follower = await self._in_thread(partial(Follower, self._open(), self.options, checkpoint))
        batches, time = self._follower.round(), asyncio.get_running_loop().time
        while batch := await self._in_thread(lambda: next(batches, None)):
            self.warnings, read_at = self._follower.warnings(), time()
            yield batch
            if self.options.max_rate:
                await asyncio.sleep(len(batch.events) / self.options.max_rate - (time() - read_at))

    async def close(self) -> None:
        if self._database:
            await asyncio.to_thread(self._database.interrupt)
            self._thread.submit(self._database.close)
        self._thread.shutdown(wait=False)
        if self._changed_database:
            await self._changed_database.close()

    async def _sweep(
        self, context: Context, options: CleanUpOptions, store: Reader, audit: Writer | None
    ) -> TableSweep:
        described, mapper = await self._describe()
        # A clean-up sends the rows that the archive lacks, so it too must keep to the first column options.
        if saved := (await Checkpoints(context.bus, self.options.name, self.options.kind).load()).checkpoint:
            check_mapping(saved.encode(), identity_of(described), mapper)
        table = self._event_table(described, mapper)
        rows = TableRows(table, context.bus, Archive(store), context.clock)
        stragglers = Stragglers(context, self.options)
        return TableSweep(context, options, store, audit, stragglers, table, self.options, rows)

    async def _put_back(self, request: Request, execution_id: str) -> int:
        table = self._event_table(*await self._describe())
        name = table.subject.name
        archived = await read_table_rows(*await request.find(execution_id), table.source, table.shape)
        unknown = f"columns that {name} does not have: {', '.join(sorted(archived.unknown_columns))}"
        if not archived.rows:
            why = f"; its events have {unknown}" if archived.unknown_columns else ""
            raise NotFound(f"the archive has no row of {name} for {execution_id!r}{why}")
        if archived.unknown_columns:
            request.notes.append(f"events were left out for {unknown}")
        rows = list(archived.rows.values())
        async with table.changing(LOCK_TIMEOUT_SECONDS) as session:
            inserted = await insert_rows(session, rows, ids_are_unique=not self.options.own_id_column)
            if inserted.rows:
                await request.record(execution_id, table.database.name)
        if inserted.altered_columns:
            altered = ", ".join(inserted.altered_columns)
            request.notes.append(f"a trigger or a changed type has given other values to {altered}")
        return inserted.rows

    async def _describe(self) -> tuple[Table, TableMapper]:
        def read(database: Database) -> tuple[Table, TableMapper]:
            table = describe(database, self.options)
            database.close()
            return table, TableMapper(table, self.options.mapping(), lambda _: None)

        return await self._in_thread(partial(read, self._open()))

    def _event_table(self, table: Table, mapper: TableMapper) -> EventTable:
        self._changed_database = EngineDatabase(self.options.url.reveal(), table.schema)
        return event_table(self._changed_database, table, mapper, self.options, self.redaction)

    def _open(self) -> Database:
        self._database = Database(self.options.url.reveal(), 0, lambda _: None)
        return self._database

    async def _in_thread(self, work: Callable[[], T]) -> T:
        try:
            return await asyncio.get_running_loop().run_in_executor(self._thread, work)
        except UsageError as error:
            raise UsageError(as_in_the_file(error)) from None
