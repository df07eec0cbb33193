"""What a service is handed. It opens each store with no more power than its job needs."""

import asyncio
from collections.abc import Callable
from contextlib import AbstractContextManager, AsyncExitStack
from dataclasses import dataclass, field
from functools import cached_property, partial
from random import Random
from typing import TYPE_CHECKING

from ebbtide.bus.bus import Bus
from ebbtide.bus.heartbeats import Overheard
from ebbtide.bus.leases import Leases
from ebbtide.config.settings import Settings, variable
from ebbtide.config.urls import StoreUrl
from ebbtide.domain.clock import Clock
from ebbtide.domain.errors import UsageError
from ebbtide.domain.reasons import Rules
from ebbtide.domain.times import HOUR
from ebbtide.policy.file import PolicyFile
from ebbtide.stores.base import Reader, Writer
from ebbtide.stores.factory import open_reader, open_writer
from ebbtide.telemetry.activity import Stage
from ebbtide.telemetry.metrics import Metrics

if TYPE_CHECKING:
    from sqlalchemy import Connection

    from ebbtide.history.agreement import Agreement
    from ebbtide.views.database import Views


@dataclass
class Context:
    """The settings, streams, stores and metrics that a service works with."""

    settings: Settings
    bus: Bus
    metrics: Metrics
    clock: Clock
    random: Random
    resources: AsyncExitStack
    stopping: asyncio.Event = field(default_factory=asyncio.Event)
    once: bool = False
    leases: Leases = field(default_factory=Leases)

    @cached_property
    def overheard(self) -> Overheard:
        return Overheard(self.clock)

    @cached_property
    def policy(self) -> PolicyFile:
        return PolicyFile(self.settings.policy_file)

    @property
    def hot_url(self) -> StoreUrl:
        if self.settings.hot_url is None:
            raise UsageError(f"{variable('hot_url')} is not set")
        return self.settings.hot_url

    @property
    def archiving(self) -> bool:
        return self.why_not_archiving is None

    @property
    def why_not_archiving(self) -> str | None:
        if not self.settings.archive_enabled:
            return f"{variable('archive_enabled')} is off"
        return f"{variable('archive_url')} is not set" if self.settings.archive_url is None else None

    def stage(self, name: str, total: int = 0) -> AbstractContextManager[Stage]:
        return self.metrics.activity.stage(name, total)

    def rules(self) -> Rules:
        due_before = self.clock.now() - int(self.settings.retention_hours * HOUR)
        return Rules(
            self.archiving, self.archiving and self.settings.prune_enabled, max(due_before, -(2**61))
        )

    async def reader(self, url: StoreUrl) -> Reader:
        return await self.resources.enter_async_context(open_reader(url, self.metrics.stores))

    async def writer(self, url: StoreUrl) -> Writer:
        return await self.resources.enter_async_context(open_writer(url, self.metrics.stores))

    async def agreement(self) -> "Agreement":
        """Return the check of this log against its hot store, its archive and its replicas."""
        from ebbtide.history.agreement import Agreement
        from ebbtide.history.announced import AnnouncedParts

        url = self.settings.archive_url
        hot, archive = await self.reader(self.hot_url), await self.reader(url) if url else None
        announced = AnnouncedParts(self.bus, self.views)
        return Agreement(self.bus, self.clock, hot, archive, await self.replica_readers(), announced)

    async def make_root(self, url: StoreUrl) -> None:
        """Create a directory store that `ebbtide init` did not, or could not."""
        async with open_writer(url, self.metrics.stores, create=True):
            pass

    async def replica_readers(self) -> list[Reader]:
        return [await self.reader(url) for url in self.settings.replica_urls]

    def views(self, *, writable: bool = False) -> "Views":
        # Imported here, so that the services without views need not load SQLAlchemy.
        from ebbtide.views.log import read_progress

        # Views may be emptied between any two queries, and would then say that there is no hold.
        guard = None if writable else partial(read_progress, identity=self.bus.identity)
        return self._open_views(writable, guard)

    def _open_views(self, writable: bool, guard: "Callable[[Connection], object] | None") -> "Views":
        from ebbtide.views.database import Views
        from ebbtide.views.windows import Windows

        if self.settings.database_url is None:
            raise UsageError(f"{variable('database_url')} is not set")
        windows = Windows(self.settings.retention_hours, self.policy.last_good)
        views = Views(self.settings.database_url, writable=writable, windows=windows, guard=guard)
        self.resources.callback(views.close)
        return views
