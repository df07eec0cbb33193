"""The way to a history for a plainly valid request, past routing and validation, which cost as much as it."""

import re
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

from fastapi import Request, Response
from starlette.middleware.exceptions import ExceptionMiddleware
from starlette.types import ASGIApp, Receive, Scope, Send

_PATH = re.compile(r"/api/executions/(.*)/events")
_QUERY = re.compile(rb"(?:(?:after=[0-9]{1,18}|limit=[1-9][0-9]{0,8})(?:&|\Z))*")


class Shortcut:
    """It calls the route's own function, inside the guard. Any other request goes the usual way."""

    def __init__(
        self, app: ASGIApp, history: Callable[..., Awaitable[Response]], handlers: Mapping[Any, Any]
    ) -> None:
        self._app = app
        self._history = history
        # As in the application, unexpected errors are left to its outermost layer, which logs them.
        expected = {error: handler for error, handler in handlers.items() if error is not Exception}
        self._direct = ExceptionMiddleware(self._answer, expected)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        path = _PATH.fullmatch(scope["path"]) if scope["method"] == "GET" else None
        if path and _QUERY.fullmatch(query := scope["query_string"]):
            pairs = (pair.split("=") for pair in query.decode().split("&") if pair)
            scope["path_params"] = {"execution_id": path[1]} | {name: int(value) for name, value in pairs}
            await self._direct(scope, receive, send)
        else:
            await self._app(scope, receive, send)

    async def _answer(self, scope: Scope, receive: Receive, send: Send) -> None:
        response = await self._history(Request(scope, receive, send), **scope["path_params"])
        await response(scope, receive, send)
