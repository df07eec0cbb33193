"""Whole requests to ingest or the api, with each failure sorted by whether it may pass."""

import json
from collections.abc import Callable, Mapping
from decimal import Decimal
from functools import cached_property
from typing import Any

import httpx
import msgspec

from ebbtide_client.endpoint import Endpoint, Refused, query
from ebbtide_client.errors import EbbtideError, Gone, NotFound, Rejected, Unavailable, UsageError
from ebbtide_client.lines import Line
from ebbtide_client.rules.events import InvalidEvent
from ebbtide_client.traces import trace_headers


class Http(Endpoint):
    """An endpoint for the public client, which raises only the public errors."""

    @cached_property
    def _client(self) -> httpx.AsyncClient:
        return httpx.AsyncClient(**self._options)

    async def close(self) -> None:
        if "_client" in vars(self):
            await self._client.aclose()

    async def send(self, lines: list[Line], trace: dict[str, str]) -> None:
        content = b"\n".join([line.text for line in lines])
        headers = {"Content-Type": "application/x-ndjson"} | trace
        body = await self._request("POST", "/api/events", content=content, headers=headers)
        if self._decode(body, ("accepted",), float)["accepted"] != len(lines):
            raise self.unexpected_answer()

    async def get(
        self,
        path: str,
        params: Mapping[str, Any],
        expected: tuple[str, ...],
        parse_float: Callable[[str], object] = float,
    ) -> dict[str, Any]:
        body = await self._request("GET", path, params=query(params), headers=trace_headers())
        return self._decode(body, expected, parse_float)

    async def post(self, path: str, order: Mapping[str, Any], expected: tuple[str, ...]) -> dict[str, Any]:
        headers = {"Content-Type": "application/json"} | trace_headers()
        try:
            content = msgspec.json.encode(order)
        except (TypeError, UnicodeEncodeError) as error:
            raise UsageError(f"the order can't be sent as JSON: {error}") from None
        return self._decode(
            await self._request("POST", path, content=content, headers=headers), expected, float
        )

    async def _request(self, method: str, path: str, **options: Any) -> bytes:
        with self._answering():
            response = await self._client.request(method, path, **options)
        if not response.is_success:
            raise _sorted(Refused(self.description, response))
        return response.content

    def _decode(
        self, body: bytes, expected: tuple[str, ...], parse_float: Callable[[str], object]
    ) -> dict[str, Any]:
        try:
            try:
                answer = msgspec.json.Decoder(float_hook=parse_float).decode(body)
            except msgspec.ValidationError:
                # Python reads an integer of over 4,300 digits only by way of a Decimal.
                answer = json.loads(body, parse_float=parse_float, parse_int=lambda text: int(Decimal(text)))
        except msgspec.DecodeError:
            raise self.unexpected_answer() from None
        if not isinstance(answer, dict) or not all(name in answer for name in expected):
            raise self.unexpected_answer()
        return answer


def _sorted(refusal: Refused) -> EbbtideError:
    detail, code = str(refusal), refusal.code
    if refusal.may_pass:
        return Unavailable(detail, code, refusal.retry_after_seconds)
    # By code, since a 404 from a wrong address says nothing about the execution.
    if code == "not_found":
        return NotFound(detail, code)
    if code in ("erased", "expired"):
        return Gone(detail, code)
    if refusal.status in (413, 422):
        return InvalidEvent(None, detail)
    return UsageError(detail) if refusal.status == 400 else Rejected(detail, code)
