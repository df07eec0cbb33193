"""The routes that return only what the bucket holds. They work with no view and no stream."""

from collections.abc import AsyncIterator
from typing import Annotated

import msgspec
from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import StreamingResponse
from prometheus_client import Counter

from ebbtide.archive.codec import FOREIGN_SCHEMA
from ebbtide.archive.files import ExecutionFiles
from ebbtide.archive.interface import Archive, weight_of
from ebbtide.domain.chunks import Chunk
from ebbtide.domain.manifest import Manifest
from ebbtide.domain.records import Record
from ebbtide.history.reader import Archived, HistoryReader, Incomplete, NotFound
from ebbtide.web.app import json_response
from ebbtide_api import models
from ebbtide_api.executions import NDJSON
from ebbtide_api.params import check_date, decode_cursor, encode_cursor, execution_id_of
from ebbtide_api.room import room_of

MAX_IDS = 5000
_BYTES = "application/octet-stream"
_WHOLE_BYTES = 16 * 1024 * 1024


class ArchiveRoutes:
    """The routes that read only the archive."""

    def __init__(self, reader: HistoryReader, reads: Counter) -> None:
        self._reader = reader
        self._reads = reads

    def add_to(self, router: APIRouter) -> None:
        router.get("/api/archive/executions", response_model=models.ArchiveDatePage)(self.by_date)
        router.get("/api/archive/executions/{execution_id:path}", response_model=models.ArchivedExecution)(
            self.one
        )
        router.get(
            "/api/archive/objects/{execution_id:path}",
            response_class=Response,
            responses={200: {"content": {_BYTES: {}}}},
        )(self.raw_object)

    async def one(self, request: Request, execution_id: str, accept_incomplete: bool = False) -> Response:
        """Every archived record of an execution; with `Accept: application/x-ndjson`, one a line."""
        as_lines = NDJSON in request.headers.get("accept", "")
        kind = NDJSON if as_lines else "application/json"
        execution_id = execution_id_of(execution_id)
        with self._reader.reading_archive() as archive:
            found = await self._reader.archived(execution_id)
            # Lines have no field that could say so.
            if found.incomplete and as_lines and not accept_incomplete:
                raise Incomplete.of_history()
            await room_of(request).fit(*weight_of(found.manifest.segments))
            pieces = (_answer_in_lines if as_lines else _answer)(archive, found)
            # All but a huge history is verified before the status is sent.
            ready, size = [], 0
            while size < _WHOLE_BYTES and (piece := await anext(pieces, None)):
                ready.append(piece)
                size += len(piece)
                await room_of(request).fit(size)
        self._reads.labels("archive").inc()
        if size < _WHOLE_BYTES:
            return Response(b"".join(ready), headers=_headers(found), media_type=kind)
        return StreamingResponse(_chain(ready, pieces), headers=_headers(found), media_type=kind)

    async def raw_object(
        self, request: Request, execution_id: str, name: str = ExecutionFiles.MANIFEST
    ) -> Response:
        """An execution's manifest, or a segment that it lists, verified and byte for byte."""
        execution_id = execution_id_of(execution_id)
        with self._reader.reading_archive() as archive:
            found = await self._reader.archived(execution_id)
            if name != ExecutionFiles.MANIFEST:
                await room_of(request).fit(*weight_of(found.manifest.segments))
            data = await archive.read_file(found.manifest, name)
        if data is None:
            raise NotFound(f"the manifest of {execution_id!r} lists no segment {name[:100]!r}")
        return Response(data, headers=_headers(found), media_type=_BYTES)

    async def by_date(
        self, date: str, limit: Annotated[int, Query(ge=1)] = 500, cursor: str | None = None
    ) -> Response:
        """The archived executions that started on a UTC date, at most 5,000 a page."""
        date, limit = check_date("date", date), min(limit, MAX_IDS)
        after = decode_cursor(cursor, str) if cursor else ""
        with self._reader.reading_archive() as archive:
            page = await archive.list_date(date, after, limit)
        return json_response(
            {
                "date": date,
                "execution_ids": page.execution_ids,
                "keys_seen": page.keys_seen,
                "unrecognised": page.unrecognised,
                "truncated": page.next is not None,
                "limit_applied": limit,
                "next": page.next and encode_cursor(page.next),
            }
        )


def _marks(found: Archived) -> dict[str, bool]:
    """Why these records are not the whole history, as fields of the answer."""
    marks = {"incomplete": found.incomplete, "partly_archived": found.partly}
    return {name: True for name, marked in marks.items() if marked}


def _headers(found: Archived) -> dict[str, str]:
    return {"Ebbtide-" + name.title().replace("_", "-"): "true" for name in _marks(found)}


async def _answer(archive: Archive, found: Archived) -> AsyncIterator[bytes]:
    manifest = found.manifest
    source = {
        "source": "archive",
        "records": manifest.record_count,
        "data_key": manifest.data_key,
        "archived_at": manifest.archived_at,
    }
    head = {"execution_id": manifest.execution_id, "source": source, **_marks(found)}
    yield msgspec.json.encode(head)[:-1] + b',"records":['
    for position, chunk in enumerate(archive.read(manifest)):
        yield (b"," if position else b"") + b",".join(await _lines(manifest, chunk))
    yield b"]}"


async def _answer_in_lines(archive: Archive, found: Archived) -> AsyncIterator[bytes]:
    for chunk in archive.read(found.manifest):
        yield b"\n".join(await _lines(found.manifest, chunk)) + b"\n"


async def _lines(manifest: Manifest, chunk: Chunk) -> list[bytes]:
    records = await chunk.load()
    return [_with_text_id(r) if manifest.schema_version == FOREIGN_SCHEMA else r.line for r in records]


def _with_text_id(record: Record) -> bytes:
    """NoETL's ids are integers above 2^53, which many clients would round."""
    fields = msgspec.json.decode(record.line, type=dict[str, msgspec.Raw])
    return msgspec.json.encode(fields | ({} if record.event_id is None else {"event_id": record.event_id}))


async def _chain(ready: list[bytes], rest: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    while ready:
        yield ready.pop(0)
    async for piece in rest:
        yield piece
