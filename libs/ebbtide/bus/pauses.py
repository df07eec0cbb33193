"""A service's pause: a message in the lifecycle stream, which holds for every instance and any restart."""

from contextlib import suppress

import msgspec

from ebbtide.bus.bus import Bus
from ebbtide.domain.errors import EbbtideError

PAUSES = "pauses"


class Paused(EbbtideError):
    """The work was refused because its service is paused."""

    code = "paused"


class Pause(msgspec.Struct, frozen=True):
    """Whether a service is paused, by whom and why."""

    paused: bool
    by: str
    reason: str = ""


async def set_pause(bus: Bus, service: str, pause: Pause) -> None:
    await bus.lifecycle.stream.append(bus.names.commits(PAUSES, service), msgspec.json.encode(pause))


async def read_pause(bus: Bus, service: str) -> Pause | None:
    """Return the pause that is in force."""
    message = await bus.lifecycle.stream.last_on(bus.names.commits(PAUSES, service))
    with suppress(msgspec.DecodeError):
        pause = msgspec.json.decode(message.data, type=Pause) if message else None
        return pause if pause and pause.paused else None
    return Pause(True, "an unreadable message")


async def refuse_if_paused(bus: Bus, service: str, *, force: bool | None = None) -> None:
    """`force` is None for work that has no way to override a pause."""
    if not force and (pause := await read_pause(bus, service)):
        why = f" ({pause.reason})" if pause.reason else ""
        override = "" if force is None else ", or add --force"
        raise Paused(f"the {service} was paused by {pause.by}{why}; run `ebbtide resume {service}`{override}")
