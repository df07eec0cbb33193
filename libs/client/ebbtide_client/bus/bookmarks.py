"""Where each named subscriber has got to.

Not a consumer of the lifecycle stream: that would step over trimmed facts in silence, and a restore would
delete it along with the stream, so that nobody could tell that there had been one.
"""

import re
from contextlib import suppress

import msgspec

from ebbtide_client.bus.jetstream import JetStream
from ebbtide_client.bus.link import Link
from ebbtide_client.bus.stream import NoStream
from ebbtide_client.errors import UsageError


class Position(msgspec.Struct, frozen=True):
    """A subscriber's place in the lifecycle stream."""

    incarnation: str
    sequence: int
    excused: int = 0
    """How many of the messages ahead were already trimmed when the subscription began."""

    def __str__(self) -> str:
        return f"{self.incarnation}:{self.sequence}:{self.excused}"


def parse_position(text: str) -> Position:
    if not (match := re.fullmatch(r"(.*):(\d{1,19}):(\d{1,19})", str(text))):
        raise UsageError(f"a start is 'oldest', 'new' or a fact's position, not {text!r:.80}")
    return Position(match[1], int(match[2]), int(match[3]))


class Bookmark:
    """Keeps one named subscriber's position."""

    def __init__(self, link: Link, name: str) -> None:
        if not re.fullmatch(r"[A-Za-z0-9_-]{1,128}", name):
            raise UsageError(f"a subscriber's name is 1 to 128 letters, digits, - or _, not {name!r:.140}")
        self._link = link
        self._stream = link.names.subscribers_stream
        self._prefix = link.names.subscriber("")
        self._subject = self._prefix + name

    async def load(self) -> Position | None:
        async with self._link.connected() as connection:
            try:
                message = await JetStream(connection, self._stream).last_on(self._subject)
            except NoStream:
                lifecycle = await connection.api(f"STREAM.INFO.{self._link.names.lifecycle_stream}")
                config = {
                    "name": self._stream,
                    "subjects": [f"{self._prefix}*"],
                    "storage": "file",
                    "max_msgs_per_subject": 1,
                    "num_replicas": lifecycle["config"]["num_replicas"],
                }
                await connection.api(f"STREAM.CREATE.{self._stream}", config)
                return None
        return parse_position(message.data.decode()) if message and message.data else None

    async def save(self, position: Position) -> None:
        async with self._link.connected() as connection:
            await JetStream(connection, self._stream).append(self._subject, str(position).encode())

    async def forget(self) -> None:
        # An empty message and not a purge, whose messages can come back after a kill.
        async with self._link.connected() as connection:
            stream = JetStream(connection, self._stream)
            with suppress(NoStream):
                if await stream.last_on(self._subject):
                    await stream.append(self._subject, b"")
