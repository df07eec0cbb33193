"""Serving the console's files. They hold no data, so they need no token."""

import base64
import hashlib
import re
from collections.abc import Iterator
from importlib.resources import files
from importlib.resources.abc import Traversable

from fastapi import APIRouter, Request, Response

from ebbtide.web.app import Refused

_TYPES = {
    "html": "text/html",
    "css": "text/css",
    "js": "text/javascript",
    "mjs": "text/javascript",
    "svg": "image/svg+xml",
}
_POLICY = (
    "default-src 'none'; script-src 'self' 'sha256-{}'; style-src 'self'; img-src 'self'; "
    "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'; trusted-types 'none'"
)


class ConsoleRoutes:
    """The routes that serve the console."""

    def __init__(self) -> None:
        self._files = dict(_files_in(files("ebbtide_api") / "static", ""))
        # An import map can only be inline, so the policy allows that one text.
        [import_map] = re.findall(rb'<script type="importmap">(.*?)</script>', self._files["index.html"])
        self._headers = {
            "Content-Security-Policy": _POLICY.format(_digest(import_map)),
            "X-Content-Type-Options": "nosniff",
            "Referrer-Policy": "no-referrer",
            "Cache-Control": "no-cache",
        }

    def add_to(self, router: APIRouter) -> None:
        router.get("/", include_in_schema=False)(self.page)
        router.get("/console/{name:path}", include_in_schema=False)(self.file)

    async def page(self, request: Request) -> Response:
        return await self.file(request, "index.html")

    async def file(self, request: Request, name: str) -> Response:
        if name not in self._files:
            raise Refused(404, "no_route", "the console has no such file")
        content = self._files[name]
        headers = self._headers | {"ETag": f'"{_digest(content)}"'}
        if request.headers.get("if-none-match") == headers["ETag"]:
            return Response(None, 304, headers)
        return Response(content, 200, headers, _TYPES[name.rpartition(".")[2]])


def _files_in(folder: Traversable, prefix: str) -> Iterator[tuple[str, bytes]]:
    for file in folder.iterdir():
        if file.is_dir():
            yield from _files_in(file, f"{prefix}{file.name}/")
        elif file.name.rpartition(".")[2] in _TYPES:
            yield prefix + file.name, file.read_bytes()


def _digest(content: bytes) -> str:
    return base64.b64encode(hashlib.sha256(content).digest()).decode()
