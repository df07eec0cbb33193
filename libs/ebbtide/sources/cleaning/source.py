"""A kind of source whose database can be cleaned up, and can take a run back."""

import time
from abc import abstractmethod
from typing import TypeVar

from ebbtide.config.settings import variable
from ebbtide.config.urls import StoreUrl
from ebbtide.domain.clean_up import Stay
from ebbtide.domain.errors import UsageError
from ebbtide.history.agreement import check_writable
from ebbtide.markers.marker import check_store
from ebbtide.runtime.context import Context
from ebbtide.sources.cleaning.options import CleanedOptions, CleanUpOptions
from ebbtide.sources.cleaning.put_back import Request
from ebbtide.sources.cleaning.sweep import Sweep
from ebbtide.sources.kind import CleanedUp, Source
from ebbtide.stores.base import Reader, Writer

_PLAN_PAGE_SECONDS = 20

OptionsT = TypeVar("OptionsT", bound=CleanedOptions)


class CleanedSource(Source[OptionsT]):
    """It sweeps through the old runs again and again."""

    def __init__(self, options: OptionsT) -> None:
        super().__init__(options)
        self._cleaning: Sweep | None = None
        self._sweep_began = 0.0
        self._kept: dict[str, int] = {}

    @property
    def cleans_up(self) -> bool:
        return self.options.clean_up is not None

    async def clean_up(self, context: Context) -> CleanedUp:
        if (options := self.options.clean_up) is None:
            return CleanedUp()
        if self._cleaning is None:
            store = await context.writer(_archive_url(context))
            self._cleaning = await self._sweep(context, options, store, store)
        sweep = self._cleaning
        self._sweep_began = self._sweep_began or time.monotonic()
        verdicts = await sweep.step()
        wait = 0.0
        if sweep.done:
            # A run that has gone may have been all that kept another. Else, rest at least as long as it took.
            if not (sweep.runs and sweep.kept[Stay.REFERRED_TO]):
                wait = max(options.interval_seconds, time.monotonic() - self._sweep_began)
            self._cleaning, self._sweep_began, self._kept = sweep.anew(), 0.0, dict(sweep.kept)
        return CleanedUp(verdicts.runs, verdicts.rows, verdicts.size_bytes, self._kept, wait)

    async def plan(self, context: Context, after: str | None, after_days: float | None) -> CleanedUp:
        options = self.options.clean_up
        if after_days is not None:
            options = CleanUpOptions.model_validate(
                (options.model_dump() if options else {}) | {"after_days": after_days}
            )
        if options is None:
            raise UsageError(f"the source {self.options.name} has no `clean_up`; add --after-days to try one")
        store = await context.reader(_archive_url(context))
        await check_store(store, "archive", context.bus.identity)
        sweep = await self._sweep(context, options, store, None)
        sweep.after = after
        rows, size_bytes, deadline = 0, 0, time.monotonic() + _PLAN_PAGE_SECONDS
        while True:
            verdicts = await sweep.step()
            rows, size_bytes = rows + verdicts.rows, size_bytes + verdicts.size_bytes
            if sweep.done or time.monotonic() > deadline:
                rest = None if sweep.done else sweep.after
                return CleanedUp(sweep.runs, rows, size_bytes, dict(sweep.kept), next=rest)

    async def put_back(self, context: Context, execution_id: str, by: str) -> int:
        check_writable(context.bus)
        store = await context.writer(_archive_url(context))
        await check_store(store, "archive", context.bus.identity)
        request = Request(self.options.name, store, by, context.clock.now())
        self.warnings = request.notes
        return await self._put_back(request, execution_id)

    @abstractmethod
    async def _sweep(
        self, context: Context, options: CleanUpOptions, store: Reader, audit: Writer | None
    ) -> Sweep: ...

    @abstractmethod
    async def _put_back(self, request: Request, execution_id: str) -> int:
        """Return the number of rows written."""


def _archive_url(context: Context) -> StoreUrl:
    if context.settings.archive_url is None:
        raise UsageError(
            f"runs leave an engine only for the archive, and {variable('archive_url')} is not set"
        )
    return context.settings.archive_url
