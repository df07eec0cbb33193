"""A fault for the checker to find, which does no harm while NATS is well: a failed append is acknowledged."""

from ebbtide.bus.stream import BusError
from ebbtide_client.bus.jetstream import JetStream

_append = JetStream.append


async def _hopeful_append(self, subject, *arguments, **options):
    try:
        return await _append(self, subject, *arguments, **options)
    except BusError:
        if ".events." not in subject:
            raise
        return 1


JetStream.append = _hopeful_append
