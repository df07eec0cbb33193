"""A service's connection to NATS: the client's, with FastStream's broker on top to answer commands."""

from collections.abc import Awaitable, Callable
from typing import Any

from faststream.nats import NatsBroker
from nats.aio.client import Client

from ebbtide.bus.credentials import security_of
from ebbtide.config.settings import Settings
from ebbtide.telemetry import tracing
from ebbtide_client.bus import connection
from ebbtide_client.bus.connection import REQUEST_TIMEOUT_SECONDS as REQUEST_TIMEOUT_SECONDS
from ebbtide_client.bus.connection import ApiError as ApiError
from ebbtide_client.bus.settings import nats_settings


class Connection(connection.Connection):
    """A connection to NATS that can have subscribers."""

    def __init__(self, settings: Settings, name: str) -> None:
        super().__init__(nats_settings(dict(settings)), name)
        self.broker = NatsBroker(
            settings.nats_url.split(","),
            security=security_of(settings),
            graceful_timeout=2,
            logger=None,
            apply_types=False,  # Its injection of arguments takes a turn in a thread for each message.
            **self._options,
        )

    def subscribe(
        self, subject: str, handle: Callable[[bytes], Awaitable[bytes | None]], queue: str = ""
    ) -> None:
        """Register a FastStream subscriber. Those on one `queue` take turns, and work concurrently."""

        async def undecoded(message: Any) -> Any:
            return message.body

        async def handler(body: bytes) -> bytes | None:
            return await handle(body)

        self.broker.subscriber(
            subject, queue=queue, decoder=undecoded, no_reply=not queue, max_workers=8 if queue else None
        )(handler)

    async def on_any(self, subject: str, wake: Callable[[], None]) -> None:
        """Call `wake` for each message. A backlog sends many thousands, so they are spared FastStream."""

        async def heard(message: Any) -> None:
            wake()

        await self.client.subscribe(subject, cb=heard)

    def trace_headers(self) -> dict[str, str]:
        return tracing.headers()

    async def _connect(self) -> Client:
        return await self.broker.connect()

    async def _drain(self) -> None:
        await self.broker.stop()
