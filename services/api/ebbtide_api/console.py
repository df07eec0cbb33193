"""Serving the console's files. They hold no data, so they need no token."""

from importlib.resources import files

from fastapi import APIRouter, Response

from ebbtide.web.app import Refused

_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
        "require-trusted-types-for 'script'; trusted-types 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-cache",
}


class ConsoleRoutes:
    """The routes that serve the console."""

    def __init__(self) -> None:
        self._files = {
            file.name: (file.read_bytes(), media_type)
            for file in (files("ebbtide_api") / "static").iterdir()
            if (media_type := _TYPES.get(file.name.rpartition(".")[2]))
        }

    def add_to(self, router: APIRouter) -> None:
        router.get("/", include_in_schema=False)(self.page)
        router.get("/console/{name}", include_in_schema=False)(self.file)

    async def page(self) -> Response:
        return await self.file("index.html")

    async def file(self, name: str) -> Response:
        if name not in self._files:
            raise Refused(404, "no_route", "the console has no such file")
        content, media_type = self._files[name]
        return Response(content, 200, _HEADERS, media_type)
