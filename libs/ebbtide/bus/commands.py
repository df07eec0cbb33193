"""Operators' commands: one request on `<log>.commands.<name>`, and one reply."""

import logging
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

import msgspec
import nats.errors

from ebbtide.bus.bus import connected
from ebbtide.bus.connection import Connection
from ebbtide.bus.names import Names
from ebbtide.config.settings import Settings
from ebbtide.domain.errors import EbbtideError, UsageError
from ebbtide.domain.findings import Check, Page

log = logging.getLogger(__name__)

Json = dict[str, Any]
Handler = Callable[[Json], Awaitable[Json]]
T = TypeVar("T")


class CommandFailed(EbbtideError):
    """A service answered a command with an error."""

    def __init__(self, code: str, detail: str) -> None:
        super().__init__(detail)
        self.code = code


def arguments(request: Json, shape: type[T]) -> T:
    try:
        return msgspec.convert(request, shape)
    except msgspec.ValidationError as error:
        raise UsageError(f"the command is malformed: {error}") from None


def paged(verify: Callable[[Check], Awaitable[Page]]) -> Handler:
    async def handler(request: Json) -> Json:
        return dict(msgspec.to_builtins(await verify(arguments(request, Check))))

    return handler


async def answer(handler: Handler, body: bytes) -> bytes:
    """Run a command, and return its reply. A failure is a reply too, or the operator would only time out."""
    try:
        reply = await handler(msgspec.json.decode(body or b"{}", type=Json))
    except msgspec.DecodeError as error:
        reply = {"error": UsageError.code, "detail": f"a command is a JSON object ({error})"}
    except EbbtideError as error:
        reply = {"error": error.code, "detail": str(error)}
    except Exception as error:
        log.exception("a command failed")
        reply = {"error": "internal", "detail": f"{type(error).__name__}; see the service's log"}
    return msgspec.json.encode(reply)


async def request(
    connection: Connection, log_name: str, name: str, body: Json, timeout_seconds: float
) -> Json:
    subject = Names(log_name).command(name)
    with connection.answering(subject):
        try:
            message = await connection.client.request(subject, msgspec.json.encode(body), timeout_seconds)
        except nats.errors.NoRespondersError:
            raise CommandFailed("no_service", f"no running service answers `{name}` on {subject}") from None
    reply = msgspec.json.decode(message.data, type=Json)
    if reply.get("error") == UsageError.code:
        raise UsageError(reply["detail"])
    if "error" in reply:
        raise CommandFailed(reply["error"], reply["detail"])
    return reply


async def send_command(settings: Settings, name: str, body: Json, timeout_seconds: float = 30) -> Json:
    async with connected(settings, "cli") as connection:
        return await request(connection, settings.log, name, body, timeout_seconds)
