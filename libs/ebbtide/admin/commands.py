"""Sending an operator's command to a service, or standing in for one that is not running."""

import os
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from random import SystemRandom

import msgspec

from ebbtide.bus.bus import connected, open_bus
from ebbtide.bus.commands import CommandFailed, Json, request
from ebbtide.bus.connection import Connection
from ebbtide.config.settings import Settings, check_flags
from ebbtide.runtime.clock import SystemClock
from ebbtide.runtime.context import Context
from ebbtide.runtime.service import Worker, find_service
from ebbtide.telemetry.metrics import Metrics

_TIMEOUT_SECONDS = 900


class Commander:
    """Sends commands to the services."""

    def __init__(self, settings: Settings, connection: Connection, resources: AsyncExitStack) -> None:
        self._settings = settings
        self._connection = connection
        self._resources = resources
        self._stand_ins: dict[str, Worker] = {}

    async def call(self, service: str, name: str, body: Json) -> Json:
        if service not in self._stand_ins:
            try:
                return await request(self._connection, self._settings.log, name, body, _TIMEOUT_SECONDS)
            except CommandFailed as error:
                if error.code != "no_service":
                    raise
                self._stand_ins[service] = await self._stand_in(service)
        reply: Json = msgspec.to_builtins(await self._stand_ins[service].commands()[name](body))
        return reply

    async def _stand_in(self, name: str) -> Worker:
        """Whoever has a service's settings, and so its access, can do what it would."""
        service, clock = find_service(name), SystemClock()
        if any(getattr(self._settings, needed) is None for needed in service.needs):
            raise CommandFailed(
                "no_service", f"the {name} is not running: start it, or give this its settings"
            )
        check_flags(self._settings, os.environ)
        bus = await open_bus(self._connection, self._settings, clock)
        return await service.build(
            Context(self._settings, bus, Metrics(name), clock, SystemRandom(), self._resources, once=True)
        )


@asynccontextmanager
async def commanding(settings: Settings) -> AsyncIterator[Commander]:
    async with connected(settings, "cli") as connection, AsyncExitStack() as resources:
        yield Commander(settings, connection, resources)


async def command(settings: Settings, service: str, name: str, body: Json) -> Json:
    async with commanding(settings) as commander:
        return await commander.call(service, name, body)
