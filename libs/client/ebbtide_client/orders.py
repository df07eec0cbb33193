"""Holds and erasures, ordered through the api. None is sent twice: a lost answer may follow a success."""

from collections.abc import AsyncIterator, Iterable, Mapping
from datetime import date
from functools import partial
from typing import Any
from urllib.parse import quote

from ebbtide_client.errors import UsageError
from ebbtide_client.http import Http
from ebbtide_client.patience import persist
from ebbtide_client.queries import as_parameters
from ebbtide_client.shapes import Erasure, Filters, HoldOn, NewHold

Json = dict[str, Any]
_TARGETS = {"execution_id": "execution", "label": "label", "workflow": "workflow"}


class Orders:
    """The public client's calls that need the scope `govern`."""

    def __init__(self, api: Http, retry_seconds: float) -> None:
        self._api = api
        self._retry_seconds = retry_seconds

    async def place_hold(self, reason: str, hold: NewHold) -> Json:
        return await self._api.post("/api/holds", _hold_order(reason, hold), ("hold",))

    async def release_hold(self, reason: str, hold: HoldOn) -> Json:
        return await self._api.post("/api/holds/release", _hold_order(reason, hold), ("released",))

    async def erase(self, ids: Iterable[str | int] | str | int | None, reason: str, given: Erasure) -> Json:
        options = Erasure.__annotations__.keys() - Filters.__annotations__.keys()
        filters: Json = {name: value for name, value in given.items() if name not in options}
        # A listing passes over these, but here a variable that was left unset would widen the erasure.
        if empty := [name for name, value in filters.items() if value is None or value == {}]:
            raise UsageError(f"the filter `{empty[0]}` is empty; leave it out if any value will do")
        order = {name: value for name, value in given.items() if name in options} | {
            "reason": reason,
            "filters": {k: v for k, v in as_parameters(filters, Filters.__annotations__).items() if v != []},
            "execution_ids": [] if ids is None else [ids] if isinstance(ids, str | int) else list(ids),
        }
        if ids is not None and filters:
            raise UsageError("give either ids or filters, not both")
        return await self._api.post("/api/erasures", order, ("count", "request"))

    async def erasure(self, request_id: str) -> Json:
        return await self._get(f"/api/erasures/{quote(request_id, safe='')}", {}, ("request_id", "state"))

    async def erasures(self) -> AsyncIterator[list[Json]]:
        cursor = ""
        while cursor is not None:
            page = await self._get("/api/erasures", {"cursor": cursor}, ("erasures", "next"))
            yield page["erasures"]
            cursor = page["next"]

    async def _get(self, *arguments: Any) -> Json:
        return await persist(partial(self._api.get, *arguments), self._retry_seconds)


def _hold_order(reason: str, hold: Mapping[str, Any]) -> Json:
    order: Json = {
        name.removeprefix("started_"): value.isoformat() if isinstance(value, date) else value
        for name, value in hold.items()
        if value is not None
    }
    if field := next((name for name in _TARGETS if name in order), None):
        order |= {"on": _TARGETS[field], "target": str(order.pop(field))}
    return order | {"reason": reason}
