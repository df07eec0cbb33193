"""Reading one execution, whole and in order, wherever its records lie and however they move meanwhile."""

import asyncio
from collections.abc import AsyncGenerator, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Self

from cachetools import LRUCache
from sqlalchemy import Connection

from ebbtide.archive.codec import ArchiveCorrupt
from ebbtide.archive.interface import Archive, is_as_announced, missing_history
from ebbtide.bus.bus import Bus
from ebbtide.bus.stream import BusError
from ebbtide.domain.backoff import backoff_seconds
from ebbtide.domain.chunks import Chunk, merged
from ebbtide.domain.errors import EbbtideError
from ebbtide.domain.events import shard_of
from ebbtide.domain.executions import ExecutionInfo
from ebbtide.domain.identity import Identity
from ebbtide.domain.manifest import Manifest, RemovalCause
from ebbtide.domain.merge import Merge, Repeats
from ebbtide.domain.records import Record, unpack
from ebbtide.domain.removals import Gone
from ebbtide.domain.summary import Summary, combine, observe
from ebbtide.history.rewinds import RewindCheck
from ebbtide.history.tail import Outdated, TailIndex
from ebbtide.markers.marker import check_store
from ebbtide.parts.shelf import PartUnavailable, Shelf
from ebbtide.stores.base import InColdStorage, Reader, StoreError
from ebbtide.views.database import Views, ViewsUnavailable
from ebbtide.views.executions import find_executions
from ebbtide.views.log import ShardInfo, read_progress, read_shard

_RECHECK_SECONDS = 0.01
_ATTEMPTS = 6
_REMEMBERED_EVENTS = 600_000
_WORTH_REMEMBERING = 2000


class NotFound(EbbtideError):
    """There is no such execution."""

    code = "not_found"


class ArchiveUnconfigured(EbbtideError):
    """The read needs the archive, and none is set."""

    code = "archive_unconfigured"


class ArchiveUnreachable(EbbtideError):
    """The read needs the archive, which gave no answer."""

    code = "archive_unreachable"


class Incomplete(EbbtideError):
    """Some records of the history can't be read."""

    code = "incomplete"

    @classmethod
    def of_history(cls) -> Self:
        return cls(
            "this history is incomplete: a part of it was set aside, or its manifest was lost. "
            "Add ?accept_incomplete=true for what is left."
        )


@dataclass(slots=True)
class Reading:
    """One read. `source` and `incomplete` are known once the first records have come."""

    execution_id: str
    after: int = 0
    accept_incomplete: bool = False
    source: str = "hot"
    incomplete: bool = False
    avoid_parts: bool = False


@dataclass(frozen=True, slots=True)
class Known:
    """An execution as of now: what the views say of it, and what the tail adds."""

    summary: Summary
    info: ExecutionInfo | None
    unsealed_records: int


@dataclass(frozen=True, slots=True)
class Archived:
    """What the archive holds of a history, and what that is known to lack."""

    manifest: Manifest
    incomplete: bool
    partly: bool
    """Later events were sealed, and are not archived yet."""


class HistoryReader:
    """Reads an execution out of the tail, the parts and the archive."""

    def __init__(self, bus: Bus, views: Views, shelf: Shelf, archive: Reader | None) -> None:
        self._identity = bus.identity
        self._views = views
        self._shelf = shelf
        self._archive = Archive(archive) if archive else None
        self._rewinds = RewindCheck(bus, views, shelf.hot)
        self._tails = [TailIndex(tail, shard, len(bus.tails)) for shard, tail in enumerate(bus.tails)]
        # Repeats can be told only from the start of a history; without this, paging would be quadratic.
        self._repeats: LRUCache[tuple[str, int], Repeats] = LRUCache(_REMEMBERED_EVENTS, len)

    async def read(self, reading: Reading) -> AsyncGenerator[list[Record], None]:
        """Yield the records above `reading.after`. When something has moved, plan again and go on."""
        attempt, loop = 0, asyncio.get_running_loop()
        checked_at, removed_through, begun = loop.time(), 0, False
        while True:
            info, shard = await self._snapshot(reading.execution_id)
            if begun:
                await self._check_not_removed(reading.execution_id, removed_through, begun)
            else:
                removed_through = info.removed_through if info else 0
            try:
                async for records in self._follow_plan(reading, info, shard, insist=attempt > 0):
                    if loop.time() - checked_at > _RECHECK_SECONDS:
                        await self._check_not_removed(reading.execution_id, removed_through, begun)
                        checked_at = loop.time()
                    reading.after, attempt, begun = records[-1].sequence, 0, True
                    yield records
                return
            except (Outdated, PartUnavailable, ArchiveCorrupt) as error:
                attempt += 1
                moved = isinstance(error, Outdated) or (await self._snapshot(reading.execution_id))[0] != info
                if not moved and isinstance(error, PartUnavailable) and not reading.avoid_parts:
                    reading.avoid_parts = moved = info is not None and info.archived_through > 0
                if not moved or attempt == _ATTEMPTS:
                    raise
                await asyncio.sleep(backoff_seconds(attempt - 1, first_seconds=0.02))

    async def describe(self, execution_id: str) -> Known:
        attempt = 0
        while True:
            info, shard = await self._snapshot(execution_id)
            try:
                return await self._describe(execution_id, info, shard, insist=attempt > 0)
            except Outdated:
                attempt += 1
                if attempt == _ATTEMPTS:
                    raise
                await asyncio.sleep(backoff_seconds(attempt - 1, first_seconds=0.02))

    async def archived(self, execution_id: str) -> Archived:
        """Needs only the archive. Where the views can be read, it is held to what they know."""
        info, without_views = None, True
        with suppress(ViewsUnavailable):
            info, without_views = (await self._snapshot(execution_id))[0], False
        # The tombstones of a request to erase many are written some time after its decision.
        if info and info.tombstone and info.tombstone.cause == RemovalCause.ERASED:
            raise Gone(execution_id, info.tombstone)
        if info and info.archived_through > info.removed_through:
            manifest: Manifest | None = await self._announced(info)
        else:
            with self.reading_archive() as archive:
                manifest = await archive.manifest_alone(execution_id, without_views=without_views)
        if manifest is None:
            raise NotFound(f"the archive has no execution {execution_id!r}")
        if manifest.tombstone and not manifest.segments:
            raise Gone(execution_id, manifest.tombstone)
        if info is None:
            return Archived(manifest, manifest.incomplete, partly=False)
        partly = info.last_sequence > manifest.covered_through
        return Archived(manifest, manifest.incomplete or info.incomplete, partly)

    @contextmanager
    def reading_archive(self) -> Iterator[Archive]:
        if self._archive is None:
            raise ArchiveUnconfigured("this read needs the archive, but EBBTIDE_ARCHIVE_URL is not set")
        try:
            yield self._archive
        except StoreError as error:
            raise _unread(error) from error

    async def refuse_known_rewind(self) -> None:
        """For an answer from the views alone, which an outage of NATS must not stop."""
        with suppress(BusError):
            await self._rewinds.check()

    async def _check_not_removed(self, execution_id: str, removed_through: int, begun: bool) -> None:
        """A slow read must neither outlast a removal, nor go on into the history after one."""
        info = (await self._snapshot(execution_id))[0]
        if info and info.tombstone and info.removed_through > removed_through:
            # One that has given nothing yet starts again, since a later history may have begun.
            raise Gone(execution_id, info.tombstone) if begun else Outdated("it was removed meanwhile")

    async def _snapshot(self, execution_id: str) -> tuple[ExecutionInfo | None, ShardInfo]:
        return await self._views.look_up(_snapshot, self._identity, execution_id)

    async def _unsealed(self, execution_id: str, shard: ShardInfo, insist: bool) -> list[Chunk]:
        chunks = await self._tails[shard.shard].chunks(execution_id, shard, insist=insist)
        # Afterwards, since NATS may have been replaced while the tail was being read.
        await self._rewinds.check()
        return chunks

    async def _describe(
        self, execution_id: str, info: ExecutionInfo | None, shard: ShardInfo, insist: bool
    ) -> Known:
        tail = await self._unsealed(execution_id, shard, insist)
        news, count = None, 0
        async for records in merged(tail, Merge(info.removed_through if info else 0, None)):
            count += len(records)
            for record in records:
                news = observe(news, *unpack(record))
        summary = info.summary if info else None
        summary = summary if news is None else combine(summary, news)
        if summary is None and info and info.tombstone:
            raise Gone(execution_id, info.tombstone)
        if summary is None:
            raise NotFound(f"there is no execution {execution_id!r}")
        return Known(summary, info, count)

    async def _follow_plan(
        self, reading: Reading, info: ExecutionInfo | None, shard: ShardInfo, insist: bool
    ) -> AsyncGenerator[list[Record], None]:
        hot = await self._unsealed(reading.execution_id, shard, insist)
        if info is None and not hot:
            raise NotFound(f"there is no execution {reading.execution_id!r}")
        if (
            info
            and info.tombstone
            and (info.tombstone.cause == RemovalCause.ERASED or not (info.summary or hot))
        ):
            raise Gone(reading.execution_id, info.tombstone)
        archived: list[Chunk] = []
        removed_through = info.removed_through if info else 0
        if info is not None:
            covered = 0
            reading.incomplete = info.incomplete
            if info.incomplete and not reading.accept_incomplete:
                raise Incomplete.of_history()
            if info.source == "archive" or reading.avoid_parts:
                newest = max([info.last_sequence, *(chunk.max_sequence for chunk in hot)])
                manifest = await self._announced(info, newest)
                with self.reading_archive() as archive:
                    archived = archive.read(manifest)
                covered, removed_through = (
                    manifest.covered_through,
                    max(removed_through, manifest.removed_through),
                )
                reading.source = "archive"
            # A part is read even where the archive covers it: until the gate has compared the two, the
            # archive may lack records that were unknown to the installation that wrote it.
            skipped = max(removed_through, covered if reading.avoid_parts else 0)
            for extent in info.extents:
                if extent.max_sequence > skipped and not extent.set_aside:
                    hot += await self._shelf.chunks(extent.part, reading.execution_id)
        # The archive holds no repeats, so by itself it needs no memory of what came before the page.
        key = (reading.execution_id, removed_through)
        repeats = self._repeats.pop(key, Repeats()) if hot else None
        skip = reading.after if repeats is None else min(reading.after, repeats.through)
        chunks = [chunk for chunk in archived + hot if chunk.max_sequence > skip]
        after = reading.after
        try:
            async for records in merged(chunks, Merge(max(removed_through, skip), repeats)):
                if fresh := [record for record in records if record.sequence > after]:
                    yield fresh
        except StoreError as error:
            raise _unread(error) from error
        finally:
            if repeats is not None and _WORTH_REMEMBERING <= len(repeats) <= _REMEMBERED_EVENTS:
                self._repeats[key] = repeats

    async def _announced(self, info: ExecutionInfo, newest: int = 0) -> Manifest:
        """Return what the archive holds of an execution, unless that is less than the views were told."""
        with self.reading_archive() as archive:
            manifest = await archive.announced(info)
        if manifest is None:
            try:
                await check_store(archive.store, "archive", self._identity)
            except EbbtideError as error:
                raise ArchiveUnreachable(str(error)) from error
            raise missing_history(info, "is missing")
        whole = is_as_announced(manifest, info)
        # An expirer that slept may write a tombstone again which the views have dropped since.
        earlier = whole and manifest.removed_through < info.archived_through
        if manifest.tombstone and manifest.removed_through > info.removed_through and not earlier:
            if newest > manifest.removed_through:  # A later history has begun, so it is not gone.
                raise Outdated("the archive holds an expiry that the views lack")
            raise Gone(info.execution_id, manifest.tombstone)
        if not whole:
            raise missing_history(info, "covers less than was archived")
        return manifest


def _unread(error: StoreError) -> EbbtideError:
    if isinstance(error, InColdStorage):
        return InColdStorage(f"this history is in cold storage; restore it in the bucket first: {error}")
    return ArchiveUnreachable(f"the archive can't be read: {error}")


def _snapshot(
    connection: Connection, identity: Identity, execution_id: str
) -> tuple[ExecutionInfo | None, ShardInfo]:
    read_progress(connection, identity)
    shard = read_shard(connection, shard_of(execution_id, identity.shard_count))
    return find_executions(connection, [execution_id]).get(execution_id), shard
