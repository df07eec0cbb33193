"""The routes that answer from the bucket alone, with no view and no stream."""

from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager
from typing import Annotated

import msgspec
from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import StreamingResponse
from prometheus_client import Counter

from ebbtide.archive.codec import FOREIGN_SCHEMA, ArchiveCorrupt, decode_manifest, decode_segment
from ebbtide.archive.keys import MANIFEST_NAME, date_prefix, execution_prefix, manifest_key
from ebbtide.archive.reading import list_date, read_segment
from ebbtide.domain.errors import UsageError
from ebbtide.domain.manifest import Manifest, Segment
from ebbtide.domain.records import Record
from ebbtide.domain.removals import Gone
from ebbtide.history.reader import ArchiveUnconfigured, ArchiveUnreachable, NotFound
from ebbtide.stores.base import Reader, StoreError
from ebbtide.web.app import json_response
from ebbtide_api import models
from ebbtide_api.executions import NDJSON
from ebbtide_api.params import check_date, decode_cursor, encode_cursor, execution_id_of
from ebbtide_api.room import room_of, weight_of

MAX_IDS = 5000
_BYTES = "application/octet-stream"
_WHOLE_BYTES = 16 * 1024 * 1024


class ArchiveRoutes:
    def __init__(self, archive: Reader | None, reads: Counter) -> None:
        self._archive = archive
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

    async def one(self, request: Request, execution_id: str) -> Response:
        """Every archived record of an execution; with `Accept: application/x-ndjson`, one a line."""
        as_lines = NDJSON in request.headers.get("accept", "")
        kind = NDJSON if as_lines else "application/json"
        execution_id = execution_id_of(execution_id)
        with self._reading() as archive:
            manifest, _ = await _live_manifest(archive, execution_id)
            await room_of(request).fit(*weight_of(manifest.segments))
            pieces = (_answer_in_lines if as_lines else _answer)(archive, manifest)
            # All but a huge history is verified before the status is sent.
            ready, size = [], 0
            while size < _WHOLE_BYTES and (piece := await anext(pieces, None)):
                ready.append(piece)
                size += len(piece)
                await room_of(request).fit(size)
        self._reads.labels("archive").inc()
        if size < _WHOLE_BYTES:
            return Response(b"".join(ready), media_type=kind)
        return StreamingResponse(_chain(ready, pieces), media_type=kind)

    async def raw_object(self, request: Request, execution_id: str, name: str = MANIFEST_NAME) -> Response:
        """An execution's manifest, or a segment that it lists, verified and byte for byte."""
        execution_id = execution_id_of(execution_id)
        with self._reading() as archive:
            manifest, data = await _live_manifest(archive, execution_id)
            if name != MANIFEST_NAME:
                await room_of(request).fit(*weight_of(manifest.segments))
                data = await _listed_segment(archive, manifest, name)
        return Response(data, media_type=_BYTES)

    async def by_date(
        self, date: str, limit: Annotated[int, Query(ge=1)] = 500, cursor: str | None = None
    ) -> Response:
        """The archived executions that started on a UTC date, at most 5,000 a page."""
        date, limit = check_date("date", date), min(limit, MAX_IDS)
        after = decode_cursor(cursor, str) if cursor else ""
        if after and not after.startswith(date_prefix(date)):
            raise UsageError("`cursor` belongs to another date")
        with self._reading() as archive:
            page = await list_date(archive, date, after, limit)
        return json_response(
            {
                "date": date,
                "execution_ids": page.execution_ids,
                "keys_seen": page.keys_seen,
                "unrecognised": page.unrecognised,
                "truncated": page.last_key is not None,
                "limit_applied": limit,
                "next": page.last_key and encode_cursor(page.last_key),
            }
        )

    @contextmanager
    def _reading(self) -> Iterator[Reader]:
        if self._archive is None:
            raise ArchiveUnconfigured("there is no archive: EBBTIDE_ARCHIVE_URL is not set")
        try:
            yield self._archive
        except StoreError as error:
            raise ArchiveUnreachable(f"the archive can't be read: {error}") from error


async def _live_manifest(archive: Reader, execution_id: str) -> tuple[Manifest, bytes]:
    key = manifest_key(execution_id)
    stored = await archive.get(key)
    if stored is None:
        raise NotFound(f"the archive has no execution {execution_id!r}")
    manifest = decode_manifest(stored.data, key)
    if manifest.tombstone and not manifest.segments:
        raise Gone(execution_id, manifest.tombstone)
    return manifest, stored.data


async def _listed_segment(archive: Reader, manifest: Manifest, name: str) -> bytes:
    key = execution_prefix(manifest.execution_id) + name
    segment = next((each for each in manifest.segments if each.data_key == key), None)
    if segment is None:
        raise NotFound(f"the manifest of {manifest.execution_id!r} lists no segment {name[:100]!r}")
    stored = await archive.get(key)
    if stored is None:
        raise ArchiveCorrupt(key, "is missing")
    decode_segment(stored.data, segment)
    return stored.data


async def _answer(archive: Reader, manifest: Manifest) -> AsyncIterator[bytes]:
    source = {
        "source": "archive",
        "records": manifest.record_count,
        "data_key": manifest.data_key,
        "archived_at": manifest.archived_at,
    }
    head = {"execution_id": manifest.execution_id, "source": source}
    yield (
        msgspec.json.encode(head | ({"incomplete": True} if manifest.incomplete else {}))[:-1]
        + b',"records":['
    )
    for position, segment in enumerate(manifest.segments):
        yield (b"," if position else b"") + b",".join(await _lines(archive, manifest, segment))
    yield b"]}"


async def _answer_in_lines(archive: Reader, manifest: Manifest) -> AsyncIterator[bytes]:
    for segment in manifest.segments:
        yield b"\n".join(await _lines(archive, manifest, segment)) + b"\n"


async def _lines(archive: Reader, manifest: Manifest, segment: Segment) -> list[bytes]:
    records = await read_segment(archive, segment)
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
