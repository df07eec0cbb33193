"""Saving what a node acknowledged after a rewind. Its sequences are taken, so its events get new ones."""

import hashlib
from collections.abc import AsyncIterator
from itertools import groupby

from ebbtide.admin.kept_records import KeptRecords
from ebbtide.admin.salvage import Salvage
from ebbtide.archive.interface import Archive
from ebbtide.bus.bus import Limits
from ebbtide.bus.stream import Message, Stream, read_all, read_present
from ebbtide.deletion.overwrites import put_part, put_quarantine_file
from ebbtide.domain.events import encode_event
from ebbtide.domain.open_part import OpenPart, Thresholds, full
from ebbtide.domain.parts import part_name
from ebbtide.domain.ranges import Range, gaps, union
from ebbtide.domain.records import LINES_PER_MESSAGE, event_of, unpack
from ebbtide.domain.tail import Decoded, decode_message
from ebbtide.lifecycle.v1 import facts_pb2 as pb
from ebbtide.markers.restore_note import RestoreNote
from ebbtide.parts.from_tail import build_part
from ebbtide.parts.quarantine import is_in_quarantine, quarantine_file
from ebbtide.parts.shelf import LoadedPart, read_whole
from ebbtide.stores.base import Writer

_PART_BYTES = 8 * 1024 * 1024
_PART_RECORDS = 65_536


class Rescue:
    """One shard's rescue. Run again after a crash, it writes the same parts under the same names."""

    def __init__(self, hot: Writer, salvage: Salvage, note: RestoreNote, shard: int, limits: Limits) -> None:
        self._hot = hot
        self._salvage = salvage
        self._note = note
        self._shard = shard
        self._thresholds = Thresholds(_PART_BYTES, _PART_RECORDS, None, limits.fact_bytes)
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

    async def run(self, tail: Stream | None, archive: Archive | None) -> None:
        if tail:
            for first, last in await self.refillable(tail):
                await self._save(read_all(tail, first, last), first)
        kept = KeptRecords(self._salvage, archive, self._shard)
        await self._save(self._only_here(tail, kept), self._note.bases[self._shard] + 1)

    async def _only_here(self, tail: Stream | None, kept: KeptRecords) -> AsyncIterator[Message]:
        """Yield the old node's messages, without the records that keep their sequences elsewhere."""
        seen: set[int] = set()
        async for decoded in self._old_messages(tail, kept):
            if decoded.message not in seen:
                seen.add(decoded.message)
                at = decoded.received_at
                lines = [
                    encode_event(e)
                    for e, record in decoded.good
                    if not await kept.has(e.execution_id, record, at)
                ]
                if lines or not decoded.good:
                    yield Message(0, at, "", b"\n".join(lines + [bad.line for bad in decoded.bad]))

    async def _old_messages(self, tail: Stream | None, kept: KeptRecords) -> AsyncIterator[Decoded]:
        for found in (part for part in self._salvage.forked if part.shard == self._shard):
            part = LoadedPart(found.ref.name, await read_whole(found.store, found.ref))
            chunks = (chunk for key in part.index.executions for chunk in part.chunks(key))
            records = sorted([r for chunk in chunks for r in await chunk.load()], key=lambda r: r.sequence)
            for message, together in groupby(records, lambda record: record.sequence // LINES_PER_MESSAGE):
                good = [(event_of(record), record) for record in together]
                yield Decoded(message, unpack(good[0][1]).received_at, good, [])
        if tail is None:
            return
        state, sealed = await tail.state(), self._note.last_sealed[self._shard]
        last = await tail.get(sealed.message) if sealed else None
        first = last.sequence + 1 if sealed and last and last.time == sealed.message_time else state.first
        async for each in read_present(tail, first, state.last):
            decoded = decode_message(
                each.data, each.sequence, each.time, self._shard, self._salvage.shard_count
            )
            seems_sealed = sealed and each.sequence <= sealed.message and each.time <= sealed.message_time
            # The clock may have gone back too, as it does with a machine's snapshot.
            if not seems_sealed or await kept.lacks_some(decoded):
                yield decoded
            elif decoded.bad and not await is_in_quarantine(self._hot, self._shard, decoded):
                yield Decoded(decoded.message, decoded.received_at, [], decoded.bad)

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
                fact, data = await quarantine_file(self._hot, self._shard, decoded)
                await put_quarantine_file(self._hot, fact.key, data)
                self.quarantined.append(fact)
            part.add(decoded, len(message.data), part.fact_growth(decoded))
            if full(part, self._thresholds):
                part = await self._seal(part)
        if not part.empty:
            await self._seal(part)

    async def _seal(self, part: OpenPart) -> OpenPart:
        token = int(hashlib.sha256(b"%d-%d" % (part.first_message, part.last_message)).hexdigest()[:12], 16)
        built = build_part(
            part, part_name(self._shard, "restore", self._note.incarnation, 0, token), self._shard
        )
        await put_part(self._hot, built.ref, built.data)
        if all(found.ref.name != built.ref.name for found in self._salvage.parts):
            self._salvage.add(built.ref, built.index, self._hot)
        return OpenPart(part.last_message + 1)
