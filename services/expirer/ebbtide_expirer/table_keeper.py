"""Keeping the open tables in line with the packs. Nothing but the end of a removal ever waits for them."""

import logging
from collections.abc import Callable, Mapping, Set
from dataclasses import replace

from ebbtide.archive.interface import Archive
from ebbtide.archive.packs.catalogue import PackNote
from ebbtide.archive.tables import log as logs
from ebbtide.archive.tables.contents import Contents
from ebbtide.archive.tables.log import Log
from ebbtide.archive.tables.table import Table
from ebbtide.deletion.tables import TableDeletion
from ebbtide.domain.eligibility import is_time_to_retry
from ebbtide.domain.errors import EbbtideError, Halted
from ebbtide.domain.tables import EXTRACTS, LOG
from ebbtide.domain.times import SECOND
from ebbtide.history.agreement import Agreement
from ebbtide.runtime.context import Context
from ebbtide.stores.base import Entry, StoreError, Writer

log = logging.getLogger(__name__)

_GATHER_SECONDS = 30
_RETRY_SECONDS = 60
_CHECK_SECONDS = 300


class TableBlocked(EbbtideError):
    """Another program has written to a table, and an operator should look before that is undone."""

    code = "table_blocked"


class TableKeeper:
    """Each publication compares the logs with the packs, so a crash or a second expirer costs only time."""

    def __init__(
        self, context: Context, agreement: Agreement, store: Writer, grace_left: Callable[[Entry], float]
    ) -> None:
        self._context = context
        self._store = store
        self._grace_left = grace_left
        self._deletion = TableDeletion(agreement, store)
        self._contents = Contents(store)
        self._logs: dict[Table, Log] = {}
        self._published: Set[str] | None = None
        """The packs that the tables were last brought in line with; None after a failure."""
        self._published_at = self._checked_at = self._due_at = 0
        self.failure: str | None = None

    @property
    def left_out(self) -> Mapping[str, str]:
        return self._contents.left_out

    @property
    def is_due(self) -> bool:
        return is_time_to_retry(self._due_at, self._context.clock.now(), _CHECK_SECONDS)

    async def keep(self, archive: Archive, live: Mapping[str, PackNote]) -> float | None:
        """Publish if it is time, and return the seconds until there is more to do. It raises only a halt."""
        now, published = self._context.clock.now(), self._published
        gather = min(_GATHER_SECONDS, self._context.settings.archive_interval_secs) * SECOND
        if published is not None and published <= live.keys() and self._published_at <= now < self._due_at:
            # New packs wait for each other, to share a commit.
            due_at = self._due_at if published == live.keys() else self._published_at + gather
            if now < due_at:
                return self._wait(now, due_at)
        try:
            await self.publish(archive, live)
        except Halted:
            raise
        except logs.LogMoved as error:
            # The other process may know of newer packs, so they are listed again first.
            log.info("the tables are looked at again: %s", error)
            return 1
        except Exception as error:
            if not isinstance(error, EbbtideError):
                log.exception("the tables met an unforeseen error")
            elif str(error) != self.failure:
                log.warning("the tables are behind: %s", error)
            self.failure = str(error) or repr(error)
            return _RETRY_SECONDS
        return self._wait(now, self._due_at)

    async def publish(self, archive: Archive, live: Mapping[str, PackNote], *, anew: bool = False) -> None:
        now, self._published = self._context.clock.now(), None
        for table in Table:
            if anew:
                await self._clear(table)
            await self._prepare(table)
        if abs(now - self._checked_at) >= _CHECK_SECONDS * SECOND:
            self._contents.left_out.clear()
            self._checked_at = now
        await archive.trail.refresh()
        await self._contents.update(archive, live, self._logs[Table.EVENTS].listed.keys())
        waits: list[float] = []
        for table in Table:
            await self._commit(table, now)
        for table in Table:
            waits += await self._sweep(table)
        self._published, self._published_at, self.failure = set(live), now, None
        self._due_at = now + int(min([_CHECK_SECONDS, *waits]) * SECOND)

    async def traces(self, packs: Set[str]) -> set[str]:
        """Return the keys that may still tell of a pack other than these. Raises if there is no saying."""
        keys = set()
        for table in Table:
            now = await self._read(table)
            _refuse_foreign_commits(now)
            if now.foreign_files:
                raise TableBlocked(
                    f"{table}{now.foreign_files[0]} is another program's file, and may hold it; "
                    "once `ebbtide verify` finds every pack sound, delete that file"
                )
            in_line = self._published is not None and self._contents.packs <= packs and self._is_current(now)
            if not in_line:
                self._due_at = 0
                raise EbbtideError(self.failure or f"the table {table} is yet to be brought up to date")
            keys |= {table + path for path in now.needless}
        return keys

    def _is_current(self, now: Log) -> bool:
        sound = now.entries and not (now.damage or now.wants_checkpoint)
        return bool(sound) and now.listed.keys() == self._contents.files(now.table).keys()

    def _wait(self, now: int, due_at: float) -> float | None:
        """A mere check wakes nobody: it goes with the next look at the packs."""
        return (
            max(due_at - now, 0) / SECOND if due_at < self._published_at + _CHECK_SECONDS * SECOND else None
        )

    async def _read(self, table: Table) -> Log:
        self._logs[table] = await logs.read_log(self._store, table, self._logs.get(table))
        return self._logs[table]

    async def _prepare(self, table: Table) -> None:
        """Read the log, and give up whatever can't be built on."""
        now = await self._read(table)
        _refuse_foreign_commits(now)
        if now.damage:
            log.warning("the table %s is built again, since its log is damaged: %s", table, now.damage)
            await self._clear(table)
            now = await self._read(table)
        extracts = {path for path in self._contents.files(table) if path.startswith(EXTRACTS)}
        self._contents.forget(table, extracts - now.stored.keys())

    async def _clear(self, table: Table) -> None:
        self._logs.pop(table, None)
        self._contents = Contents(self._store)
        await self._deletion.clear(table)

    async def _commit(self, table: Table, now: int) -> None:
        before, wanted = self._logs[table], self._contents.files(table)
        # A file can't leave and enter in one commit. Its size changes only if it was made by another pyarrow.
        if any(before.listed.get(path, file.size) != file.size for path, file in wanted.items()):
            await self._clear(table)
            raise logs.LogMoved(f"{table}{LOG} had a file's size wrong, and is built again")
        added = [file for path, file in wanted.items() if path not in before.listed]
        removed = sorted(before.listed.keys() - wanted.keys())
        work = replace(before, entries=dict(before.entries))
        if added or removed or not work.entries:
            await logs.commit(self._store, work, added, removed, now)
        if work.wants_checkpoint:
            await self._deletion.point(table, await logs.checkpoint(self._store, work, now))
        if work.entries != before.entries and not self._is_current(await self._read(table)):
            raise StoreError(f"{table}{LOG} does not read back as it was written")

    async def _sweep(self, table: Table) -> list[float]:
        """A reader may be on what has just become needless. Return the seconds that each has left."""
        now = self._logs[table]
        since = now.stored[now.checkpoint].written_at if now.checkpoint else 0
        entries = {path: now.stored[path] for path in now.needless}
        waits = {
            path: self._grace_left(replace(entry, written_at=max(entry.written_at, since)))
            for path, entry in entries.items()
        }
        if due := {path for path, wait in waits.items() if not wait}:
            await self._deletion.delete_needless(table, due)
        return [wait for wait in waits.values() if wait]


def _refuse_foreign_commits(now: Log) -> None:
    for path, operation in now.foreign_commits.items():
        raise TableBlocked(
            f"another program has run {operation} on the table {now.table} ({path}); "
            "run `ebbtide verify`, and then `ebbtide rebuild-tables`"
        )
