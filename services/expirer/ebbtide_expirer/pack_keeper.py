"""Keeping the packs: publishing, rewriting without removed executions, merging, deleting the replaced."""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Coroutine, Mapping
from contextlib import closing
from functools import cached_property
from itertools import islice
from typing import TYPE_CHECKING, Any

from cachetools import LRUCache

from ebbtide.archive.codec import ArchiveCorrupt
from ebbtide.archive.interface import Archive
from ebbtide.archive.packs.catalogue import UNREAD, PackNote, Unread
from ebbtide.archive.packs.names import bounds_of, events_key
from ebbtide.domain.eligibility import is_time_to_retry
from ebbtide.domain.errors import EbbtideError, Halted, UsageError
from ebbtide.domain.manifest import RemovalCause
from ebbtide.domain.packs import plan_merge
from ebbtide.domain.removals import Removal
from ebbtide.domain.times import SECOND
from ebbtide.history.agreement import Agreement, check_writable
from ebbtide.runtime.context import Context
from ebbtide.runtime.service import Pass
from ebbtide.stores.base import Entry, InColdStorage, Writer
from ebbtide.views.database import Views
from ebbtide.views.erasures import is_gathering
from ebbtide.views.log import read_progress
from ebbtide_expirer.decisions import Decisions

if TYPE_CHECKING:
    from ebbtide.deletion.packs import PackDeletion
    from ebbtide_expirer.table_keeper import TableKeeper

log = logging.getLogger(__name__)

_REWRITES_PER_PASS = 8
_RETRY_SECONDS = 60


class PackKeeper:
    """It only nominates what is to go: `PackDeletion` reads the proof."""

    def __init__(
        self, context: Context, views: Views, decisions: Decisions, agreement: Agreement, store: Writer
    ) -> None:
        self._context = context
        self._views = views
        self._decisions = decisions
        self._agreement = agreement
        self._store = store
        self.archive = Archive(store)
        self._lock = asyncio.Lock()
        self._clean: dict[str, int] = {}
        """For each pack, how many of the trail's entries it was found to be free of."""
        self._unsound: set[str] = set()
        """Successors that did not read back, and so replace nothing."""
        self._unmergeable: set[str] = set()
        """Packs that are damaged or in cold storage, and would fail each merge of their neighbours."""
        self._problems: dict[str, tuple[str, int]] = {}
        """For each pack on which work failed: why, and when to try again."""
        self._live: Mapping[str, PackNote] = {}
        """The packs that the tables were last told of."""
        self._first_seen: LRUCache[str, int] = LRUCache(10_000)
        self._looked = (-1, 0)
        """The last fact about packs or removals that was seen, and when to look again anyway."""
        self.totals: dict[str, int] | None = None
        self.expiring = False
        """A policy pass is under way. Its expiries wait for its end, to share one rewrite."""
        self._rewrites = context.metrics.counter(
            "packs_rewritten_total", "Packs that were given a successor.", cause=("removal", "merge")
        )
        self.table_report: dict[str, Any] | None = None
        self._tables_behind = context.metrics.gauge(
            "tables_behind", "1 while the open tables can't be brought up to date, or lack a pack."
        )

    @cached_property
    def _tables(self) -> "TableKeeper":
        from ebbtide_expirer.table_keeper import TableKeeper  # It loads pyarrow and deltalake.

        return TableKeeper(self._context, self._agreement, self._store, self.grace_left)

    async def run_pass(self) -> Pass:
        async with self._lock:
            bus, now = self._context.bus, self._context.clock.now()
            last = [await bus.lifecycle.last(name, "*") for name in ("ExecutionArchived", "DecisionStored")]
            news = max((each.sequence for each in last if each), default=0)
            wait = self._context.settings.archive_interval_secs
            is_due = is_time_to_retry(self._looked[1], now, max(wait, _RETRY_SECONDS))
            if news and (news != self._looked[0] or is_due):
                self._looked = (news, now + _RETRY_SECONDS * SECOND)
                if await self.archive.has_packs():
                    wait = min([wait, *await self._keep()])
                self._looked = (news, now + int(wait * SECOND))
            return Pass(
                len(self._problems) + bool(self.table_report and self._tables.failure),
                wake_in_seconds=max(self._looked[1] - now, 0) / SECOND if self.totals else None,
            )

    async def holding(self, batch: list[Removal]) -> dict[str, str]:
        """Return, from a new listing, why each execution that some pack still holds is yet to leave it."""
        archive, through = self.archive, {removal.execution_id: removal.through for removal in batch}
        if not await archive.has_packs():
            return {}
        # The events first: they are written before their index, and deleted before it.
        events = await archive.catalogue.events_files()
        await archive.catalogue.refresh()
        found = await archive.catalogue.find(through.keys())
        why = {
            key: self._why_kept(row.pack)
            for key, rows in found.rows.items()
            for row in rows
            if row.has_removed(through[key])
        }
        for name in sorted(self._without_index(archive, events, found.damaged)):
            try:
                spans = await archive.catalogue.spans_alone(name)
                held = [key for key in through if key in spans and spans[key][0] <= through[key]]
            except UNREAD:
                held = [
                    removal.execution_id
                    for removal in batch
                    if removal.first_sequence <= bounds_of(name).high
                ]
            cold = isinstance(found.damaged.get(name), InColdStorage)
            reason = (
                f"{events_key(name)} may hold it, and is in cold storage" if cold else self._why_kept(name)
            )
            why |= dict.fromkeys(held, reason)
        if why and not self._problems:
            self._look_soon()
        return why

    async def table_traces(self) -> set[str]:
        """Return the keys in the tables that may tell of a pack which `holding` no longer found."""
        if not await self.archive.has_packs():
            return set()
        async with self._lock:
            try:
                return await self._tables.traces(self.archive.catalogue.listed.keys())
            finally:
                if not self._tables.failure and self._tables.is_due:
                    self._look_soon()

    async def rebuild_tables(self) -> dict[str, Any]:
        check_writable(self._context.bus)
        async with self._lock:
            await self._agreement.check_archive()
            if not await self.archive.has_packs():
                raise UsageError(
                    f"{self._store.name} has no packs to make tables of: "
                    "set EBBTIDE_ARCHIVE_LAYOUT=packed, and run `ebbtide repack`"
                )
            archive = self.archive.afresh()
            await archive.catalogue.refresh()
            damaged = await archive.catalogue.note_all()
            notes, successors = self._sound(archive, damaged)
            live = {name: note for name, note in notes.items() if name not in successors}
            await self._tables.publish(archive, live, anew=True)
            self._look_soon()
            left_out = self._show_tables(damaged, successors)
            packs = len(live) - len(self._tables.left_out)
            return {"store": self._store.name, "packs": packs, "left_out": left_out}

    def _look_soon(self) -> None:
        self._looked = (self._looked[0], min(self._looked[1], self._context.clock.now() + SECOND))

    async def _keep(self) -> list[float]:
        """Return the seconds until there is more to do."""
        await self._agreement.check_archive()
        archive = self.archive.afresh()
        catalogue = archive.catalogue
        events = await catalogue.events_files()
        await catalogue.refresh()
        damaged = await catalogue.note_all() | await self._read_again(archive)
        files = [*events.values(), *catalogue.listed.values()]
        self.totals = {"objects": len(files), "bytes": sum(entry.size for entry in files)}
        self._problems = {
            name: each for name, each in self._problems.items() if name in events or name in catalogue.listed
        }
        notes, successors = self._sound(archive, damaged)
        live = {name: note for name, note in notes.items() if name not in successors}
        # The tables first, so that they list no pack that is about to go.
        waits = await self._publish(archive, live)
        self._show_tables(damaged, successors)
        # Without the right to delete, a successor would only double the bytes.
        if not self._context.settings.prune_enabled:
            return waits
        replaced: defaultdict[str, list[str]] = defaultdict(list)
        for name in (name for name in notes if name in successors):
            replaced[successors[name]].append(name)
        # A successor that is replaced itself waits, or what it replaces would be left with none.
        for successor, names in sorted(replaced.items()):
            names = [name for name in names if name not in replaced]
            if wait := self.grace_left(catalogue.listed[successor]):
                waits.append(wait)
            elif names and await self._tried(names, self._delete_replaced(names, successor)):
                waits.append(0)
        corrupt = {name: error for name, error in damaged.items() if isinstance(error, ArchiveCorrupt)}
        for name in sorted(self._without_index(archive, events, corrupt)):
            if wait := self.grace_left(events.get(name) or catalogue.listed[name]):
                waits.append(wait)
            else:
                waits += [0] if await self._tried([name], self._delete_unindexed(name)) else []
        stale = await self._with_removed(archive, live)
        # Each pass looks at every pack that is left, so their number must fall by a share, not by a few.
        for name in stale[: max(_REWRITES_PER_PASS, len(stale) // 4)]:
            waits += [0] if await self._tried([name], self._rewrite([name], "removal")) else []
        barred = self._unmergeable | self._problems.keys()
        if not stale and (
            names := plan_merge([note.size for name, note in live.items() if name not in barred])
        ):
            waits += [0] if await self._merge(archive, names) else [_RETRY_SECONDS]
        return waits + ([_RETRY_SECONDS] if self._problems or self.expiring else [])

    def _sound(
        self, archive: Archive, damaged: Mapping[str, Unread]
    ) -> tuple[dict[str, PackNote], dict[str, str]]:
        """Return the packs whose index can be read, and the successor of each pack that has one."""
        notes = {
            name: note
            for name, note in archive.catalogue.notes.items()
            if name in archive.catalogue.listed and name not in damaged and not note.is_fence
        }
        return notes, {
            old: name for name, note in notes.items() for old in note.replaces if name not in self._unsound
        }

    async def _publish(self, archive: Archive, live: Mapping[str, PackNote]) -> list[float]:
        self._live = {name: note for name, note in live.items() if name not in self._unsound}
        wait = await self._tables.keep(archive, self._live)
        return [] if wait is None else [wait]

    def _show_tables(self, damaged: Mapping[str, Unread], successors: Mapping[str, str]) -> list[str]:
        """Return why each pack that the tables lack is left out."""
        left_out = [str(error) for name, error in sorted(damaged.items()) if name not in successors]
        left_out += self._tables.left_out.values()
        lacking = f"they lack {len(left_out):,} of the packs: {left_out[0]}" if left_out else None
        self.table_report = {"problem": self._tables.failure or lacking}
        self._tables_behind.set(bool(self._tables.failure or lacking))
        return left_out

    async def _read_again(self, archive: Archive) -> dict[str, Unread]:
        """An index is read once and remembered, so one that has gone bad since shows only as a failure."""
        unread: dict[str, Unread] = {}
        for name in sorted({*self._problems, *self._tables.left_out} & archive.catalogue.listed.keys()):
            try:
                await archive.catalogue.index(name)
            except UNREAD as error:
                unread[name] = error
        return unread

    async def _merge(self, archive: Archive, names: list[str]) -> bool:
        """Return whether to go on at once. No removal waits for a merge, so its failure is no problem."""
        try:
            await self._rewrite(names, "merge")
            return True
        except Halted:
            raise
        except EbbtideError as error:
            log.warning("%d packs were not merged: %s", len(names), error)
        for name in names:
            try:
                await archive.packs.check_whole(name)
            except UNREAD:
                self._unmergeable.add(name)
        return not self._unmergeable.isdisjoint(names)

    async def _with_removed(self, archive: Archive, live: Mapping[str, PackNote]) -> list[str]:
        """Return the packs that hold removed records: first those with an erasure's."""
        if await self._views.run(is_gathering, self._context.clock.now()):
            return []
        await archive.trail.refresh()
        filters, erased, expired = archive.trail.filters, [], []
        self._clean = {name: self._clean.get(name, 0) for name in live}
        for name in (name for name in live if self._clean[name] < len(filters) and self._may_try(name)):
            seen, own = len(filters), set(live[name].ids)
            causes = set()
            if any(each.has_any(own) for each in islice(filters.values(), self._clean[name], seen)):
                try:
                    index = await archive.catalogue.index(name)
                except UNREAD as error:
                    self._failed([name], error)
                    continue
                removed = await archive.trail.of(set(index.ids))
                rows = ((row, removed[row.execution_id].tombstone) for row in index.rows_of(removed))
                causes = {tombstone.cause for row, tombstone in rows if row.has_removed(tombstone.through)}
            if RemovalCause.ERASED in causes:
                erased.append(name)
            elif causes:
                expired.append(name)
            elif not archive.trail.damaged:
                self._clean[name] = seen
        return erased + ([] if self.expiring else expired)

    async def _rewrite(self, names: list[str], cause: str) -> None:
        from ebbtide.archive.pack_rewrite import write_successor  # It loads pyarrow.

        await self._agreement.note_archive(self._store)
        successor = await write_successor(self.archive.afresh(), self._store, names, self._context.random)
        self._rewrites.labels(cause).inc(len(names))
        log.info("replaced %d packs by %s, for a %s", len(names), successor or "nothing", cause)
        if successor is None:
            rest = {name: note for name, note in self._live.items() if name not in names}
            await self._publish(self.archive.afresh(), rest)
            await self._delete_replaced(names, None)

    async def _delete_replaced(self, names: list[str], successor: str | None) -> None:
        try:
            await (await self.deletion()).delete_replaced(names, successor)
        except ArchiveCorrupt as error:
            self._unsound.update([successor] if successor and successor in error.key else [])
            raise

    async def _delete_unindexed(self, name: str) -> None:
        await (await self.deletion()).delete_unindexed(name)

    async def deletion(self) -> "PackDeletion":
        from ebbtide.deletion.packs import PackDeletion

        progress = await self._views.run(read_progress, self._context.bus.identity)
        return PackDeletion(
            self._agreement, self.archive, self._store, self._decisions.archived_holds, progress
        )

    async def _tried(self, names: list[str], work: Coroutine[None, None, None]) -> bool:
        """One pack that fails holds up no other."""
        with closing(work):
            if self._context.stopping.is_set() or not all(map(self._may_try, names)):
                return False
            try:
                await work
            except Halted:
                raise
            except EbbtideError as error:
                self._failed(names, error)
                return False
        for name in names:
            self._problems.pop(name, None)
        return True

    def _failed(self, names: list[str], error: EbbtideError) -> None:
        log.warning("pack %s stays: %s", names[0], error)
        retry_at = self._context.clock.now() + _RETRY_SECONDS * SECOND
        self._problems |= dict.fromkeys(names, (str(error), retry_at))

    def _may_try(self, name: str) -> bool:
        now = self._context.clock.now()
        return name not in self._problems or is_time_to_retry(self._problems[name][1], now, _RETRY_SECONDS)

    def _why_kept(self, name: str) -> str:
        if name in self._problems:
            return f"{events_key(name)} holds it, and can't go: {self._problems[name][0]}"
        return f"{events_key(name)} is yet to be replaced and deleted"

    def grace_left(self, entry: Entry) -> float:
        """A reader may be on what is to go. A store's clock that is ahead adds nothing to the wait."""
        grace, now = self._context.settings.prune_grace_secs, self._context.clock.now()
        since = self._first_seen[entry.key] = min(self._first_seen.get(entry.key, now), entry.written_at)
        return max(min(since - now, 0) / SECOND + grace, 0)

    def _without_index(
        self, archive: Archive, events: Mapping[str, Entry], damaged: Mapping[str, object]
    ) -> set[str]:
        notes, listed = archive.catalogue.notes, archive.catalogue.listed
        return {
            name for name in events if name not in listed or (name in notes and notes[name].is_fence)
        } | set(damaged)
