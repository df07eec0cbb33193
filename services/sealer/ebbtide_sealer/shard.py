"""Sealing one shard."""

import asyncio
import logging
from collections.abc import Callable
from dataclasses import dataclass
from itertools import islice

from ebbtide.bus.lifecycle import Recorded
from ebbtide.bus.stream import Fenced, Gap, Message, read_all
from ebbtide.deletion.overwrites import put_part, put_quarantine_file
from ebbtide.domain.errors import Halted, HaltReason
from ebbtide.domain.open_part import OpenPart, Thresholds, crowds_tail, full, too_old
from ebbtide.domain.parts import part_name
from ebbtide.domain.tail import decode_message
from ebbtide.domain.times import SECOND
from ebbtide.lifecycle.convert import instant, stamp
from ebbtide.lifecycle.v1 import facts_pb2 as pb
from ebbtide.markers.marker import check_store
from ebbtide.markers.notes import NoteDamaged
from ebbtide.markers.rewind import REMEDY, SealedNote, check_message, check_not_rewound, note_sealed
from ebbtide.parts.from_tail import build_part
from ebbtide.parts.quarantine import quarantine_file
from ebbtide.parts.writer import BuiltPart, describe_part
from ebbtide.runtime.context import Context
from ebbtide.stores.base import Writer
from ebbtide.telemetry import tracing
from ebbtide_sealer.origins import Origins

log = logging.getLogger(__name__)

_IDS_IN_A_SPAN = 1000


@dataclass(slots=True)
class _Unannounced:
    """A sealed part that no fact names yet.

    Kept across failures, so that trying again leaves no second file.
    """

    built: BuiltPart
    fact: pb.PartSealed
    written: bool = False


class ShardSealer:
    """Seals one shard's tail into parts."""

    def __init__(
        self,
        context: Context,
        hot: Writer,
        shard: int,
        on_fact: Callable[[pb.PartSealed | pb.EventsQuarantined], None],
    ) -> None:
        settings = context.settings
        self._context = context
        self._bus = context.bus
        self._tail = context.bus.tails[shard]
        self._hot = hot
        self._shard = shard
        self._on_fact = on_fact
        self._thresholds = Thresholds(
            settings.seal_max_bytes,
            settings.seal_max_records,
            None if settings.seal_max_age_secs is None else int(settings.seal_max_age_secs * SECOND),
            context.bus.limits.fact_bytes,
        )
        self._lock = asyncio.Lock()
        self._resumed_in: int | None = None
        self._follows = -1
        self._unannounced: _Unannounced | None = None
        self.open = OpenPart(1)
        self._origins = Origins()
        """The spans that published the open part's messages."""

    async def seal_due(self, *, everything: bool = False) -> bool:
        """Read the tail to its present end, sealing as the thresholds say. Return whether to look again."""
        async with self._lock:
            try:
                return await self._seal_due(everything)
            except Fenced:
                log.info("shard %d: another sealer was first", self._shard)
                self._resumed_in = None
                return True
            except BaseException:
                self._resumed_in = None
                raise

    async def let_go(self) -> None:
        """Forget what was read: the shard is another sealer's now."""
        async with self._lock:
            self._resumed_in, self._follows, self._unannounced, self.open = None, -1, None, OpenPart(1)

    async def _seal_due(self, everything: bool) -> bool:
        if self._resumed_in != self._tail.epoch:
            await self._resume()
        if self._unannounced:
            await self._announce(self._unannounced)
        state = await self._tail.state()
        first = self.open.next_message
        try:
            async for message in read_all(self._tail, first, state.last):
                await self._take(message, state.max_bytes)
                if self._context.stopping.is_set():
                    return False
        except Gap as gap:
            if await self._last_seal_sequence() != self._follows:
                raise Fenced("another sealer's part was trimmed from the tail") from None
            raise Halted(HaltReason.STREAM_GAP, f"{gap}, which was never sealed. {REMEDY}") from None
        if too_old(self.open, self._thresholds, self._context.clock.now()):
            await self._seal("age")
        elif everything and not self.open.empty:
            await self._seal("request")
        return False

    async def _resume(self) -> None:
        epoch = self._tail.epoch
        await check_store(self._hot, "hot", self._bus.identity)
        await check_not_rewound(self._bus, self._hot, self._shard)
        fact, sequence = await self._last_seal()
        if sequence != self._follows or not await self._open_part_is_in_the_tail():
            self._follows, self._unannounced = sequence, None
            self.open = OpenPart(fact.sealed_through + 1)
        if sequence:
            await self._note(fact, sequence)
        self._resumed_in = epoch

    async def mend_note(self) -> None:
        """On an operator's word that NATS was not rewound. A note that can be read is never overruled."""
        await check_store(self._hot, "hot", self._bus.identity)
        try:
            await check_not_rewound(self._bus, self._hot, self._shard)
        except NoteDamaged:
            fact, sequence = await self._last_seal()
            if not sequence:
                raise Halted(
                    HaltReason.REWIND, f"the hot store had a seal noted, but NATS knows of none. {REMEDY}"
                ) from None
            await self._note(fact, sequence, mend=True)

    async def _last_seal(self) -> tuple[pb.PartSealed, int]:
        last = await self._bus.lifecycle.last("PartSealed", self._shard) or Recorded(0, 0, 0, pb.PartSealed())
        if not isinstance(last.fact, pb.PartSealed):
            raise Halted(HaltReason.BAD_FACT, f"lifecycle message {last.sequence} is not a PartSealed")
        await check_message(self._tail, last.fact.sealed_through, instant(last.fact.sealed_through_time))
        return last.fact, last.sequence

    async def _open_part_is_in_the_tail(self) -> bool:
        newest = None if self.open.empty else await self._tail.get(self.open.last_message)
        return newest is not None and newest.time == self.open.last_received_at

    async def _take(self, message: Message, tail_max_bytes: int) -> None:
        shards = self._bus.identity.shard_count
        decoded = decode_message(message.data, message.sequence, message.time, self._shard, shards)
        growth = self.open.fact_growth(decoded)
        if not self.open.empty and self.open.fact_bytes + growth > self._thresholds.max_fact_bytes:
            await self._seal("fact_size")
            growth = self.open.fact_growth(decoded)
        if decoded.bad:
            fact, data = await quarantine_file(self._hot, self._shard, decoded)
            await put_quarantine_file(self._hot, fact.key, data)
            await self._bus.lifecycle.publish(fact, self._shard)
            self._on_fact(fact)
        if self.open.empty:
            self._origins = Origins()
        self._origins.add(message.headers, decoded)
        self.open.add(decoded, len(message.data), growth)
        self._context.metrics.records_read.inc(len(decoded.good))
        crowded = crowds_tail(self.open, tail_max_bytes)
        if trigger := full(self.open, self._thresholds) or ("bytes" if crowded else None):
            await self._seal(trigger)

    async def _seal(self, trigger: str) -> None:
        token = self._context.random.getrandbits(48)
        name = part_name(self._shard, "seal", self._bus.identity.incarnation, self._follows, token)
        built = await asyncio.to_thread(build_part, self.open, name, self._shard, by_id=True)
        fact = pb.PartSealed(
            part=describe_part(built.ref, built.index, summaries=True),
            trigger=trigger,
            sealed_through=self.open.last_message,
            sealed_through_time=stamp(self.open.last_received_at),
            follows=self._follows,
        )
        self._unannounced = _Unannounced(built, fact)
        ids = list(islice(self.open.summaries, _IDS_IN_A_SPAN))
        with (
            self._context.stage("seal", self.open.record_count),
            tracing.span(
                "seal",
                makes_part=name,
                links=self._origins.publishes,
                followers=self._origins.followers,
                trigger=trigger,
                execution_id=ids,
            ),
        ):
            await self._announce(self._unannounced)

    async def _announce(self, part: _Unannounced) -> None:
        await check_store(self._hot, "hot", self._bus.identity)
        await check_not_rewound(self._bus, self._hot, self._shard)
        if not part.written:
            if await self._last_seal_sequence() != self._follows:
                raise Fenced("another sealer has sealed this stretch")
            await put_part(self._hot, part.built.ref, part.built.data)
            part.written = True
        sequence = await self._bus.lifecycle.publish(part.fact, self._shard, follows=self._follows)
        self._follows, self._unannounced = sequence, None
        self.open = OpenPart(part.fact.sealed_through + 1)
        self._on_fact(part.fact)
        await self._note(part.fact, sequence)

    async def _last_seal_sequence(self) -> int:
        last = await self._bus.lifecycle.stream.last_on(self._bus.names.fact("PartSealed", self._shard))
        return last.sequence if last else 0

    async def _note(self, fact: pb.PartSealed, sequence: int, *, mend: bool = False) -> None:
        time, incarnation = instant(fact.sealed_through_time), self._bus.identity.incarnation
        await note_sealed(
            self._hot, self._shard, SealedNote(fact.sealed_through, time, sequence, incarnation), mend=mend
        )
