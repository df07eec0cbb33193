"""Saving what a rewound tail acknowledged. Its sequences are taken, so its events get new ones."""

import hashlib
from collections.abc import AsyncIterator

from ebbtide.admin.salvage import FoundPart, Salvage
from ebbtide.bus.bus import Limits
from ebbtide.bus.stream import Message, Stream, read_all, read_present
from ebbtide.domain.parts import part_name
from ebbtide.domain.ranges import Range, gaps, union
from ebbtide.domain.sealing import OpenPart, Thresholds, full
from ebbtide.domain.tail import decode_message
from ebbtide.lifecycle.v1 import facts_pb2 as pb
from ebbtide.markers.restore_note import RestoreNote
from ebbtide.parts.quarantine import quarantine
from ebbtide.parts.sealing import build_part
from ebbtide.parts.shelf import LoadedPart, read_whole
from ebbtide.stores.base import Writer
from ebbtide.stores.proven import put_proven

_PART_BYTES = 8 * 1024 * 1024
_PART_RECORDS = 65_536


class Rescue:
    """Run again after a crash, it writes the same parts under the same names."""

    def __init__(self, hot: Writer, salvage: Salvage, note: RestoreNote, shard: int, limits: Limits) -> None:
        self._hot = hot
        self._salvage = salvage
        self._note = note
        self._shard = shard
        self._thresholds = Thresholds(_PART_BYTES, _PART_RECORDS, None, limits.fact_bytes)
        self._loaded: LoadedPart | None = None
        self.quarantined: list[pb.EventsQuarantined] = []

    async def refillable(self, tail: Stream) -> list[Range]:
        """Return the sealed messages whose part is lost, and that the tail still holds."""
        sealed = self._note.last_sealed[self._shard]
        if sealed is None:
            return []
        return union(
            [
                (message.sequence, message.sequence)
                for first, last in gaps(self._salvage.known(self._shard), sealed.message)
                async for message in read_present(tail, first, last)
                if message.time <= sealed.message_time
            ]
        )

    async def from_tail(self, tail: Stream) -> None:
        for first, last in await self.refillable(tail):
            await self._save(read_all(tail, first, last), first)
        await self._save(self._unsealed(tail), self._note.bases[self._shard] + 1)

    async def _unsealed(self, tail: Stream) -> AsyncIterator[Message]:
        state = await tail.state()
        async for message in read_present(tail, state.first, state.last):
            if not await self._is_sealed(message):
                yield message

    async def _save(self, messages: AsyncIterator[Message], first: int) -> None:
        """Put the messages into parts, numbered from `first`."""
        part = OpenPart(first)
        async for message in messages:
            decoded = decode_message(
                message.data, part.next_message, message.time, self._shard, self._salvage.shard_count
            )
            if (
                not part.empty
                and part.fact_bytes + part.fact_growth(decoded) > self._thresholds.max_fact_bytes
            ):
                part = await self._seal(part)
            if decoded.bad:
                self.quarantined.append(await quarantine(self._hot, self._shard, decoded))
            part.add(decoded, len(message.data), part.fact_growth(decoded))
            if full(part, self._thresholds):
                part = await self._seal(part)
        if not part.empty:
            await self._seal(part)

    async def _is_sealed(self, message: Message) -> bool:
        sealed = self._note.last_sealed[self._shard]
        if sealed and message.sequence <= sealed.message and message.time <= sealed.message_time:
            return True
        # A crash can leave a part that is newer than the note.
        decoded = decode_message(
            message.data, message.sequence, message.time, self._shard, self._salvage.shard_count
        )
        for found in self._salvage.parts if decoded.good else []:
            if found.shard == self._shard and any(a <= message.sequence <= b for a, b in found.tail_ranges):
                event, record = decoded.good[0]
                for chunk in (await self._load(found)).chunks(event.execution_id):
                    if (
                        chunk.min_sequence <= record.sequence <= chunk.max_sequence
                        and record in await chunk.load()
                    ):
                        return True
        return False

    async def _load(self, found: FoundPart) -> LoadedPart:
        if self._loaded is None or self._loaded.index.name != found.ref.name:
            self._loaded = LoadedPart(found.ref.name, await read_whole(found.store, found.ref))
        return self._loaded

    async def _seal(self, part: OpenPart) -> OpenPart:
        token = int(hashlib.sha256(b"%d-%d" % (part.first_message, part.last_message)).hexdigest()[:12], 16)
        built = build_part(
            part, part_name(self._shard, "restore", self._note.incarnation, 0, token), self._shard
        )
        await put_proven(self._hot, built.ref.key, built.data)
        if all(found.ref.name != built.ref.name for found in self._salvage.parts):
            self._salvage.add(built.ref, built.index, self._hot)
        return OpenPart(part.last_message + 1)
