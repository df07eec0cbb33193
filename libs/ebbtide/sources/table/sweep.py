"""Going through a table's old executions a batch at a time, and nominating them for deletion."""

from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from ebbtide.archive.collected import read_table_rows
from ebbtide.archive.interface import Archive
from ebbtide.deletion.source_rows import Terms, Verdicts
from ebbtide.deletion.table_rows import TableRows, check_table
from ebbtide.domain.clean_up import Stay
from ebbtide.domain.errors import EbbtideError
from ebbtide.domain.events import Event, InvalidEvent, check_id
from ebbtide.domain.table_rows import ArchivedRows, TableRow, judge_alone
from ebbtide.domain.times import parse_time
from ebbtide.engines.event_table import EventTable, Listed, TableRun
from ebbtide.engines.runs import KEYS_AT_ONCE, database_time, in_halves
from ebbtide.importers.files.paths import fields_of, text_at
from ebbtide.importers.files.timestamps import TimeReader
from ebbtide.markers.put_back import read_put_back
from ebbtide.sources.cleaning.sweep import Sweep
from ebbtide.sources.table.options import TableOptions

_LONG_AGO = -(2**62)


@dataclass
class TableSweep(Sweep):
    """In the order of the executions' ids, since a table has no row for an execution as a whole."""

    table: EventTable
    options: TableOptions
    rows: TableRows
    _terms: Terms | None = field(default=None, init=False)
    _waiting: deque[Listed] = field(default_factory=deque, init=False)
    _all_listed: bool = field(default=False, init=False)

    async def step(self) -> Verdicts:
        terms = self._terms = self._terms or await self._begin()
        batch = await self._next_batch(terms.cutoff)
        ids = {each.key: _execution_id(each) for each in batch}
        # After the rows were seen: a put-back writes its note before its rows.
        put_back = await read_put_back(self.archive, self.table.source, self.context.clock.now())
        spared = [
            Stay.PUT_BACK if each else Stay.BAD_ROW for each in ids.values() if not each or each in put_back
        ]
        nominees = {key: each for key, each in ids.items() if each and each not in put_back}
        verdicts = await self.rows.delete(nominees, terms, self.audit)
        await self._explain_absence(verdicts.kept)
        if self.audit is not None:
            due = self.stragglers.due({each.key: self._time_of(each) for each in batch}, verdicts)
            await self._collect({key: nominees[key] for key in due})
        self.runs += verdicts.runs
        self.kept.update(map(str, [*spared, *verdicts.kept.values()]))
        self.done = self._all_listed and not self._waiting
        return verdicts

    async def _begin(self) -> Terms:
        async with self.table.reading() as session:
            await check_table(session)
            return self._terms_at(await database_time(session.connection))

    async def _next_batch(self, cutoff: int) -> list[Listed]:
        if not self._waiting:
            async with self.table.reading() as session:
                self._waiting += await session.list_executions(self.after)
            self._all_listed = len(self._waiting) < KEYS_AT_ONCE
        batch: list[Listed] = []
        while self._waiting and len(batch) < self.clean_up.batch_runs:
            listed = self._waiting.popleft()
            self.after = listed.key
            if self._time_of(listed) <= cutoff:
                batch.append(listed)
        return batch

    async def _explain_absence(self, kept: dict[str, Stay]) -> None:
        """Tell those that are on their way to the archive from those that are not."""
        if not (absent := [key for key, reason in kept.items() if reason == Stay.NOT_ARCHIVED]):
            return
        async with self.table.reading() as session:
            unfinished = await session.unfinished(absent)
        kept |= {key: Stay.UNFINISHED for key in absent if key in unfinished}
        if self.options.exclude_workflows:
            async for _, runs in in_halves(absent, self._read):
                for key, run in {} if isinstance(runs, Stay) else runs.items():
                    kept[key] = judge_alone(run.stored, self.table.excludes) or kept[key]

    async def _collect(self, ids: Mapping[str, str]) -> None:
        archive = Archive(self.archive).afresh()
        async for _, runs in in_halves(list(ids), self._read):
            events = []
            for key, run in {} if isinstance(runs, Stay) else runs.items():
                if judge_alone(run.stored, self.table.excludes) is None:
                    events += await self._amendments(archive, ids[key], [row for row in run.stored if row])
            await self.stragglers.store(events)

    async def _amendments(self, archive: Archive, execution_id: str, rows: Sequence[TableRow]) -> list[Event]:
        table = self.table
        archived = ArchivedRows(table.source, table.shape)
        try:
            if manifest := await archive.manifest(execution_id):
                archived = await read_table_rows(archive, manifest, table.source, table.shape)
        except EbbtideError:
            return []  # The next sweep names it as unreadable.
        if manifest and manifest.tombstone:
            # What was erased must not come back.
            rows = [row for row in rows if row.row_id in archived.rows]
        return list(archived.amendments(rows))

    async def _read(self, keys: Sequence[str]) -> dict[str, TableRun]:
        async with self.table.reading() as session:
            return await session.read_rows(keys)

    def _time_of(self, listed: Listed) -> int:
        """Of its last row. If that does not say, only the archive can tell its age."""
        try:
            return parse_time(self._times.read(_text(listed.time_json)))
        except (ValueError, InvalidEvent):
            return _LONG_AGO

    @cached_property
    def _times(self) -> TimeReader:
        return TimeReader(self.options.mapping())


def _execution_id(listed: Listed) -> str | None:
    try:
        return check_id("execution_id", _text(listed.id_json))
    except InvalidEvent:
        return None


def _text(json: str | None) -> str:
    """As the row's event has it."""
    return text_at(fields_of(f'{{"cell":{json or "null"}}}'.encode()), "cell").strip()
