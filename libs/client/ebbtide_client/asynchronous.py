"""The client for asyncio."""

from collections.abc import AsyncIterator, Callable, Iterable
from decimal import Decimal
from typing import Any, overload

from typing_extensions import Self, Unpack

from ebbtide_client.lines import Events, lines_of
from ebbtide_client.options import client_settings
from ebbtide_client.session import RETRY_SECONDS, Session, Via
from ebbtide_client.shapes import (
    Data,
    Erasure,
    Event,
    Execution,
    Fact,
    Filters,
    HoldOn,
    Listing,
    NewHold,
    Record,
)


class AsyncClient:
    """The client for asyncio code.

    Shared by the tasks of one event loop. An address that is not given comes from its variable.
    """

    def __init__(
        self,
        *,
        api_url: str | None = None,
        ingest_url: str | None = None,
        nats_url: str | None = None,
        token: str | None = None,
        log: str | None = None,
        via: Via = "http",
        retry_seconds: float = RETRY_SECONDS,
    ) -> None:
        settings = client_settings(
            api_url=api_url, ingest_url=ingest_url, nats_url=nats_url, token=token, log=log
        )
        self._session = Session(settings, via, retry_seconds)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    @overload
    async def append(self, events: Events, /) -> None: ...

    @overload
    async def append(self, /, **fields: Unpack[Event]) -> None: ...

    async def append(self, events: Events | None = None, /, **fields: Any) -> None:
        """Store one event or many, in order, and return once all are durable."""
        await self._session.batcher.append(lines_of(events, fields))

    async def history(
        self, execution_id: str | int, *, after: int = 0, parse_float: Callable[[str], object] = Decimal
    ) -> AsyncIterator[Record]:
        """Yield an execution's records above the sequence `after`. It ends without an error only if whole."""
        async for page in self._session.queries.history(execution_id, after, parse_float):
            for record in page:
                yield record

    async def execution(self, execution_id: str | int) -> Execution:
        """Return an execution's summary."""
        return await self._session.queries.execution(execution_id)

    async def executions(
        self, *, limit: int | None = None, **filters: Unpack[Listing]
    ) -> AsyncIterator[Execution]:
        """Yield the summaries of sealed executions, by default the latest start first."""
        async for page in self._session.queries.executions(filters, limit):
            for execution in page:
                yield execution

    async def stats(self, *, by: str | None = None, **filters: Unpack[Filters]) -> dict[str, Any]:
        """Return counts, failure rates and durations: the `total`, `by_workflow` and `by_day`.

        With `by`, "workflow" or "day", the other list is left out.
        """
        return await self._session.queries.stats(filters, by)

    async def place_hold(self, *, reason: str, **hold: Unpack[NewHold]) -> dict[str, Any]:
        """Place a hold on an `execution_id`, a `workflow` pattern or a `label`, written `key:value`."""
        return await self._session.orders.place_hold(reason, hold)

    async def release_hold(self, *, reason: str, **hold: Unpack[HoldOn]) -> dict[str, Any]:
        """Release a hold, given by what it is on, by its `name`, or by both."""
        return await self._session.orders.release_hold(reason, hold)

    async def erase(
        self,
        execution_ids: Iterable[str | int] | str | int | None = None,
        *,
        reason: str = "",
        **which: Unpack[Erasure],
    ) -> dict[str, Any]:
        """Erase these, or all that match, for good. Filters need `expect`: the `count` from a `dry_run`."""
        return await self._session.orders.erase(execution_ids, reason, which)

    async def erasure(self, request_id: str) -> dict[str, Any]:
        """Return a request to erase, and how far it has come."""
        return await self._session.orders.erasure(request_id)

    async def erasures(self) -> AsyncIterator[dict[str, Any]]:
        """Yield the requests to erase, the newest first."""
        async for page in self._session.orders.erasures():
            for request in page:
                yield request

    async def subscribe(
        self, *types: type[Data], name: str | None = None, start: str = "oldest", follow: bool = True
    ) -> AsyncIterator[Fact[Data]]:
        """Fix the starting point, and return the facts of these types, or of all, from there on.

        With a `name`, a fact counts as handled once the next is asked for, and a later subscription
        resumes there. Otherwise it begins at `start`: "oldest", "new" or a fact's position.
        """
        return await self._session.subscribe(types, name, start, follow)

    async def unsubscribe(self, name: str) -> None:
        """Forget a named subscriber's position."""
        await self._session.unsubscribe(name)

    async def close(self) -> None:
        """Wait for the appends under way, end the subscriptions, and disconnect."""
        await self._session.close()
