"""The route that reads the audit trail."""

from typing import Annotated, Any, NamedTuple

import msgspec
from fastapi import APIRouter, Query, Response

from ebbtide.archive.audit import request_of
from ebbtide.archive.newest_entries import Line, newest_lines
from ebbtide.history.reader import ArchiveUnconfigured
from ebbtide.markers.marker import check_store
from ebbtide.runtime.context import Context
from ebbtide.stores.base import Reader
from ebbtide.web.app import json_response
from ebbtide_api.params import decode_cursor, encode_cursor

Json = dict[str, Any]
_MOST_LINES = 1000


class _Cursor(NamedTuple):
    """A place in the trail."""

    name: Annotated[str, msgspec.Meta(pattern=r"^\d{4}-\d\d-\d\d/\d{17}-[0-9a-f]+\.jsonl$")]
    left: Annotated[int, msgspec.Meta(ge=0, le=2**31)]


class AuditRoutes:
    """It reads the archive alone, so it needs neither the views nor the expirer."""

    def __init__(self, context: Context, archive: Reader | None) -> None:
        self._context = context
        self._archive = archive

    def add_to(self, router: APIRouter) -> None:
        router.get("/api/audit", response_model=Json)(self.audit)

    async def audit(
        self,
        limit: Annotated[int, Query(ge=1)] = 100,
        cursor: str = "",
        execution_id: str = "",
        request_id: str = "",
        action: str = "",
    ) -> Response:
        """The audit trail, the newest first. With a filter, a page may be empty and still have a `next`."""

        def wanted(line: Line) -> bool:
            return line["action"] == "unreadable" or (
                action in ("", line["action"])
                and execution_id in ("", line.get("execution_id"))
                and (not request_id or request_id == request_of(line))
            )

        start = decode_cursor(cursor, _Cursor) if cursor else None
        if self._archive is None:
            raise ArchiveUnconfigured(
                "the audit trail lies in the archive, and EBBTIDE_ARCHIVE_URL is not set"
            )
        # An archive that is not mounted would show an empty trail.
        await check_store(self._archive, "archive", self._context.bus.identity)
        now = self._context.clock.now()
        page = await newest_lines(self._archive, start, now, min(limit, _MOST_LINES), wanted)
        return json_response({"entries": page.lines, "next": page.next and encode_cursor(page.next)})
