"""Knowing that trimmed tail messages have left NATS's files, which keep them until their whole block goes."""

from contextlib import suppress
from dataclasses import dataclass

from ebbtide.bus.stream import StreamFull
from ebbtide.domain.times import SECOND
from ebbtide.lifecycle.convert import stamp
from ebbtide.lifecycle.v1 import facts_pb2 as pb
from ebbtide.runtime.context import Context
from ebbtide.views.log import ShardInfo

_BLOCK_BYTES = 8 * 1024 * 1024
_PAD_BYTES = 256 * 1024
_RAFT_LOG_KEEPS = 300 * SECOND
_ASK_EVERY = 5 * SECOND


@dataclass(slots=True)
class _Padding:
    """The filler messages that were written to a tail."""

    above: int
    """The padding pushes this message, and all before it, out of the open block."""
    size_bytes: int = 0
    last: int = 0


class TailFlusher:
    """Pushes trimmed messages out of NATS's files."""

    def __init__(self, context: Context, shard: int) -> None:
        self._context = context
        self._shard = shard
        self._tail = context.bus.tails[shard]
        self._padding: _Padding | None = None
        self._flushed: list[tuple[int, int]] = []
        """Messages through which the files are clean, each with when that may be believed."""
        self._asked = (0, 0)

    async def flush_through(self, message: int, shard: ShardInfo) -> str | None:
        """Work towards it. Return what is left to happen, or None if the messages are gone from the disk."""
        state, now = await self._tail.state(), self._context.clock.now()
        from_when = now + (_RAFT_LOG_KEEPS if state.replicas > 1 else 0)
        # A later time was set by a clock that was ahead.
        self._flushed = [(through, min(at, from_when)) for through, at in self._flushed]
        padding = self._padding
        if state.messages == 0:
            self._note(state.last, from_when)
            self._padding = None
        elif padding and padding.size_bytes > _BLOCK_BYTES and state.first > padding.last:
            self._note(padding.above, from_when)
            self._padding = None
        if times := [at for through, at in self._flushed if through >= message]:
            return None if min(times) <= now else "the NATS cluster's own log keeps a copy for some minutes"
        if state.first <= message:
            await self._ask_for_seal(message, shard, now)
            return f"message {message} is yet to be sealed, replicated and trimmed"
        self._padding = padding = self._padding or _Padding(state.last)
        piece = b" " * min(_PAD_BYTES, max(state.max_bytes // 8, 1) if state.max_bytes > 0 else _PAD_BYTES)
        # Producers come first: padding never takes the tail past half of its limit.
        room = state.max_bytes // 2 - state.size_bytes if state.max_bytes > 0 else 2 * _BLOCK_BYTES
        with suppress(StreamFull):
            while padding.size_bytes <= _BLOCK_BYTES and (room := room - len(piece)) > 0:
                padding.last = await self._tail.append(self._context.bus.names.events(self._shard), piece)
                padding.size_bytes += len(piece)
        await self._ask_for_seal(padding.last or state.last, shard, now)
        return "its trimmed messages are in a block of NATS's that is yet to be freed"

    async def ask_for_new_seal(self, shard: ShardInfo) -> None:
        """A tail with nothing to seal is given a blank message."""
        last = (await self._tail.state()).last
        if last <= shard.sealed_through:
            with suppress(StreamFull):
                last = await self._tail.append(self._context.bus.names.events(self._shard), b" ")
        await self._ask_for_seal(last, shard, self._context.clock.now())

    def _note(self, through: int, from_when: int) -> None:
        if not self._flushed or through > self._flushed[-1][0]:
            now = self._context.clock.now()
            past = [each for each in self._flushed if each[1] <= now]
            self._flushed = [
                *past[-1:],
                *(each for each in self._flushed if each[1] > now),
                (through, from_when),
            ]

    async def _ask_for_seal(self, message: int, shard: ShardInfo, now: int) -> None:
        if shard.sealed_through < message and (
            self._asked[0] < message or abs(now - self._asked[1]) > _ASK_EVERY
        ):
            await self._context.bus.lifecycle.publish(pb.SealRequested(requested_at=stamp(now)), self._shard)
            self._asked = (message, now)
