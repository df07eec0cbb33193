"""Reading from the api a page at a time. Only a whole page says whether another follows."""

from collections.abc import AsyncIterator, Callable
from datetime import date
from functools import partial
from typing import Any, cast

from ebbtide.client.api import MAX_PAGE, execution_path
from ebbtide.client.errors import NotFound
from ebbtide.client.http import Http
from ebbtide.client.patience import persist
from ebbtide.client.shapes import Execution, Filters, Record
from ebbtide.domain.errors import UsageError
from ebbtide.domain.events import InvalidEvent, check_id

_RECORDS_IN_A_PAGE = 5000


class Queries:
    """The public client's reads from the api."""

    def __init__(self, api: Http, retry_seconds: float) -> None:
        self._api = api
        self._retry_seconds = retry_seconds

    async def history(
        self, execution_id: str | int, after: int, parse_float: Callable[[str], object]
    ) -> AsyncIterator[list[Record]]:
        path = f"{_path(execution_id)}/events"
        params = {"after": after, "limit": _RECORDS_IN_A_PAGE}
        while params["after"] is not None:
            page = await self._get(path, params, ("records", "next"), parse_float)
            yield page["records"]
            params["after"] = page["next"]

    async def execution(self, execution_id: str | int) -> Execution:
        return cast(Execution, await self._get(_path(execution_id), {}, ("execution_id", "status")))

    async def executions(self, filters: Filters, limit: int | None) -> AsyncIterator[list[Execution]]:
        params = _parameters(filters)
        while limit is None or limit > 0:
            params["limit"] = min(limit or MAX_PAGE, MAX_PAGE)
            page = await self._get("/api/executions", params, ("executions", "next"))
            yield page["executions"]
            if page["next"] is None:
                return
            params["cursor"] = page["next"]
            if limit is not None:
                limit -= len(page["executions"])

    async def _get(self, *arguments: Any) -> dict[str, Any]:
        return await persist(partial(self._api.get, *arguments), self._retry_seconds)


def _path(execution_id: str | int) -> str:
    try:
        return execution_path(check_id("execution_id", execution_id))
    except (InvalidEvent, UnicodeError) as error:
        raise NotFound(f"no execution can have this id: {error}", "not_found") from None


def _parameters(filters: Filters) -> dict[str, Any]:
    # The api passes over a parameter that it does not know, and would answer with everything.
    if unknown := filters.keys() - Filters.__annotations__.keys():
        raise UsageError(f"`{min(unknown)}` is not a filter; there are {', '.join(Filters.__annotations__)}")
    params: dict[str, Any] = dict(filters)
    params["label"] = [f"{key}:{value}" for key, value in (params.pop("labels", None) or {}).items()]
    for end in ("from", "to"):
        moment = params.pop(f"started_{end}", None)
        params[end] = moment.isoformat() if isinstance(moment, date) else moment
    return params
