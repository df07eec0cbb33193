"""Every service's HTTP side: health, readiness and metrics, in front of whatever else it serves."""

import asyncio
import contextlib
import socket
from collections.abc import AsyncIterator, Callable, Iterator
from dataclasses import dataclass, field

import uvicorn
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, CollectorRegistry, generate_latest
from starlette.responses import JSONResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send

from ebbtide.domain.errors import UsageError
from ebbtide.runtime.http_connections import BoundedConnection, allow_enough_open_files

_DRAIN_SECONDS = 10


@dataclass
class Front:
    """The ASGI application of a process."""

    registry: CollectorRegistry
    halted: dict[str, str] = field(default_factory=dict)
    not_ready: Callable[[], str | None] = lambda: "starting"
    app: ASGIApp | None = None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await self._route(scope["path"])(scope, receive, send)

    def _route(self, path: str) -> ASGIApp:
        if path == "/metrics":
            return Response(generate_latest(self.registry), media_type=CONTENT_TYPE_PLAIN_0_0_4)
        if path == "/healthz":
            # A halted service is alive: restarting it would only hide what it has to say.
            return JSONResponse({"status": "ok", "halted": self.halted})
        if self.app is not None and path != "/readyz":
            return self.app
        if reason := self.not_ready():
            return JSONResponse({"error": "not_ready", "detail": reason}, 503, {"Retry-After": "1"})
        if path == "/readyz":
            return JSONResponse({"status": "ready", "halted": self.halted})
        return JSONResponse({"error": "no_route", "detail": "try /healthz, /readyz or /metrics"}, 404)


class _Server(uvicorn.Server):
    """An HTTP server that leaves signals to the process."""

    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # The runtime owns the signals.


@contextlib.asynccontextmanager
async def serving(app: ASGIApp, host: str, port: int) -> AsyncIterator[Callable[[], "asyncio.Task[None]"]]:
    """Serve until the block ends. It yields a function that starts the drain early."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, backlog=2048)
    except OSError as error:
        raise UsageError(f"can't listen on {host}:{port} ({error.strerror}); set EBBTIDE_PORT") from None
    allow_enough_open_files()
    config = uvicorn.Config(
        app,
        http=BoundedConnection,
        interface="asgi3",
        lifespan="off",
        ws="none",
        log_config=None,
        access_log=False,
        proxy_headers=False,
        timeout_keep_alive=75,
        timeout_graceful_shutdown=_DRAIN_SECONDS,
    )
    server = _Server(config)
    task = asyncio.create_task(server.serve([listener]))

    def drain() -> asyncio.Task[None]:
        server.should_exit = True
        return task

    try:
        yield drain
    finally:
        await drain()
