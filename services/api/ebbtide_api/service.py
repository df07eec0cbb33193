"""The api answers queries across all tiers."""

from fastapi import Request, Response
from starlette.types import ASGIApp

from ebbtide.domain.errors import Halted, HaltReason
from ebbtide.history.agreement import Agreement
from ebbtide.history.reader import HistoryReader, NotFound
from ebbtide.markers.marker import refuse_wrong_store
from ebbtide.parts.shelf import Shelf
from ebbtide.runtime.context import Context
from ebbtide.runtime.service import Pass, Service, Worker
from ebbtide.views.database import Views, ViewsUnavailable
from ebbtide.views.evicted import refuse_lost_replica
from ebbtide.views.log import read_progress
from ebbtide.web.app import Measured, new_app, problem, reads_counter
from ebbtide.web.guard import Guard
from ebbtide.web.traced import Traced
from ebbtide_api.archive import ArchiveRoutes
from ebbtide_api.audit import AuditRoutes
from ebbtide_api.console import ConsoleRoutes
from ebbtide_api.executions import ExecutionRoutes
from ebbtide_api.explanations import ExplanationRoutes
from ebbtide_api.governance import GovernanceRoutes
from ebbtide_api.lifecycle import LifecycleRoutes
from ebbtide_api.orders import OrderRoutes
from ebbtide_api.room import Bounded
from ebbtide_api.search import SearchRoutes
from ebbtide_api.status import StatusRoutes


class Api(Worker):
    """The api service."""

    tells_status = True

    def __init__(self, context: Context, views: Views, shelf: Shelf, agreement: Agreement) -> None:
        archive = agreement.archive
        self._agreement = agreement
        self._compared = False
        self._store_ahead: str | None = None
        self._identity = context.bus.identity
        self._views = views
        self._not_ready: str | None = "starting"
        reads = reads_counter(context.metrics)
        self._reader = reader = HistoryReader(context.bus, views, shelf, archive)
        app = new_app("Ebbtide api")
        StatusRoutes(context, views, agreement).add_to(app.router)
        SearchRoutes(context, views, reader).add_to(app.router, before=self._refuse_old_data)
        ExecutionRoutes(context, views, reader, reads).add_to(app.router, before=self._refuse_old_data)
        ExplanationRoutes(context, views, reader).add_to(app.router)
        GovernanceRoutes(context.bus.identity, views).add_to(app.router)
        OrderRoutes(context, views).add_to(app.router)
        AuditRoutes(context, archive).add_to(app.router)
        ArchiveRoutes(reader, reads).add_to(app.router)
        LifecycleRoutes(context).add_to(app.router)
        ConsoleRoutes().add_to(app.router)

        @app.exception_handler(NotFound)
        async def not_found(request: Request, error: NotFound) -> Response:
            reads.labels("not_found").inc()
            return problem(404, error.code, str(error), source="not_found")

        self._app = Measured(Traced(Bounded(Guard(app, context.settings))), context.metrics)

    def not_ready(self) -> str | None:
        return self._not_ready

    def http_app(self) -> ASGIApp:
        return self._app

    async def run_pass(self) -> Pass:
        """Look at the views and NATS, so that `halted` tells of an outage or a rewind before a user does."""
        try:
            await self._views.look_up(read_progress, self._identity)
        except ViewsUnavailable as error:
            self._not_ready = str(error)
            raise
        self._not_ready = None
        await self._reader.refuse_known_rewind()
        await self._compare_stores()
        await self._refuse_old_data()
        return Pass()

    async def _compare_stores(self) -> None:
        try:
            await self._agreement.check_stores()
            self._store_ahead = None
        except Halted as halt:
            # An installation that a restore has taken over from, and a drill, may still be read.
            self._store_ahead = str(halt) if halt.code == "store_ahead" else None
        self._compared = True

    async def _refuse_old_data(self) -> None:
        """A node that was put back would serve what was erased since. Only passes wait on the stores."""
        if not self._compared:
            await self._compare_stores()
        if self._store_ahead:
            raise Halted(HaltReason.STORE_AHEAD, self._store_ahead)


async def build(context: Context) -> Api:
    agreement = await context.agreement()
    await refuse_wrong_store(agreement.hot, "hot", context.bus.identity)
    if agreement.archive:
        await refuse_wrong_store(agreement.archive, "archive", context.bus.identity)
    views = context.views()
    await refuse_lost_replica(views, context.settings)
    return Api(context, views, Shelf(agreement.hot, await context.replica_readers()), agreement)


SERVICE = Service("api", port=8420, needs=("hot_url", "database_url"), build=build, has_api=True)
