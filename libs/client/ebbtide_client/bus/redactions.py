"""Facts that were erased for their labels, and the copies without them that readers take instead.

A stream's message can't be changed. So the copy is appended, on a subject that names the sequence it is for.
"""

import hashlib
from collections.abc import AsyncIterator
from dataclasses import replace

import msgspec

from ebbtide_client.bus.names import Names
from ebbtide_client.bus.stream import Message, Stream, StreamState

REDACTED = "redacted"
REDACTED_HEADER = "Ebbtide-Redacted"
_COPIES_AT_ONCE = 256


class _Copy(msgspec.Struct):
    """The headers are in the body, so that no reader takes it for a new fact."""

    subject: str
    time: int
    headers: dict[str, str]
    fact: msgspec.Raw


def encode_copy(original: Message, fact: bytes) -> bytes:
    # The old id is a digest of the labels too, against which a guess could be checked.
    identity = hashlib.sha256(original.subject.encode() + fact).hexdigest()[:32]
    headers = {**original.headers, "ce-id": identity, REDACTED_HEADER: "labels"}
    return msgspec.json.encode(_Copy(original.subject, original.time, headers, msgspec.Raw(fact)))


def is_copy(message: Message) -> bool:
    return message.subject.split(".")[1:3] == ["commits", REDACTED]


def as_published(message: Message) -> Message:
    """Return the fact that a copy stands for; any other message as it is."""
    if not is_copy(message):
        return message
    sequence = int(message.subject.rpartition(".")[2])
    if not message.data:  # It stands for an earlier copy, which was redacted in its turn.
        return replace(message, sequence=sequence, headers={REDACTED_HEADER: "labels"})
    copy = msgspec.json.decode(message.data, type=_Copy)
    return Message(sequence, copy.time, copy.subject, bytes(copy.fact), copy.headers)


class Facts:
    """Reads the lifecycle stream with each redacted fact in its old place. Only trimming leaves a gap."""

    def __init__(self, stream: Stream, names: Names) -> None:
        self._stream = stream
        self._names = names

    async def fetch(self, first: int, last: int) -> list[Message]:
        """As `Stream.fetch`."""
        present: list[Message | None] = [*await self._stream.fetch(first, last)]
        batch: list[Message] = []
        room = _COPIES_AT_ONCE
        for message in present or [None]:
            end = message.sequence if message else last + 1
            while first < end:
                if not room:
                    return batch
                if copy := await self.copy_of(first):
                    batch.append(copy)
                    first, room = first + 1, room - 1
                else:
                    first = await self._past_trimmed(first, end)
            batch += [message] if message else []
            first += 1
        return batch

    async def read(self, first: int, last: int) -> AsyncIterator[Message]:
        while first <= last and (batch := await self.fetch(first, last)):
            for message in batch:
                yield message
            first = batch[-1].sequence + 1

    async def copy_of(self, sequence: int) -> Message | None:
        message = await self._stream.last_on(self._names.commits(REDACTED, sequence))
        return as_published(message) if message else None

    async def were_trimmed(self, state: StreamState) -> bool:
        missing = state.last - state.messages
        return missing > 0 and missing > len(await self._stream.subjects(self._names.commits(REDACTED, "*")))

    async def _past_trimmed(self, trimmed: int, end: int) -> int:
        """Trimming takes the oldest, so whatever was only redacted lies at the gap's end."""
        while end - 1 > trimmed and await self.copy_of(end - 1):
            end -= 1
        return end
