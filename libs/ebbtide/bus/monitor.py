"""Learning whether NATS syncs before it acknowledges, which it tells no ordinary client."""

import asyncio
import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import httpx
import msgspec

from ebbtide.bus.stream import StreamState

log = logging.getLogger(__name__)

_TIMEOUT_SECONDS = 2.0


class _Varz(msgspec.Struct):
    """The monitoring port's answer about the server."""

    server_id: str
    server_name: str


class _Config(msgspec.Struct):
    """The server's JetStream settings."""

    sync_always: bool = False


class _Stream(msgspec.Struct):
    """A stream that the monitoring port lists."""

    name: str
    created: str


class _Account(msgspec.Struct):
    """An account that the monitoring port lists."""

    stream_detail: list[_Stream] = []


class _Jsz(msgspec.Struct):
    """The monitoring port's answer about JetStream."""

    server_id: str
    config: _Config
    account_details: list[_Account] = []


@dataclass(frozen=True, slots=True)
class _Server:
    """What was learned of one NATS server."""

    name: str
    syncs: bool
    streams: frozenset[tuple[str, str]]


async def streams_sync(monitor_urls: Sequence[str], streams: Mapping[str, StreamState]) -> bool | None:
    """True if every server that holds one of the streams syncs, False if any does not, else None."""
    if not monitor_urls:
        return None
    async with httpx.AsyncClient(trust_env=False) as client:
        servers = [s for s in await asyncio.gather(*(_ask(client, url) for url in monitor_urls)) if s]
    verdict: bool | None = True
    for name, state in streams.items():
        # Another deployment may use the very same names, but did not create its stream in the same instant.
        holding = [server for server in servers if (name, state.created) in server.streams]
        if not all(server.syncs for server in holding):
            return False
        if not holding or not state.servers <= {server.name for server in holding}:
            verdict = None
    return verdict


async def _ask(client: httpx.AsyncClient, url: str) -> _Server | None:
    try:
        async with asyncio.timeout(_TIMEOUT_SECONDS):
            varz = msgspec.json.decode(await _get(client, f"{url}/varz"), type=_Varz)
            jsz = msgspec.json.decode(await _get(client, f"{url}/jsz?streams=true"), type=_Jsz)
    except (TimeoutError, httpx.HTTPError, httpx.InvalidURL, msgspec.DecodeError) as error:
        log.debug("a NATS monitoring port gave no usable answer: %s", type(error).__name__)
        return None
    if varz.server_id != jsz.server_id:
        return None
    streams = (stream for account in jsz.account_details for stream in account.stream_detail)
    return _Server(varz.server_name, jsz.config.sync_always, frozenset((s.name, s.created) for s in streams))


async def _get(client: httpx.AsyncClient, url: str) -> bytes:
    return (await client.get(url)).raise_for_status().content
