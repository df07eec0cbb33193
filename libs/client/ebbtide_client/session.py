"""What both clients are made of. It lives on one event loop, and connects when it is first used."""

from collections.abc import AsyncIterator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal

from ebbtide_client.batcher import Batcher
from ebbtide_client.bus.settings import nats_settings
from ebbtide_client.errors import Closed, UsageError
from ebbtide_client.extra import require_extra
from ebbtide_client.http import Http
from ebbtide_client.lines import Line
from ebbtide_client.orders import Orders
from ebbtide_client.patience import persist
from ebbtide_client.queries import Queries
from ebbtide_client.rules.variables import DEFAULT_API_URL, DEFAULT_INGEST_URL
from ebbtide_client.shapes import Fact

# Whatever needs NATS is imported where it is used, so that a client of HTTP alone never loads it.
if TYPE_CHECKING:
    from ebbtide_client.bus.direct import Direct
    from ebbtide_client.bus.link import Link

Via = Literal["http", "nats"]
RETRY_SECONDS = 60.0


class Session:
    """The connections and work that one client owns."""

    def __init__(self, settings: dict[str, Any], via: Via, retry_seconds: float) -> None:
        if via not in ("http", "nats"):
            raise UsageError(f"via must be 'http' or 'nats', not {via!r}")
        if not retry_seconds >= 0:
            raise UsageError(f"retry_seconds must be 0 or more, not {retry_seconds!r}")
        if via == "nats":
            require_extra('via="nats"')
        self._settings = settings
        self._retry_seconds = retry_seconds
        self._api = Http("api", settings.get("api_url", DEFAULT_API_URL), settings.get("token"))
        self._ingest = Http("ingest", settings.get("ingest_url", DEFAULT_INGEST_URL), settings.get("token"))
        self._batcher = Batcher(self._ingest.send if via == "http" else self._send_direct, retry_seconds)
        self._closed = False

    @property
    def batcher(self) -> Batcher:
        self._check_open()
        return self._batcher

    @property
    def queries(self) -> Queries:
        self._check_open()
        return Queries(self._api, self._retry_seconds)

    @property
    def orders(self) -> Orders:
        self._check_open()
        return Orders(self._api, self._retry_seconds)

    async def subscribe(
        self, types: Sequence[type], name: str | None, start: str, follow: bool
    ) -> AsyncIterator[Fact[Any]]:
        require_extra("`subscribe`")
        from ebbtide_client.bus.subscription import Subscription, of_types

        self._check_open()
        subscription = Subscription(self._link, of_types(types), name, self._retry_seconds)
        return subscription.facts(await subscription.begin(start), follow)

    async def unsubscribe(self, name: str) -> None:
        require_extra("`unsubscribe`")
        from ebbtide_client.bus.bookmarks import Bookmark

        self._check_open()
        await persist(Bookmark(self._link, name).forget, self._retry_seconds)

    async def close(self) -> None:
        self._closed = True
        try:
            await self._batcher.close()
        finally:
            await self._api.close()
            await self._ingest.close()
            if "_link" in vars(self):
                await self._link.close()

    @cached_property
    def _link(self) -> "Link":
        from ebbtide_client.bus.link import Link

        return Link(nats_settings(self._settings))

    @cached_property
    def _direct(self) -> "Direct":
        from ebbtide_client.bus.direct import Direct

        return Direct(self._link)

    async def _send_direct(self, lines: list[Line], trace: dict[str, str]) -> None:
        await self._direct.send(lines, trace)

    def _check_open(self) -> None:
        if self._closed:
            raise Closed
