"""Trying NATS permissions with messages that the server never delivers.

The server checks a publish's permission first, and then refuses a reply subject that is reserved for itself.
Which of the two refusals comes back tells whether the user may publish, and no stream or subscriber sees it.
"""

import asyncio
import secrets
from collections.abc import Iterable
from dataclasses import dataclass

from ebbtide.bus.connection import Connection
from ebbtide.bus.stream import BusError

_RESERVED_REPLY = "$JS.ACK.ebbtide-check"
_TIMEOUT_SECONDS = 10
_API = "$JS.API."
# No other request of the API is sent, in any form. Its permission is only looked up.
_CANNOT_DESTROY = (
    "STREAM.INFO.",
    "STREAM.MSG.GET.",
    "STREAM.CREATE.",
    "CONSUMER.CREATE.",
    "CONSUMER.MSG.NEXT.",
)


@dataclass(frozen=True, slots=True)
class Trial:
    """A message that is sent only to learn whether the user may publish to its subject."""

    subject: str
    body: bytes
    headers: dict[str, str]


def trial_of(pattern: str) -> Trial | None:
    """Return a message that would do nothing even if it were delivered; None if the subject is not tried."""
    if pattern.startswith(_API) and not pattern.removeprefix(_API).startswith(_CANNOT_DESTROY):
        return None
    name = f"check-{secrets.token_hex(8)}"
    subject = ".".join(name if token in ("*", ">") else token for token in pattern.split("."))
    return Trial(subject, b"{", {"Nats-Expected-Stream": name})


async def refused(
    connection: Connection, harmless: str, publish: Iterable[str], subscribe: Iterable[str]
) -> tuple[list[str], list[str]]:
    """Return the patterns that are denied, of each kind. `harmless` is a request that only reads."""
    client, epoch = connection.client, connection.epoch
    with connection.refusals() as refusals, connection.answering(harmless):

        async def permitted(trial: Trial) -> bool:
            if connection.epoch != epoch or not connection.connected:
                raise BusError("the connection changed, and the new server is not known to drop a trial")
            await client.publish(trial.subject, trial.body, _RESERVED_REPLY, trial.headers)
            return _RESERVED_REPLY.lower() in await answer()

        async def answer() -> str:
            async with asyncio.timeout(_TIMEOUT_SECONDS):
                return (await refusals.get()).lower()

        probe = Trial(harmless, b"", {})
        # Nothing else is sent until this server has shown that it drops such messages.
        if not await permitted(probe):
            raise BusError(f"the user may not publish to {harmless}")
        unpublished = [each for each in publish if (trial := trial_of(each)) and not await permitted(trial)]
        unsubscribed = []
        for pattern in subscribe:
            # Without a queue group it takes no command away from a service.
            await (await client.subscribe(pattern)).unsubscribe()
            # A permitted subscription gets no answer, so the first one is then the probe's.
            if not await permitted(probe):
                unsubscribed.append(pattern)
                await answer()
    return unpublished, unsubscribed
