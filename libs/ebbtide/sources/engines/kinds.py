"""One mechanism, and a kind of source for each engine that has presets."""

from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from functools import cached_property
from typing import ClassVar

from ebbtide.archive.interface import Archive
from ebbtide.deletion.source_rows import SourceRows
from ebbtide.domain.redaction import Redaction
from ebbtide.engines import airflow, dagster, dbos, prefect
from ebbtide.engines.database import EngineDatabase
from ebbtide.engines.engine import Engine
from ebbtide.engines.preset import Preset
from ebbtide.runtime.context import Context
from ebbtide.sources.cleaning.options import CleanUpOptions
from ebbtide.sources.cleaning.put_back import Request
from ebbtide.sources.cleaning.source import CleanedSource
from ebbtide.sources.cleaning.stragglers import Stragglers
from ebbtide.sources.engines.follower import Follower
from ebbtide.sources.engines.options import EngineOptions
from ebbtide.sources.engines.put_back import PutBack
from ebbtide.sources.engines.sweep import EngineSweep
from ebbtide.sources.kind import Batch
from ebbtide.stores.base import Reader, Writer


class EngineSource(CleanedSource[EngineOptions]):
    """An engine that keeps each run as rows of several tables in PostgreSQL."""

    Options = EngineOptions
    presets: ClassVar[Sequence[Preset]]
    """The newest last."""
    default_schema: ClassVar[str] = "public"

    def __init__(self, options: EngineOptions) -> None:
        super().__init__(options)
        self._database: EngineDatabase | None = None

    @cached_property
    def redaction(self) -> Redaction:
        """None is left for the collector: rows are redacted before their digests are taken."""
        return Redaction()

    async def collect(self, checkpoint: bytes | None) -> AsyncGenerator[Batch, None]:
        async with aclosing(self._follower.round(checkpoint)) as batches:
            async for batch in batches:
                self.warnings = self._follower.warnings
                yield batch

    async def close(self) -> None:
        if self._database is not None:
            await self._database.close()

    async def _sweep(
        self, context: Context, options: CleanUpOptions, store: Reader, audit: Writer | None
    ) -> EngineSweep:
        rows = SourceRows(self._engine, context.bus, Archive(store), context.clock)
        stragglers = Stragglers(context, self.options)
        return EngineSweep(context, options, store, audit, stragglers, self._engine, self.options, rows)

    async def _put_back(self, request: Request, execution_id: str) -> int:
        return await PutBack(self._engine, request).run(execution_id)

    @cached_property
    def _engine(self) -> Engine:
        options = self.options
        self._database = EngineDatabase(options.url.reveal(), options.db_schema or self.default_schema)
        return Engine(
            source=options.name,
            database=self._database,
            presets=self.presets,
            accepted_version=options.accept_schema_version,
            id_prefix=options.id_prefix,
            max_run_bytes=int(options.max_run_mb * 1_000_000),
            redaction=self._wanted_redaction(),
        )

    @cached_property
    def _follower(self) -> Follower:
        return Follower(self._engine, self.options)


class Dbos(EngineSource):
    """`kind: dbos`."""

    presets = dbos.PRESETS
    default_schema = "dbos"


class Airflow(EngineSource):
    """`kind: airflow`."""

    presets = airflow.PRESETS


class Prefect(EngineSource):
    """`kind: prefect`."""

    presets = prefect.PRESETS


class Dagster(EngineSource):
    """`kind: dagster`."""

    presets = dagster.PRESETS
