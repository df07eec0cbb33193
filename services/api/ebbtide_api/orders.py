"""The routes that place and release holds, and that erase. They pass each order on to the expirer."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Annotated, Any, TypeVar

import msgspec
from fastapi import APIRouter, Query, Request, Response

from ebbtide.admin import erasing
from ebbtide.bus import commands
from ebbtide.bus.bus import connected
from ebbtide.bus.commands import CommandFailed, Json
from ebbtide.domain.errors import UsageError
from ebbtide.domain.events import InvalidEvent, check_id
from ebbtide.domain.filters import as_pairs
from ebbtide.runtime.context import Context
from ebbtide.views.database import Views, ViewsUnavailable
from ebbtide.views.erasure_progress import describe_request, list_requests
from ebbtide.web.app import Refused, json_response
from ebbtide.web.guard import token_name
from ebbtide_api.params import decode_cursor, encode_cursor

T = TypeVar("T")

_MOST_BODY_BYTES = 8 * 1024 * 1024
_MOST_EXECUTIONS = 100_000
_MOST_REQUESTS = 100
_ANSWER_SECONDS = 60
_FOLLOW_SECONDS = 30
_STATUS_BY_CODE = {"not_found": 404, "not_allowed": 409, "erased": 410, "expired": 410}

_Value = str | bool | int | float


class _Erasure(msgspec.Struct, forbid_unknown_fields=True):
    """An order to erase. A field that was passed over could erase more than was meant."""

    execution_ids: list[str | int] = []
    filters: dict[str, _Value | list[str]] = {}
    descendants: bool = False
    dry_run: bool = False
    expect: int | None = None
    reason: str = ""
    by: str | None = None

    def choice(self) -> erasing.Choice:
        if empty := [name for name, value in self.filters.items() if value == []]:
            raise UsageError(f"the filter {empty[0][:40]!r} is an empty list")
        if not (self.dry_run or self.reason.strip()):
            raise UsageError("`reason` must say why")
        if (self.filters or self.descendants) and not self.dry_run and self.expect is None:
            raise UsageError(
                "filters and `descendants` need `expect`: the `count` that `dry_run` answers with"
            )
        try:
            ids = [check_id("execution_ids", each) for each in self.execution_ids]
        except InvalidEvent as error:
            raise UsageError(str(error)) from None
        return erasing.Choice(ids, as_pairs(self.filters), self.descendants)


class OrderRoutes:
    """Orders need the scope `govern`, and reading them `audit`."""

    def __init__(self, context: Context, views: Views) -> None:
        self._settings = context.settings
        self._views = views
        self._one_at_a_time = asyncio.Lock()

    def add_to(self, router: APIRouter) -> None:
        body = {
            "requestBody": {"required": True, "content": {"application/json": {"schema": {"type": "object"}}}}
        }
        router.post("/api/holds", response_model=Json, openapi_extra=body)(self.place_hold)
        router.post("/api/holds/release", response_model=Json, openapi_extra=body)(self.release_hold)
        router.post("/api/erasures", response_model=Json, openapi_extra=body)(self.erase)
        router.get("/api/erasures", response_model=Json)(self.erasures)
        router.get("/api/erasures/{request_id}", response_model=Json)(self.erasure)

    async def place_hold(self, request: Request) -> Response:
        """Place a hold `on` a `target`, with a `reason`, and maybe a `name` and further limits."""
        return await self._pass_on("hold-place", request)

    async def release_hold(self, request: Request) -> Response:
        """Release a hold, given by `on` and `target`, by `name`, or by all three. It needs a `reason`."""
        return await self._pass_on("hold-release", request)

    async def erase(self, request: Request) -> Response:
        """Erase the `execution_ids`, or what matches the `filters`. A `dry_run` only plans."""
        asked = await _read(request, _Erasure, _MOST_BODY_BYTES)
        choice = asked.choice()
        # A plan lies in memory.
        async with self._one_at_a_time, self._commanding() as call:
            plan = await erasing.make_plan(call, choice, most=_MOST_EXECUTIONS)
            answer = {
                "count": len(plan.erase),
                "execution_ids": [each.execution_id for each in plan.erase],
                "skipped": plan.skip,
                "already_erased": plan.already_erased,
                "overrides": dict(plan.overrides),
                "warnings": plan.warnings(asked.reason),
                "request_id": None,
                "request": None,
            }
            if asked.expect not in (None, count := len(plan.erase)):
                detail = (
                    f"it would erase {count:,}, and not the {asked.expect:,} of `expect`; nothing was erased"
                )
                raise Refused(409, "count_differs", detail, count=count)
            if asked.dry_run or not plan.erase:
                return json_response(answer)
            request_id, notes = await erasing.submit(call, plan, asked.reason, _by(request, asked.by))
            answer["warnings"] = plan.warnings(asked.reason) + notes
            # It is recorded, so whatever happens now, the caller must learn its id.
            answer["request_id"] = request_id
            with suppress(TimeoutError, erasing.Undecided):
                async with asyncio.timeout(_FOLLOW_SECONDS):
                    answer["skipped"] = (await erasing.follow(call, plan, request_id)).skipped
        with suppress(ViewsUnavailable):
            answer["request"] = await self._views.run(describe_request, request_id)
        return json_response(answer, 202)

    async def erasures(
        self, limit: Annotated[int, Query(ge=1)] = _MOST_REQUESTS, cursor: str = ""
    ) -> Response:
        """The requests to erase and their progress, the newest first."""
        before = decode_cursor(cursor, str) if cursor else ""
        page, last = await self._views.run(list_requests, _storable(before), min(limit, _MOST_REQUESTS))
        return json_response({"erasures": page, "next": last and encode_cursor(last)})

    async def erasure(self, request_id: str) -> Response:
        """One request to erase, and what is left of it in each place."""
        if found := await self._views.run(describe_request, _storable(request_id)):
            return json_response(found)
        raise Refused(404, "not_found", f"there is no request {request_id[:80]!r}")

    async def _pass_on(self, name: str, request: Request) -> Response:
        order = await _read(request, Json, 64 * 1024)
        order["by"] = _by(request, order.get("by"))
        async with self._commanding() as call:
            return json_response(await call("expirer", name, order))

    @asynccontextmanager
    async def _commanding(self) -> AsyncIterator[erasing.Call]:
        async def call(service: str, name: str, body: Json) -> Json:
            try:
                return await commands.request(connection, self._settings.log, name, body, _ANSWER_SECONDS)
            except CommandFailed as error:
                detail = f"the {service} is not running" if error.code == "no_service" else str(error)
                raise Refused(_STATUS_BY_CODE.get(error.code, 503), error.code, detail) from None

        async with connected(self._settings, "api") as connection:
            yield call


async def _read(request: Request, shape: type[T], most_bytes: int) -> T:
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > most_bytes:
            raise UsageError(f"the body may take {most_bytes:,} bytes at most")
    try:
        return msgspec.json.decode(body, type=shape)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise UsageError(f"the body is not such an order: {error}") from None


def _by(request: Request, claimed: Any) -> str:
    """A caller may name a person, but only the token is proved."""
    if not isinstance(claimed, str | None):
        raise UsageError("`by` must be text")
    token = f"token {token_name(request.scope)}"
    return f"{claimed} ({token})" if claimed else token


def _storable(text: str) -> str:
    return text.replace("\0", "")
