"""Replacing a log's streams, for a restore that has noted in the hot store that it has read them out."""

from contextlib import suppress

from ebbtide.bus.connection import Connection
from ebbtide.bus.destructive import unlock
from ebbtide.bus.jetstream import JetStream
from ebbtide.bus.names import Names
from ebbtide.bus.provision import make_held_lifecycle, make_held_tail
from ebbtide.bus.stream import BusError, NoStream
from ebbtide.config.settings import Settings
from ebbtide.domain.errors import Halted, HaltReason
from ebbtide.domain.identity import Identity
from ebbtide.markers.restore_note import RestoreStage, read_restore
from ebbtide.stores.base import Reader


async def start_afresh(
    connection: Connection, settings: Settings, identity: Identity, after: list[int], hot: Reader
) -> None:
    """Replace the streams by empty ones, closed to producers and services, with each tail moved forward."""
    names = Names(settings.log)
    lifecycle = JetStream(connection, names.lifecycle_stream)
    tails = [JetStream(connection, names.tail_stream(shard)) for shard in range(settings.shard_count)]
    note, held = await read_restore(hot), identity.incarnation
    with suppress(NoStream):
        held = (await lifecycle.state()).metadata.get("incarnation", "")
    if note is None or note.stage != RestoreStage.ANNOUNCING or held not in (note.replaces, note.incarnation):
        raise Halted(
            HaltReason.REWIND, f"{hot.name} has no note of a restore that has read these streams out"
        )
    for stream in (lifecycle, *tails):
        await unlock(stream).delete()
    for shard, (tail, last) in enumerate(zip(tails, after, strict=True)):
        await make_held_tail(connection, settings, shard)
        await unlock(tail).purge(below=last + 1)
        if (found := (await tail.state()).last) != last:
            raise BusError(f"NATS did not move {tail.name} forward to message {last}; it is at {found}")
    await make_held_lifecycle(connection, settings, identity)
