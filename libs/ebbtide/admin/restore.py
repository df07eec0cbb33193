"""Rebuilding a log from its replicas and archive, or mending one whose NATS came back empty or older.

It removes only what it has read out first: the old streams, and parts whose events it has renumbered.
"""

import logging
import tempfile
from contextlib import AsyncExitStack, closing, suppress
from dataclasses import dataclass, field
from pathlib import Path
from random import SystemRandom
from typing import IO

from msgspec.structs import replace
from prometheus_client import CollectorRegistry

from ebbtide.admin.initialise import new_token, prepare_views
from ebbtide.admin.rescue import Rescue
from ebbtide.admin.restored_facts import announce_archive, announce_decisions, announce_parts, filler_name
from ebbtide.admin.salvage import (
    Progress,
    Salvage,
    find_decisions,
    find_manifests,
    find_parts,
    read_spooled,
    rebuild_lost_manifests,
)
from ebbtide.admin.succession import next_generation, stores_ahead, take_over_all
from ebbtide.archive.interface import Archive
from ebbtide.bus.bus import Bus, Limits, bus_of, connected, open_bus, read_identity
from ebbtide.bus.connection import Connection
from ebbtide.bus.jetstream import JetStream
from ebbtide.bus.names import Names
from ebbtide.bus.provision import hold_producers, provision
from ebbtide.bus.stream import Gap, NoStream, read_all
from ebbtide.config.settings import Settings, variable
from ebbtide.config.urls import StoreUrl
from ebbtide.deletion.renumbered import delete_renumbered
from ebbtide.deletion.streams import start_afresh
from ebbtide.domain.errors import EbbtideError, Halted, HaltReason, UsageError
from ebbtide.domain.identity import Identity
from ebbtide.domain.ranges import gaps
from ebbtide.domain.records import first_sequence
from ebbtide.domain.times import format_time
from ebbtide.lifecycle.convert import instant
from ebbtide.lifecycle.v1 import facts_pb2 as pb
from ebbtide.markers.marker import Role, Unmarked, WrongStore, check_store, claim_store, read_marker
from ebbtide.markers.restore_note import (
    RestoreNote,
    RestoreStage,
    note_begun,
    note_restore,
    read_begun,
    read_restore,
)
from ebbtide.markers.rewind import check_message, check_not_rewound, read_sealed_note
from ebbtide.runtime.clock import SystemClock
from ebbtide.stores.base import Reader, StoreError, Writer
from ebbtide.stores.domains import is_off_node
from ebbtide.stores.factory import open_writer
from ebbtide.telemetry.store_metrics import StoreMetrics
from ebbtide.views.database import Views, ViewsUnavailable
from ebbtide.views.log import stored_progress

logger = logging.getLogger(__name__)

JUMP_MESSAGES = 2**32
"""Far above whatever the lost tail can have acknowledged, so that no sequence is ever used twice."""
_SHOWN = 5


class Refused(EbbtideError):
    """The restore may not go ahead."""

    code = "restore_refused"


@dataclass(slots=True)
class Report:
    """What a restore found and rebuilt."""

    parts: int = 0
    part_records: int = 0
    parts_left_on_replicas: int = 0
    archived_executions: int = 0
    archived_records: int = 0
    rescued_records: int = 0
    recovered_through: str | None = None
    """When the newest event in the parts that were found was received, on the shard furthest behind."""
    losses: list[str] = field(default_factory=list)


async def restore(
    settings: Settings, *, accept_partial: bool, read_only: bool = False, progress: Progress = lambda *_: None
) -> Report:
    if settings.hot_url is None:
        raise UsageError(f"`ebbtide restore` needs --data-dir, or {variable('hot_url')}")
    metrics = StoreMetrics(CollectorRegistry())
    async with connected(settings, "restore", timeout_seconds=10) as connection, AsyncExitStack() as opened:
        hot = await opened.enter_async_context(open_writer(settings.hot_url, metrics, create=True))
        job = _Restore(settings, connection, hot, read_only, progress)
        if settings.archive_url:
            job.archive = await opened.enter_async_context(open_writer(settings.archive_url, metrics))
        if settings.snapshot_url:
            job.snapshots = await opened.enter_async_context(open_writer(settings.snapshot_url, metrics))
        job.replicas = {
            url: await opened.enter_async_context(open_writer(url, metrics)) for url in settings.replica_urls
        }
        return await job.run(
            opened.enter_context(tempfile.TemporaryFile(dir=settings.scratch_dir)), accept_partial
        )


class _Restore:
    """One run of a restore."""

    def __init__(
        self, settings: Settings, connection: Connection, hot: Writer, read_only: bool, progress: Progress
    ) -> None:
        self._read_only = read_only
        self._settings = settings
        self._connection = connection
        self._names = Names(settings.log)
        self._hot = hot
        self._progress = progress
        self._report = Report()
        self._shards = range(settings.shard_count)
        self.archive: Writer | None = None
        self.snapshots: Writer | None = None
        self.replicas: dict[StoreUrl, Writer] = {}

    async def run(self, spool: IO[bytes], accept_partial: bool) -> Report:
        log = await self._open_sources()
        held, ahead = await self._held_by_nats(log), dict[str, int]()
        note = await read_restore(self._hot)
        if note is None or note.stage == RestoreStage.DONE:
            note = None
            ahead = await self._refuse_working_log()
        elif held.incarnation not in ("", note.incarnation, note.replaces):
            raise Refused(
                f"the restore into {self._hot.name} was cut short, and another has filled NATS since"
            )
        salvage = Salvage(log.shard_count)
        await find_parts(salvage, [self._hot, *self.replicas.values()], self._progress)
        if self.archive:
            await find_manifests(salvage, self.archive, spool, self._progress)
        if note and note.forked_at is not None:
            salvage.set_forked_apart(note.replaces, note.forked_at, note.ahead)
        elif ahead:
            salvage.set_forked_apart(held.incarnation, max(ahead.values()), list(ahead))
        await find_decisions(salvage, self._trails())
        await rebuild_lost_manifests(salvage, self._trails(), spool)
        note = note or await self._first_note(salvage, held, ahead)
        # Those of an attempt that was cut short would hide whatever has gone missing since.
        fillers = {filler_name(shard, note.incarnation) for shard in self._shards}
        salvage.parts = [part for part in salvage.parts if part.ref.name not in fillers]
        limits = Limits(self._connection.client.max_payload)
        rescues = [Rescue(self._hot, salvage, note, shard, limits) for shard in self._shards]
        self._report.losses += await self._losses(salvage, note, rescues)
        if self._report.losses and not accept_partial:
            listed = "".join(f"\n- {loss}" for loss in self._report.losses)
            raise Refused(
                f"the log can't be restored whole:{listed}\n--accept-partial restores what is left."
            )
        identity = Identity(log.log_id, log.shard_count, note.incarnation, note.generation, self._read_only)
        await prepare_views(self._settings, identity, fresh=False)
        # With a marker and no note, `init` would begin this log again at sequence 1.
        await note_restore(self._hot, note)
        await claim_store(self._hot, "hot", identity, SystemRandom())
        await take_over_all(self._changeable(), identity, SystemClock().now())
        if note.stage == RestoreStage.RESCUING:
            await self._rescue(rescues)
        note = await note_restore(self._hot, replace(note, stage=RestoreStage.ANNOUNCING))
        if salvage.forked:
            files, stand_ins = (
                [(part.store, part.ref) for part in each] for each in (salvage.forked, salvage.parts)
            )
            holders = [self._hot, *([] if self._read_only else self.replicas.values())]
            await delete_renumbered(files, stand_ins, self.archive, holders)
        await self._announce(identity, salvage, note, rescues, spool)
        # The note goes first: once the streams open, they take events that a second run would wipe.
        await note_restore(self._hot, replace(note, stage=RestoreStage.DONE))
        await provision(self._connection, self._settings, identity)
        return self._summarise(salvage, note)

    async def _open_sources(self) -> Identity:
        """Learn whose stores these are, and leave out those that hold nothing."""
        markers = [await read_marker(self._hot)]
        for url, store in list(self.replicas.items()):
            try:
                marker = await read_marker(store)
            except StoreError as error:
                marker = None
                self._report.losses.append(f"a replica can't be read, and may hold more: {error}")
            markers.append(marker)
            if marker is None:
                del self.replicas[url]
        has_parts = any(markers)
        if self.archive and (place := self._settings.archive_url):
            lost_with_the_node = place.scheme == "file" and not Path(place.path).exists()
            markers.append(None if lost_with_the_node else await read_marker(self.archive))
            self.archive = self.archive if markers[-1] else None
        marker = next(filter(None, markers), None)
        if marker is None:
            unread = "".join(f" ({loss})" for loss in self._report.losses)
            raise Refused(
                f"no log was found in {variable('replica_urls')} or {variable('archive_url')}{unread}"
            )
        if not has_parts:
            self._report.losses.append("there is no replica, so only what was archived can come back")
        log = Identity(marker.log_id, self._settings.shard_count)
        stores: list[tuple[Role, Reader | None]] = [("hot", self._hot), ("archive", self.archive)]
        for role, each in stores + [("replica", replica) for replica in self.replicas.values()]:
            with suppress(Unmarked):
                if each is not None:
                    await check_store(each, role, log)
        try:
            if self.snapshots:
                await check_store(self.snapshots, "snapshots", log)
        except (Unmarked, StoreError):
            self.snapshots = None  # A restore needs no snapshot.
        return log

    async def _held_by_nats(self, log: Identity) -> Identity:
        """Return the log as NATS holds it; without an incarnation if it does not."""
        try:
            identity = await read_identity(
                JetStream(self._connection, self._names.lifecycle_stream), self._settings
            )
        except NoStream:
            return log
        if identity.log_id != log.log_id:
            raise WrongStore(f"NATS holds another log named {self._settings.log}; restore onto an empty one")
        return identity

    async def _refuse_working_log(self) -> dict[str, int]:
        """Whatever makes a service halt and ask for a restore must get past this. Return `stores_ahead`."""
        try:
            bus = await open_bus(self._connection, self._settings, SystemClock())
            for shard in self._shards:
                await check_not_rewound(bus, self._hot, shard)
                await self._check_unsealed(bus, shard)
            await self._check_views(bus)
        except (Halted, NoStream):
            return {}
        ahead = await stores_ahead(bus, self._shared())
        if bus.identity.read_only:
            return {}  # A drill that took events of its own has numbered them far above all others.
        if ahead:
            return ahead
        raise Refused(
            "the target already holds this log, and its streams are in order. If only the hot store was "
            "lost, run `ebbtide init --new-hot` and then `ebbtide verify --repair`."
        )

    async def _check_unsealed(self, bus: Bus, shard: int) -> None:
        last, tail = await bus.lifecycle.last("PartSealed", shard), bus.tails[shard]
        seal = last.fact if last and isinstance(last.fact, pb.PartSealed) else pb.PartSealed()
        await check_message(tail, seal.sealed_through, instant(seal.sealed_through_time))
        try:
            async for _ in read_all(tail, seal.sealed_through + 1, (await tail.state()).last):
                pass
        except Gap as gap:
            # If there was a seal meanwhile, the services are at work, and this was only a trim.
            if await bus.lifecycle.last("PartSealed", shard) == last:
                self._report.losses.append(f"{gap}, which was never sealed")
                raise Halted(HaltReason.STREAM_GAP, str(gap)) from None

    async def _check_views(self, bus: Bus) -> None:
        if self._settings.database_url is None:
            return
        with closing(Views(self._settings.database_url)) as views, suppress(ViewsUnavailable):
            progress = await views.run(stored_progress)
            if progress.incarnation == bus.identity.incarnation:
                await check_message(bus.lifecycle.stream, progress.position, progress.position_time)

    async def _first_note(self, salvage: Salvage, held: Identity, ahead: dict[str, int]) -> RestoreNote:
        forked_at = max(ahead.values(), default=None)
        sealed, expected = [await read_sealed_note(self._hot, shard) for shard in self._shards], []
        if forked_at is not None:
            sealed = [note if note and note.message_time <= forked_at else None for note in sealed]
        for shard, note in enumerate(sealed):
            expected.append(max([note.message if note else 0, *(last for _, last in salvage.known(shard))]))
            salvage.saw(shard, expected[shard])
            for replica in self.replicas.values():
                salvage.saw(shard, await read_begun(replica, shard))
            with suppress(NoStream):
                salvage.saw(shard, (await self._tail(shard).state()).last)
        bases = [salvage.highest[shard] + JUMP_MESSAGES for shard in self._shards]
        generation = await next_generation(self._shared(), held.generation)
        return RestoreNote(
            new_token(),
            bases,
            sealed,
            expected,
            held.incarnation,
            generation=generation,
            forked_at=forked_at,
            ahead=list(ahead),
        )

    async def _losses(self, salvage: Salvage, note: RestoreNote, rescues: list[Rescue]) -> list[str]:
        losses = []
        for shard, rescue in enumerate(rescues):
            known = salvage.known(shard)
            with suppress(NoStream):
                known += await rescue.refillable(self._tail(shard))
            if missing := gaps(known, note.expected[shard]):
                listed = ", ".join(f"{first}-{last}" for first, last in missing[:_SHOWN])
                damaged = "".join(f"; part {name} is damaged" for name in salvage.damaged_parts[:_SHOWN])
                losses.append(f"shard {shard} has a gap: no part holds tail messages {listed}{damaged}")
        if salvage.damaged_parts and not losses:
            losses.append(f"no copy of these parts is whole: {', '.join(salvage.damaged_parts[:_SHOWN])}")
        if salvage.ever_dropped and not salvage.manifests and not salvage.damaged_manifests:
            losses.append(
                "the archive is missing or empty, and the log was pruned; only what the parts hold comes back"
            )
        if salvage.damaged_decisions:
            listed = ", ".join(salvage.damaged_decisions[:_SHOWN])
            losses.append(f"these audit entries are damaged, so holds may be missing: {listed}")
        if keys := list(dict.fromkeys(salvage.damaged_manifests)):
            losses.append(f"these manifests are missing or damaged: {', '.join(keys[:_SHOWN])}")
        return losses

    async def _rescue(self, rescues: list[Rescue]) -> None:
        for shard, rescue in enumerate(rescues):
            tail = (
                self._tail(shard) if await hold_producers(self._connection, self._settings, shard) else None
            )
            await rescue.run(tail, Archive(self.archive).afresh() if self.archive else None)

    async def _announce(
        self, identity: Identity, salvage: Salvage, note: RestoreNote, rescues: list[Rescue], spool: IO[bytes]
    ) -> None:
        through = [max([note.bases[n], *(last for _, last in salvage.held(n))]) for n in self._shards]
        await self._leave_trace(through)
        await start_afresh(self._connection, self._settings, identity, through, self._hot)
        bus = bus_of(self._connection, self._settings, identity, SystemClock())
        spool.seek(0)
        await announce_decisions(bus, self._trails(), salvage.decisions, map(read_spooled, spool))
        spool.seek(0)
        await announce_archive(bus, map(read_spooled, spool), salvage.archived_executions, self._progress)
        stay_away = self._beyond_target(salvage)
        self._report.parts_left_on_replicas = len(stay_away)
        for shard in self._shards:
            await announce_parts(bus, self._hot, salvage, shard, through[shard], stay_away, self._progress)
        for shard, rescue in enumerate(rescues):
            for fact in rescue.quarantined:
                await bus.lifecycle.publish(fact, shard)

    async def _leave_trace(self, through: list[int]) -> None:
        """If this node is lost before it has replicated anything, the next restore still starts higher."""
        for replica in [] if self._read_only else self.replicas.values():
            try:
                for shard, last in enumerate(through):
                    await note_begun(replica, shard, last)
            except StoreError as error:
                logger.warning("the restore could not be noted in %s: %s", replica.name, error)

    def _beyond_target(self, salvage: Salvage) -> set[str]:
        """A log with evicted parts may not fit its volume: the oldest stay on their off-node replica."""
        target = self._settings.hot_target_bytes
        off_node = {store.name for url, store in self.replicas.items() if is_off_node(url)}
        excess = 0 if target is None else sum(part.ref.size_bytes for part in salvage.parts) - target
        names = set()
        for part in salvage.parts:
            if excess > 0 and part.store.name in off_node:
                names.add(part.ref.name)
                excess -= part.ref.size_bytes
        return names

    def _summarise(self, salvage: Salvage, note: RestoreNote) -> Report:
        report = self._report
        report.parts = sum(part.record_count > 0 for part in salvage.parts)
        report.part_records = sum(part.record_count for part in salvage.parts)
        report.archived_executions, report.archived_records = (
            salvage.archived_executions,
            salvage.archived_records,
        )
        newest: dict[int, int] = {}
        for part in salvage.parts:
            if part.min_sequence >= first_sequence(note.bases[part.shard] + 1):
                # These say nothing of the time before them, when NATS may have lost others.
                report.rescued_records += part.record_count
            elif part.record_count:
                newest[part.shard] = max(newest.get(part.shard, 0), part.newest_received_at)
        report.recovered_through = format_time(min(newest.values())) if newest else None
        return report

    def _shared(self) -> list[Writer]:
        """The stores that another installation of this log may use too."""
        return [*filter(None, [self.archive, self.snapshots]), *self.replicas.values()]

    def _changeable(self) -> list[Writer]:
        return [] if self._read_only else self._shared()

    def _trails(self) -> list[Reader]:
        return [*filter(None, [self.archive]), *self.replicas.values()]

    def _tail(self, shard: int) -> JetStream:
        return JetStream(self._connection, self._names.tail_stream(shard))
