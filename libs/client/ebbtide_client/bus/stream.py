"""What Ebbtide needs of a stream. Everything above this is independent of NATS."""

from collections.abc import AsyncIterator, Mapping
from dataclasses import dataclass, field
from typing import Protocol

from ebbtide_client.errors import EbbtideError

SIZE_HEADER = "Nats-Msg-Size"
LARGE_BYTES = 64 * 1024
"""Above this size, a message costs less to fetch than to get."""


class BusError(EbbtideError):
    """NATS gave no usable answer. After an append, the message may or may not be stored."""

    code = "nats_unavailable"


class NoStream(BusError):
    """The stream does not exist."""

    code = "not_initialised"


class StreamFull(BusError):
    """The stream has no room for the message."""

    code = "tail_full"


class Fenced(EbbtideError):
    """The subject has moved on since we looked, and nothing was stored."""

    code = "fenced"


class Gap(EbbtideError):
    """A message that should be in the stream is not."""

    code = "stream_gap"

    def __init__(self, stream: str, sequence: int) -> None:
        super().__init__(f"the stream {stream} no longer holds message {sequence}")
        self.sequence = sequence


@dataclass(frozen=True, slots=True)
class Message:
    """One message of a stream."""

    sequence: int
    time: int
    subject: str
    data: bytes
    headers: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class StreamState:
    """A stream's bounds, size and settings at one moment."""

    first: int
    last: int
    messages: int
    size_bytes: int
    max_bytes: int
    replicas: int
    """The leader and the followers that it hears from, however many were asked for."""
    metadata: Mapping[str, str]
    servers: frozenset[str] = frozenset()
    """The names of a cluster's servers that hold the stream, up or down."""
    created: str = ""
    now: int = field(default=0, compare=False)
    """By the server's own clock."""


class Stream(Protocol):
    """An ordered stream of messages.

    Every answer comes from the stream's leader, or is checked against it.
    """

    @property
    def name(self) -> str: ...

    @property
    def epoch(self) -> int:
        """Changes whenever the server may have been replaced, and what was known of it may be untrue."""

    async def state(self) -> StreamState: ...

    async def append(
        self, subject: str, data: bytes, headers: Mapping[str, str] | None = None, follows: int | None = None
    ) -> int:
        """Store durably and return the sequence. With `follows`, only if that is the subject's last."""

    async def get(self, sequence: int) -> Message | None: ...

    async def last_on(self, subject: str) -> Message | None: ...

    async def next_on(self, subject: str, after: int) -> Message | None: ...

    async def subjects(self, pattern: str = ">") -> list[str]: ...

    async def fetch(self, first: int, last: int, headers_only: bool = False) -> list[Message]:
        """Return a bounded batch of the earliest messages in the range; none only if it holds none.

        With `headers_only`, a message's data may be left out, and SIZE_HEADER then gives its length.
        """


async def read_all(stream: Stream, first: int, last: int) -> AsyncIterator[Message]:
    """Yield every message of a range, or raise Gap at the first one that is gone."""
    while first <= last:
        batch = await stream.fetch(first, last)
        if not batch:
            raise Gap(stream.name, first)
        for message in batch:
            if message.sequence != first:
                raise Gap(stream.name, first)
            yield message
            first += 1


async def read_present(stream: Stream, first: int, last: int) -> AsyncIterator[Message]:
    """Yield the messages that a range still holds."""
    while first <= last and (batch := await stream.fetch(first, last)):
        for message in batch:
            yield message
        first = batch[-1].sequence + 1
