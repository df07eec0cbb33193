"""What the tail and the parts say of executions that a hold can choose them by."""

import asyncio
from collections import defaultdict
from collections.abc import Iterable, Sequence, Set
from dataclasses import dataclass, field

from ebbtide.archive.id_filter import IdFilter
from ebbtide.bus.bus import Bus
from ebbtide.bus.stream import read_present
from ebbtide.domain.parts import PARTS_PREFIX, PartRef, parse_part_name
from ebbtide.domain.records import Record, unpack
from ebbtide.domain.summary import Summary, observe
from ebbtide.domain.tail import decode_message
from ebbtide.domain.traits import Stretch, Traits
from ebbtide.history.announced import AnnouncedParts
from ebbtide.markers.rewind import read_sealed_note
from ebbtide.parts.format import Index
from ebbtide.parts.shelf import PartMissing, PartUnavailable, Shelf
from ebbtide.stores.base import Reader, StoreError

_ATTEMPTS = 4

Stretches = defaultdict[str, list[Stretch]]


@dataclass(slots=True)
class InHot:
    """By execution."""

    stretches: Stretches = field(default_factory=lambda: defaultdict(list))
    unread: defaultdict[str, list[tuple[Stretch, str]]] = field(default_factory=lambda: defaultdict(list))
    """Where it has records in a live part whose index can't be read in any store, and why not."""


class HotTraits:
    """Messages and parts never change, so it remembers what each message says and who is in each part."""

    def __init__(
        self, bus: Bus, hot: Reader, replicas: Sequence[Reader], announced: AnnouncedParts | None
    ) -> None:
        self._announced = announced
        self._bus = bus
        self._hot = hot
        self._shelf = Shelf(hot, replicas)
        self._lock = asyncio.Lock()
        self._messages: dict[tuple[int, int, int], dict[str, Stretch]] = {}
        self._filters: dict[str, IdFilter] = {}

    async def read(self, ids: Set[str]) -> InHot:
        """The tail first, and the archive after this: records move only that way, so none slips behind."""
        found = InHot()
        for message in await self.unsealed():
            for key in message.keys() & ids:
                found.stretches[key].append(message[key])
        for _ in range(_ATTEMPTS):
            if await self._add_parts(ids, found):
                break
        return found

    async def unsealed(self) -> list[dict[str, Stretch]]:
        """Return what each message above the hot store's note of the last seal says."""
        async with self._lock:
            earlier, read = self._messages, {}
            for shard, tail in enumerate(self._bus.tails):
                note = await read_sealed_note(self._hot, shard)
                epoch, state = tail.epoch, await tail.state()
                first = max(state.first, (note.message if note else 0) + 1)
                while (known := (shard, epoch, first)) in earlier:
                    read[known], first = earlier[known], first + 1
                async for each in read_present(tail, first, state.last):
                    decoded = decode_message(each.data, each.sequence, each.time, shard, len(self._bus.tails))
                    read[shard, epoch, each.sequence] = stretches_in(
                        ((event.execution_id, record) for event, record in decoded.good), each.time
                    )
            self._messages = read
            return list(read.values())

    async def _add_parts(self, ids: Set[str], found: InHot) -> bool:
        """Return False if a part went meanwhile: its successor may be newer than the listing."""
        announced = await self._announced.holding(ids) if self._announced else {}
        parts = {ref.name: ref for ref in announced}
        async for entry in self._hot.list(PARTS_PREFIX):
            if parse_part_name(name := entry.key.removeprefix(PARTS_PREFIX)):
                parts.setdefault(name, PartRef(name, entry.size, ""))
        self._filters = {name: each for name, each in self._filters.items() if name in parts}
        hashes, all_there = set(map(hash, ids)), True
        found.unread.clear()
        for name, ref in parts.items():
            if name in self._filters and not self._filters[name].has_any(hashes):
                continue
            try:
                await self._add_part(ref, ids, found.stretches)
            except PartUnavailable as error:
                if error.code == StoreError.code:
                    raise
                all_there &= error.code != PartMissing.code
                # A file that is not a live part has nothing of its own, or an operator has given it up.
                why = f"{error}. Run `ebbtide verify --repair`, or else `ebbtide part set-aside {name}`"
                for key, stretch in announced.get(ref, {}).items():
                    found.unread[key].append((stretch, why))
        return all_there

    async def _add_part(self, ref: PartRef, ids: Set[str], found: Stretches) -> None:
        index = await self._shelf.index(ref)
        if ref.name not in self._filters:
            self._filters[ref.name] = IdFilter(index.executions)
        for key in index.executions.keys() & ids:
            found[key].append(stretch_in_part(index, key))


def stretch_in_part(index: Index, execution_id: str) -> Stretch:
    entry = index.executions[execution_id]
    return Stretch(entry.min_sequence, entry.max_sequence, Traits.of(entry.summary), index.oldest_received_at)


def stretches_in(records: Iterable[tuple[str, Record]], not_before: int = 0) -> dict[str, Stretch]:
    """Take each record with its execution's id."""
    summaries: dict[str, Summary] = {}
    bounds: dict[str, tuple[int, int]] = {}
    for key, record in records:
        summaries[key] = observe(summaries.get(key), *unpack(record))
        first, last = bounds.get(key, (record.sequence, record.sequence))
        bounds[key] = (min(first, record.sequence), max(last, record.sequence))
    return {key: Stretch(*bounds[key], Traits.of(summary), not_before) for key, summary in summaries.items()}
