"""The client's connection to NATS. It is the services' own, which knows the server's traps."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from ebbtide_client.bus.connection import Connection
from ebbtide_client.bus.jetstream import JetStream
from ebbtide_client.bus.names import Names
from ebbtide_client.bus.settings import NatsSettings
from ebbtide_client.bus.stream import BusError, NoStream, StreamState
from ebbtide_client.errors import Closed, NewerFormat, Rejected, Unavailable, UsageError
from ebbtide_client.rules.messages import FORMAT_VERSION

_CONNECT_SECONDS = 3.0
_DENIALS = ("permissions violation", "authorization violation")


class Link:
    """The client's connection to NATS."""

    def __init__(self, settings: NatsSettings) -> None:
        self.names = Names(settings.log)
        self.closed = False
        self._settings = settings
        self._connection: Connection | None = None
        self._opening = asyncio.Lock()

    @asynccontextmanager
    async def connected(self) -> AsyncIterator[Connection]:
        """Within this, each of NATS's failures is sorted by whether it may pass."""
        try:
            yield await self._open()
        except BusError as error:
            if self.closed:
                raise Closed from None
            if any(words in str(error).lower() for words in _DENIALS):
                raise Rejected(str(error), "nats_denied") from None
            raise Unavailable(str(error), error.code) from None

    async def lifecycle_state(self, connection: Connection) -> StreamState:
        """Its metadata describes the log."""
        state = await JetStream(connection, self.names.lifecycle_stream).state()
        if "log_id" not in state.metadata:
            raise UsageError(f"the stream {self.names.lifecycle_stream} was not made by `ebbtide init`")
        if (found := int(state.metadata["format"])) > FORMAT_VERSION:
            raise NewerFormat(f"the log has format {found}; this release reads {FORMAT_VERSION}")
        if state.metadata.get("restoring") == "yes":
            raise NoStream("the log is being restored")
        return state

    async def close(self) -> None:
        self.closed = True
        async with self._opening:
            if self._connection:
                await self._connection.close()

    async def _open(self) -> Connection:
        async with self._opening:
            if self.closed:
                raise Closed
            if self._connection and (self._connection.lost.is_set() or self._connection.client.is_closed):
                await self._connection.close()
                self._connection = None
            if self._connection is None:
                connection = Connection(self._settings, "client")
                try:
                    await connection.open(_CONNECT_SECONDS)
                except BaseException:
                    await connection.close()
                    raise
                self._connection = connection
            return self._connection
