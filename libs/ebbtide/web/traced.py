"""A span for each request to the api's routes."""

from urllib.parse import unquote

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ebbtide.telemetry import tracing


class Traced:
    """A span tells of the route and the execution. The query stays out of it, since it may hold labels."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if not tracing.is_on() or not scope["path"].startswith("/api/"):
            return await self._app(scope, receive, send)

        async def observed(message: Message) -> None:
            if message["type"] == "http.response.start":
                _describe(scope, message["status"])
            await send(message)

        with tracing.span("request", parent=Headers(scope=scope).get(tracing.HEADER)):
            return await self._app(scope, receive, observed)


def _describe(scope: Scope, status: int) -> None:
    """The router has filled in the scope by now, unless the request was refused before it."""
    tracing.describe({"http.request.method": scope["method"], "http.response.status_code": status})
    if route := scope.get("route"):
        tracing.describe({"http.route": route.path_format})
    if execution_id := scope.get("path_params", {}).get("execution_id"):
        tracing.describe({"execution_id": unquote(execution_id)[:512]})
    if status >= 500:
        tracing.mark_failed(str(status))
