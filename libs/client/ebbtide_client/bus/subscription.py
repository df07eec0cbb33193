"""Following the lifecycle stream. Every message is read, wanted or not, since only then does a gap show."""

import asyncio
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, Generic, TypeVar

from ebbtide_client import facts as pb
from ebbtide_client.bus.bookmarks import Bookmark, Position, parse_position
from ebbtide_client.bus.catalogue import fact_names
from ebbtide_client.bus.decoding import decode_fact
from ebbtide_client.bus.jetstream import JetStream
from ebbtide_client.bus.link import Link
from ebbtide_client.bus.redactions import REDACTED_HEADER, Facts
from ebbtide_client.bus.stream import Message, StreamState
from ebbtide_client.errors import Closed, FactsTrimmed, LogRestored, UsageError
from ebbtide_client.patience import persist
from ebbtide_client.rules.times import to_datetime
from ebbtide_client.shapes import Fact

T = TypeVar("T")

_POLL_SECONDS = 0.2
_REMEDY = "catch up from `executions`, `unsubscribe` the name if there is one, and subscribe afresh"


class Subscription(Generic[T]):
    """A reader of lifecycle facts, in order. `select` turns each into what is yielded, or None to skip it."""

    def __init__(
        self,
        link: Link,
        select: Callable[[Message, Position], T | None],
        name: str | None,
        retry_seconds: float,
    ) -> None:
        self._select = select
        self._link = link
        self._bookmark = None if name is None else Bookmark(link, name)
        self._retry_seconds = retry_seconds

    async def begin(self, start: str) -> Position:
        position = None if start in ("oldest", "new") else parse_position(start)
        state = await persist(self._state, self._retry_seconds)
        if self._bookmark and (saved := await persist(self._bookmark.load, self._retry_seconds)):
            # The state must be the later of the two, or another reader's progress would look like a rewind.
            _check(saved, await persist(self._state, self._retry_seconds))
            return saved
        incarnation = state.metadata["incarnation"]
        if position:
            _check(position, state)
        elif start == "new":
            position = Position(incarnation, state.last)
        else:
            position = Position(incarnation, 0, excused=state.last - state.messages)
        await self._save(position)
        return position

    async def facts(self, position: Position, follow: bool) -> AsyncIterator[T]:
        with suppress(Closed):
            async for fact in self._facts(position, follow):
                yield fact

    async def _facts(self, position: Position, follow: bool) -> AsyncIterator[T]:
        while True:
            messages = await persist(partial(self._read, position), self._retry_seconds)
            saved = position
            for message in messages:
                position = _advance(position, message.sequence, REDACTED_HEADER in message.headers)
                is_fact = message.subject.split(".")[1] == "lifecycle"
                if is_fact and (fact := self._select(message, position)):
                    yield fact
                    if self._link.closed:
                        return
                    # Only now: asking for the next fact is what says that this one was handled.
                    await self._save(saved := position)
            if position != saved:
                await self._save(position)
            if not messages:
                if not follow:
                    return
                await asyncio.sleep(_POLL_SECONDS)

    async def _state(self) -> StreamState:
        async with self._link.connected() as connection:
            return await self._link.lifecycle_state(connection)

    async def _read(self, position: Position) -> list[Message]:
        state = await self._state()
        _check(position, state)
        if state.last == position.sequence:
            return []
        async with self._link.connected() as connection:
            stream = JetStream(connection, self._link.names.lifecycle_stream)
            messages = await Facts(stream, self._link.names).fetch(position.sequence + 1, state.last)
        # A restore may have replaced the stream between the two calls.
        _check(position, await self._state())
        if not messages:
            _advance(position, state.last + 1)
        # A gap inside a batch may be a follower's. At the head of the next, the leader vouches for it.
        return [each for n, each in enumerate(messages) if each.sequence == messages[0].sequence + n]

    async def _save(self, position: Position) -> None:
        if self._bookmark:
            await persist(partial(self._bookmark.save, position), self._retry_seconds)


def of_types(types: Sequence[type]) -> Callable[[Message, Position], Fact[Any] | None]:
    """Select the facts of these types, or of every type that this release knows, and decode them."""
    known = {getattr(pb, each): each for each in fact_names()}
    for each in types:
        if not isinstance(each, type) or each not in known:
            raise UsageError(f"{each!r} is not a type of fact, such as facts.PartSealed")
    wanted = {known[each] for each in types or known}

    def select(message: Message, position: Position) -> Fact[Any] | None:
        _, _, name, shard = message.subject.split(".")
        if name not in wanted or not shard.isdecimal():
            return None
        data = decode_fact(message)
        if data is None or data.DESCRIPTOR.name != name:
            return None
        identity = message.headers.get("ce-id", "")
        return Fact(data, identity, to_datetime(message.time), int(shard), str(position))

    return select


def _check(position: Position, state: StreamState) -> None:
    if state.metadata["incarnation"] != position.incarnation or state.last < position.sequence:
        raise LogRestored(f"the log was restored or replaced since position {position}; {_REMEDY}")


def _advance(position: Position, sequence: int, redacted: bool = False) -> Position:
    missing = sequence - position.sequence - 1
    if missing > position.excused:
        raise FactsTrimmed(f"facts after position {position} were trimmed before they were read; {_REMEDY}")
    # A redacted fact was counted among the missing, and must not excuse a later loss.
    return Position(position.incarnation, sequence, max(position.excused - missing - redacted, 0))
