"""The client for ordinary, blocking code."""

import os
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from decimal import Decimal
from functools import partial
from typing import Any, overload

from typing_extensions import Self, Unpack

from ebbtide_client.background import Background
from ebbtide_client.errors import Closed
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


class Client:
    """The client for blocking code.

    Shared by any number of threads. An address that is not given comes from its variable.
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
        self._new_session = partial(Session, settings, via, retry_seconds)
        self._by_process: dict[int, Background] = {}
        self._background()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @overload
    def append(self, events: Events, /) -> None: ...

    @overload
    def append(self, /, **fields: Unpack[Event]) -> None: ...

    def append(self, events: Events | None = None, /, **fields: Any) -> None:
        """Store one event or many, in order, and return once all are durable."""
        lines, background = lines_of(events, fields), self._background()
        background.call(lambda: background.session.batcher.append(lines))

    def history(
        self, execution_id: str | int, *, after: int = 0, parse_float: Callable[[str], object] = Decimal
    ) -> Iterator[Record]:
        """Yield an execution's records above the sequence `after`. It ends without an error only if whole."""
        background = self._background()
        for page in background.iterate(background.session.queries.history(execution_id, after, parse_float)):
            yield from page

    def execution(self, execution_id: str | int) -> Execution:
        """Return an execution's summary."""
        background = self._background()
        return background.call(lambda: background.session.queries.execution(execution_id))

    def executions(self, *, limit: int | None = None, **filters: Unpack[Listing]) -> Iterator[Execution]:
        """Yield the summaries of sealed executions, by default the latest start first."""
        background = self._background()
        for page in background.iterate(background.session.queries.executions(filters, limit)):
            yield from page

    def stats(self, *, by: str | None = None, **filters: Unpack[Filters]) -> dict[str, Any]:
        """Return counts, failure rates and durations: the `total`, `by_workflow` and `by_day`.

        With `by`, "workflow" or "day", the other list is left out.
        """
        background = self._background()
        return background.call(lambda: background.session.queries.stats(filters, by))

    def place_hold(self, *, reason: str, **hold: Unpack[NewHold]) -> dict[str, Any]:
        """Place a hold on an `execution_id`, a `workflow` pattern or a `label`, written `key:value`."""
        background = self._background()
        return background.call(lambda: background.session.orders.place_hold(reason, hold))

    def release_hold(self, *, reason: str, **hold: Unpack[HoldOn]) -> dict[str, Any]:
        """Release a hold, given by what it is on, by its `name`, or by both."""
        background = self._background()
        return background.call(lambda: background.session.orders.release_hold(reason, hold))

    def erase(
        self,
        execution_ids: Iterable[str | int] | str | int | None = None,
        *,
        reason: str = "",
        **which: Unpack[Erasure],
    ) -> dict[str, Any]:
        """Erase these, or all that match, for good. Filters need `expect`: the `count` from a `dry_run`."""
        background = self._background()
        return background.call(lambda: background.session.orders.erase(execution_ids, reason, which))

    def erasure(self, request_id: str) -> dict[str, Any]:
        """Return a request to erase, and how far it has come."""
        background = self._background()
        return background.call(lambda: background.session.orders.erasure(request_id))

    def erasures(self) -> Iterator[dict[str, Any]]:
        """Yield the requests to erase, the newest first."""
        background = self._background()
        for page in background.iterate(background.session.orders.erasures()):
            yield from page

    def subscribe(
        self, *types: type[Data], name: str | None = None, start: str = "oldest", follow: bool = True
    ) -> Iterator[Fact[Data]]:
        """Fix the starting point, and return the facts of these types, or of all, from there on.

        With a `name`, a fact counts as handled once the next is asked for, and a later subscription
        resumes there. Otherwise it begins at `start`: "oldest", "new" or a fact's position.
        """
        background = self._background()
        facts = background.call(lambda: background.session.subscribe(types, name, start, follow))

        return self._until_closed(background.iterate(facts))

    def unsubscribe(self, name: str) -> None:
        """Forget a named subscriber's position."""
        background = self._background()
        background.call(lambda: background.session.unsubscribe(name))

    def close(self) -> None:
        """Wait for the appends under way, end the subscriptions, and disconnect."""
        self._background().close()

    def _until_closed(self, facts: Iterator[Fact[Data]]) -> Iterator[Fact[Data]]:
        """A method, so that the client is not collected while its facts are read."""
        with suppress(Closed):
            yield from facts

    def _background(self) -> Background:
        """A forked child inherits no thread, and must not use or close its parent's sockets."""
        pid = os.getpid()
        if pid not in self._by_process:
            made = Background(self._new_session())
            if self._by_process.setdefault(pid, made) is made:
                weakref.finalize(self, made.stop).atexit = False
            else:
                made.close()
        return self._by_process[pid]
