"""Going through an engine's old runs a batch at a time, and nominating them for deletion."""

from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial

import msgspec

from ebbtide.deletion.source_rows import SourceRows, Terms, Verdicts, check_tables
from ebbtide.domain.clean_up import Stay
from ebbtide.domain.runs import Run
from ebbtide.domain.times import SECOND
from ebbtide.engines.engine import Engine
from ebbtide.engines.runs import (
    KEYS_AT_ONCE,
    Place,
    database_time,
    describe,
    find_needs,
    in_halves,
    list_finished,
)
from ebbtide.markers.put_back import read_put_back
from ebbtide.sources.cleaning.sweep import Sweep
from ebbtide.sources.engines.follower import read_snapshots
from ebbtide.sources.engines.options import EngineOptions


@dataclass
class EngineSweep(Sweep):
    """In the order of the runs' ends."""

    engine: Engine
    options: EngineOptions
    rows: SourceRows
    _terms: Terms | None = field(default=None, init=False)
    _waiting: deque[Place] = field(default_factory=deque, init=False)
    _all_listed: bool = field(default=False, init=False)

    async def step(self) -> Verdicts:
        engine = self.engine
        terms = self._terms = self._terms or await self._begin()
        async with engine.reading() as (connection, schema):
            preset = schema.preset
            if not self._waiting:
                after = msgspec.json.decode(self.after, type=Place) if self.after else None
                self._waiting += await list_finished(connection, preset, preset.ended, after, terms.cutoff)
                self._all_listed = len(self._waiting) < KEYS_AT_ONCE
            batch = [
                self._waiting.popleft() for _ in range(min(self.clean_up.batch_runs, len(self._waiting)))
            ]
            keys = [place.key for place in batch]
            runs = await describe(connection, preset, keys, engine.id_prefix)
            needs = await find_needs(connection, preset, keys, terms.cutoff)
        # After the runs were seen: a put-back writes its note before its rows.
        put_back = await read_put_back(self.archive, engine.source, self.context.clock.now())
        spared = {key: why for key, run in runs.items() if (why := self._spared(run, put_back) or needs[key])}
        verdicts = Verdicts()
        if nominees := {key: run.execution_id for key, run in runs.items() if key not in spared}:
            verdicts = await self.rows.delete(nominees, terms, self.audit)
        self.runs += verdicts.runs
        self.kept.update(map(str, [*spared.values(), *verdicts.kept.values()]))
        self.after = msgspec.json.encode(batch[-1]).decode() if batch else self.after
        self.done = self._all_listed and not self._waiting
        if self.audit is not None:
            await self._collect_stragglers(runs, verdicts)
        return verdicts

    async def _begin(self) -> Terms:
        async with self.engine.reading() as (connection, schema):
            await check_tables(connection, schema)
            # Rows may still be on their way to a run that has only just finished.
            return self._terms_at(await database_time(connection), self.options.settle_seconds * SECOND)

    async def _collect_stragglers(self, runs: Mapping[str, Run], verdicts: Verdicts) -> None:
        wanted = self.stragglers.due({key: run.ended_at for key, run in runs.items()}, verdicts)
        read = partial(read_snapshots, self.engine, self.options, wanted)
        async for _, snapshots in in_halves(list(wanted), read):
            if not isinstance(snapshots, Stay):
                await self.stragglers.store([event for each in snapshots.values() for event in each.events])

    def _spared(self, run: Run, put_back: set[str]) -> Stay | None:
        if self.options.excludes(run.workflow):
            return Stay.EXCLUDED
        return Stay.PUT_BACK if run.execution_id in put_back else None
