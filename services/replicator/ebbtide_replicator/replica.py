"""One replica: opening it, and keeping its copies."""

import logging
from contextlib import suppress

from ebbtide.bus.followers import Followers
from ebbtide.config.urls import StoreUrl
from ebbtide.deletion.overwrites import put_part
from ebbtide.domain.errors import EbbtideError
from ebbtide.domain.parts import PartInfo
from ebbtide.domain.times import SECOND
from ebbtide.history.agreement import Agreement
from ebbtide.lifecycle.convert import stamp
from ebbtide.lifecycle.v1 import facts_pb2 as pb
from ebbtide.markers.marker import Unmarked, check_store, claim_store, probe_store
from ebbtide.markers.pruned import PrunedNote, note_pruned
from ebbtide.markers.replicas import refuse_unmounted_replica
from ebbtide.parts.format import PartDamaged
from ebbtide.parts.shelf import PartMissing, Shelf, read_whole
from ebbtide.runtime.context import Context
from ebbtide.stores.base import StoreError, Writer
from ebbtide.stores.domains import failure_domain, is_off_node
from ebbtide.stores.proven import VerifyFailed
from ebbtide.telemetry import tracing
from ebbtide.views.log import ShardInfo

log = logging.getLogger(__name__)

_LOOK_EVERY = 2 * SECOND


class Replica:
    """A store that holds a copy of each part."""

    def __init__(
        self, context: Context, url: StoreUrl, store: Writer, shelf: Shelf, agreement: Agreement
    ) -> None:
        self._context = context
        self._url = url
        self._shelf = shelf
        self._agreement = agreement
        self._position_noted = False
        self._looked_at = 0
        self._probed = False
        self._noted: dict[int, PrunedNote] = {}
        self.store = store
        self.name = url.name
        self.store_id = ""
        self.spot_checked_at = 0
        self.last_spot_checked = ""
        self.error: str | None = "not opened yet"
        self.proved: set[str] = set()
        """The parts that were read back from it in this pass."""

    @property
    def reachable(self) -> bool:
        return self.error is None

    def describe(self, known_store_id: str) -> pb.Replica:
        return pb.Replica(
            name=self.name,
            store_id=self.store_id or known_store_id,
            domain=failure_domain(self._url),
            off_node=is_off_node(self._url),
        )

    async def open(self) -> None:
        """Begin a pass. A bucket that was wiped gets a new marker, and so is filled again."""
        self.proved.clear()
        self._position_noted = False
        context = self._context
        if abs(context.clock.now() - self._looked_at) < _LOOK_EVERY:
            return
        try:
            try:
                marker = await check_store(self.store, "replica", context.bus.identity)
            except (Unmarked, StoreError) as error:
                if self._url.scheme != "file" and not isinstance(error, Unmarked):
                    raise
                await refuse_unmounted_replica(context.bus.lifecycle.stream, context.bus.names, self._url)
                await context.make_root(self._url)
                marker = await claim_store(self.store, "replica", context.bus.identity, context.random)
            # What answers after an outage, or with a new marker, may be another server.
            if not self._probed or self.error or marker.store_id != self.store_id:
                self._probed = await probe_store(self.store, "replica")
        except EbbtideError as error:
            self.fail(error)
            return
        if marker.store_id != self.store_id:
            self._noted.clear()
        if self.error and self.store_id:
            log.info("replica %s is reachable again", self.name)
        self.store_id, self.error, self._looked_at = marker.store_id, None, context.clock.now()

    def fail(self, error: EbbtideError) -> None:
        if self.error is None or not self._looked_at:
            log.warning("replica %s can't be used, and will be tried again: %s", self.name, error)
        self.error, self._looked_at = str(error), self._context.clock.now()

    async def copy(self, part: PartInfo) -> None:
        await self._note_position()
        followers = await Followers(self._context.bus).of([part.name])
        with (
            self._context.stage("copy", 1),
            tracing.part_span("replicate", part.name, followers=followers, replica=self.name),
        ):
            await self._put(part, await self._shelf.whole(part.ref))
        self.proved.add(part.name)
        self._context.metrics.records_written.inc(part.record_count)
        fact = pb.PartReplicated(
            part=part.name,
            replica=self.name,
            store_id=self.store_id,
            verified_at=stamp(self._context.clock.now()),
        )
        await self._context.bus.lifecycle.publish(fact, part.shard)

    async def _put(self, part: PartInfo, data: bytes) -> None:
        try:
            await put_part(self.store, part.ref, data)
        except VerifyFailed:
            # By the next pass the part may be pruned. A whole copy is then swept, but a damaged one never.
            with suppress(EbbtideError):
                await put_part(self.store, part.ref, data)
            raise

    async def prove(self, part: PartInfo) -> None:
        """Read the copy now. One that is missing or damaged stops counting, and is made again."""
        if part.name in self.proved:
            return
        try:
            await read_whole(self.store, part.ref)
            self.proved.add(part.name)
        except (PartMissing, PartDamaged) as error:
            log.warning("replica %s: part %s: %s; copying it again", self.name, part.name, error)
            await self.announce_dropped([part], "damaged")
            await self.copy(part)

    async def note(self, shard: ShardInfo) -> None:
        note = PrunedNote(shard.pruned_ranges, shard.ever_dropped)
        if note != self._noted.get(shard.shard, PrunedNote()):
            await self._note_position()
            await note_pruned(self.store, shard.shard, note)
            self._noted[shard.shard] = note

    async def _note_position(self) -> None:
        """Once in a pass, before its first write."""
        if not self._position_noted:
            await check_store(self.store, "replica", self._context.bus.identity)
            await self._agreement.note(self.store)
            self._position_noted = True

    async def announce_dropped(self, parts: list[PartInfo], cause: str) -> None:
        fact = pb.CopiesDropped(
            replica=self.name,
            parts=[part.name for part in parts],
            cause=cause,
            dropped_at=stamp(self._context.clock.now()),
        )
        await self._context.bus.lifecycle.publish(fact, parts[0].shard)
