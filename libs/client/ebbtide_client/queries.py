"""Reading from the api a page at a time. Only a whole page says whether another follows."""

import logging
from collections.abc import AsyncIterator, Callable, Collection, Mapping
from datetime import date
from functools import partial
from typing import Any, cast

from ebbtide_client.errors import NotFound, UsageError
from ebbtide_client.http import Http
from ebbtide_client.patience import persist
from ebbtide_client.routes import MAX_PAGE, execution_path
from ebbtide_client.rules.events import InvalidEvent, check_id
from ebbtide_client.search import refuse_old_api
from ebbtide_client.shapes import Execution, Filters, Listing, Record

log = logging.getLogger("ebbtide.client.queries")  # The name that applications have configured.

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

    async def executions(self, filters: Listing, limit: int | None) -> AsyncIterator[list[Execution]]:
        params = as_parameters(filters, Listing.__annotations__)
        while limit is None or limit > 0:
            params["limit"] = min(limit or MAX_PAGE, MAX_PAGE)
            page = await self._get("/api/executions", params, ("executions", "next"))
            refuse_old_api(params, page.get("warnings"))
            if "cursor" not in params:
                _log_remarks(page)
            yield page["executions"]
            if page["next"] is None:
                return
            params["cursor"] = page["next"]
            if limit is not None:
                limit -= len(page["executions"])

    async def stats(self, filters: Filters, by: str | None) -> dict[str, Any]:
        params = as_parameters(filters, Filters.__annotations__) | {"by": by}
        answer = await self._get("/api/stats", params, ("total",))
        _log_remarks(answer)
        return answer

    async def _get(self, *arguments: Any) -> dict[str, Any]:
        return await persist(partial(self._api.get, *arguments), self._retry_seconds)


def _path(execution_id: str | int) -> str:
    try:
        return execution_path(check_id("execution_id", execution_id))
    except (InvalidEvent, UnicodeError) as error:
        raise NotFound(f"no execution can have this id: {error}", "not_found") from None


def as_parameters(filters: Mapping[str, Any], known: Collection[str]) -> dict[str, Any]:
    # The api only warns of a parameter that is like none of its own, and would answer with everything.
    if unknown := filters.keys() - known:
        raise UsageError(f"`{min(unknown)}` is not a filter; there are {', '.join(known)}")
    params: dict[str, Any] = {
        name.removeprefix("started_"): value.isoformat() if isinstance(value, date) else value
        for name, value in filters.items()
    }
    params["label"] = [f"{key}:{value}" for key, value in (params.pop("labels", None) or {}).items()]
    if isinstance(statuses := params.get("status"), Collection) and not isinstance(statuses, str):
        if not statuses:
            raise UsageError("`status` is an empty collection; give None for any status")
        params["status"] = list(statuses)
    return params


def _log_remarks(answer: Mapping[str, Any]) -> None:
    for warning in answer.get("warnings", ()):
        log.warning("%s", warning)
    if notice := answer.get("notice"):
        log.info("%s", notice)
