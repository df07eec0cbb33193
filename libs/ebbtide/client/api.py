"""Reading from the api. Records stay JSON text, so that no value is rounded on the way."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

import msgspec

from ebbtide.client.connection import Connection
from ebbtide_client.errors import Unavailable
from ebbtide_client.routes import MAX_PAGE as MAX_PAGE
from ebbtide_client.routes import execution_path as execution_path
from ebbtide_client.search import refuse_old_api

_NDJSON = "application/x-ndjson"

Answer = TypeVar("Answer")


@dataclass(frozen=True)
class History:
    """An execution's records, and where they come from."""

    source: str
    records: Iterator[bytes]


class _Page(msgspec.Struct):
    """One page of a listing of executions."""

    executions: list[msgspec.Raw]
    next: str | None = None
    warnings: list[str] | None = None
    notice: str | None = None


class Api(Connection):
    """The api, as the commands read it."""

    service = "api"

    def get(self, path: str, **params: Any) -> dict[str, Any]:
        return self._fetch(dict[str, Any], path, params)

    def executions(
        self,
        filters: Mapping[str, Any],
        limit: int | None = None,
        warn: Callable[[str], None] = lambda remark: None,
    ) -> Iterator[list[bytes]]:
        """Yield pages of summaries, up to `limit`. `warn` hears what the api says of the first page."""
        cursor = None
        while limit is None or limit > 0:
            size = min(limit or MAX_PAGE, MAX_PAGE)
            page = self._fetch(_Page, "/api/executions", {**filters, "limit": size, "cursor": cursor})
            refuse_old_api(filters, page.warnings)
            if cursor is None:
                for remark in filter(None, [*(page.warnings or []), page.notice]):
                    warn(remark)
            yield [bytes(summary) for summary in page.executions]
            if (cursor := page.next) is None:
                return
            if limit is not None:
                limit -= len(page.executions)

    def history(self, execution_id: str) -> AbstractContextManager[History]:
        """Stream a whole history. One that breaks off raises, and never passes for a shorter one."""
        return self._stream(f"{execution_path(execution_id)}/events")

    def archived(self, execution_id: str) -> AbstractContextManager[History]:
        """The same of what the archive alone holds, each segment proved against its digest."""
        return self._stream(execution_path(execution_id).replace("/api/", "/api/archive/", 1))

    @contextmanager
    def _stream(self, path: str) -> Iterator[History]:
        with self.request("GET", path, headers={"Accept": _NDJSON}) as response:
            if not response.headers.get("Content-Type", "").startswith(_NDJSON):
                raise self.unexpected_answer()
            source = response.headers.get("Ebbtide-Source", "unknown")
            yield History(source, self._lines(response.iter_bytes()))

    def _lines(self, chunks: Iterator[bytes]) -> Iterator[bytes]:
        # Not `iter_lines`, which also splits at separators that JSON allows inside a string.
        rest = b""
        for chunk in chunks:
            *lines, rest = (rest + chunk).split(b"\n")
            yield from filter(None, lines)
        if rest:
            raise Unavailable(f"{self.description} broke off in the middle of a record")

    def _fetch(self, shape: type[Answer], path: str, params: Mapping[str, Any]) -> Answer:
        with self.request("GET", path, params=params) as response:
            try:
                return msgspec.json.decode(response.read(), type=shape)
            except msgspec.DecodeError:
                raise self.unexpected_answer() from None
