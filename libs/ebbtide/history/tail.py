"""Finding an execution's records in the unsealed tail."""

import asyncio
from collections import deque
from functools import partial

from cachetools import LRUCache

from ebbtide.bus.stream import Gap, Message, Stream, read_all
from ebbtide.domain.chunks import Chunk
from ebbtide.domain.errors import EbbtideError
from ebbtide.domain.records import Record, first_sequence
from ebbtide.domain.tail import decode_message
from ebbtide.markers.rewind import check_message
from ebbtide.views.log import ShardInfo

_CACHED_BYTES = 32 * 1024 * 1024
# The cache must hold a whole open part, or each read of a long execution would fetch all of it again.
_CACHED_BYTES_OF_AN_ONLY_SHARD = 2 * _CACHED_BYTES
_RECORD_OVERHEAD_BYTES = 200

ByExecution = dict[str, list[Record]]


class Outdated(EbbtideError):
    """The views' snapshot was overtaken: take another."""

    code = "views_behind"


class TailIndex:
    """Finds an execution's unsealed messages.

    Built lazily, and only as far as a request needs, so that a producer reads its own writes.
    """

    def __init__(self, stream: Stream, shard: int, shard_count: int) -> None:
        self._stream = stream
        self._shard = shard
        self._shard_count = shard_count
        self._lock = asyncio.Lock()
        self._epoch: int | None = None
        room = _CACHED_BYTES if shard_count > 1 else _CACHED_BYTES_OF_AN_ONLY_SHARD
        self._decoded: LRUCache[int, ByExecution] = LRUCache(room, _size)
        self._messages: dict[str, deque[int]] = {}
        self._indexed: deque[tuple[int, list[str]]] = deque()
        self._above = self._through = 0

    async def chunks(self, execution_id: str, shard: ShardInfo, *, insist: bool = False) -> list[Chunk]:
        """Return the execution's records above `shard.sealed_through`, up to the stream's end as of now.

        `insist` says that the snapshot is fresh, so if it is behind the index, the views were rebuilt.
        """
        epoch = self._stream.epoch
        last = (await self._stream.state()).last
        async with self._lock:
            if epoch != self._epoch or last < shard.sealed_through:
                await check_message(self._stream, shard.sealed_through, shard.sealed_through_time)
                self._restart(shard.sealed_through)
                self._epoch = epoch
            if shard.sealed_through < self._above:
                if not insist:
                    raise Outdated("the views are behind what was already sealed")
                self._restart(shard.sealed_through)
            self._forget_through(shard.sealed_through)
            await self._index_through(last)
            return [
                Chunk(first_sequence(m), first_sequence(m + 1) - 1, partial(self._load, m, execution_id))
                for m in self._messages.get(execution_id, ())
            ]

    def _restart(self, above: int) -> None:
        self._decoded.clear()
        self._messages.clear()
        self._indexed.clear()
        self._above = self._through = above

    def _forget_through(self, sealed: int) -> None:
        while self._indexed and self._indexed[0][0] <= sealed:
            message, ids = self._indexed.popleft()
            self._decoded.pop(message, None)
            for execution_id in ids:
                self._messages[execution_id].popleft()
                if not self._messages[execution_id]:
                    del self._messages[execution_id]
        self._above, self._through = sealed, max(self._through, sealed)

    async def _index_through(self, last: int) -> None:
        try:
            async for message in read_all(self._stream, self._through + 1, last):
                ids = list(self._decode(message))
                for execution_id in ids:
                    self._messages.setdefault(execution_id, deque()).append(message.sequence)
                self._indexed.append((message.sequence, ids))
                self._through = message.sequence
        except Gap as gap:
            raise Outdated(
                f"{gap}, and the views know no part that does; is the projector running?"
            ) from None

    async def _load(self, sequence: int, execution_id: str) -> list[Record]:
        decoded = self._decoded.get(sequence)
        if decoded is None:
            message = await self._stream.get(sequence)
            if message is None:
                raise Outdated(f"tail message {sequence} was trimmed")
            decoded = self._decode(message)
        return decoded[execution_id]

    def _decode(self, message: Message) -> ByExecution:
        found: ByExecution = {}
        decoded = decode_message(message.data, message.sequence, message.time, self._shard, self._shard_count)
        for event, record in decoded.good:
            found.setdefault(event.execution_id, []).append(record)
        self._decoded[message.sequence] = found
        return found


def _size(decoded: ByExecution) -> int:
    return sum(len(r.line) + _RECORD_OVERHEAD_BYTES for records in decoded.values() for r in records) + 1
