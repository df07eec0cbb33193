"""Stores and streams with the power to destroy, which tests need to set a scene or to try a back end."""

from contextlib import asynccontextmanager

from ebbtide.bus import destructive as streams
from ebbtide.config.urls import parse_store_url
from ebbtide.deletion import streams as restoring
from ebbtide.markers.restore_note import RestoreNote, note_restore
from ebbtide.stores.destructive import unlock
from ebbtide.stores.factory import open_writer
from ebbtide.stores.handles import WriteHandle
from ebbtide.stores.retry import Retry
from ebbtide.telemetry.metrics import Metrics
from tests.soak.simulation.memory import MemoryBackend


@asynccontextmanager
async def open_deleter(*args, **options):
    async with open_writer(*args, **options) as store:
        yield unlock(store)


async def purge(stream, below, subject=None):
    await streams.unlock(stream).purge(below, subject)


async def start_afresh(log, identity, after):
    """Replace a log's streams, as a restore does once it has read them out."""
    hot = WriteHandle(parse_store_url("s3://hot"), MemoryBackend(), Metrics("test").stores, Retry())
    replaces = log.bus.identity.incarnation
    await note_restore(hot, RestoreNote(identity.incarnation, after, [], [], replaces, "announcing"))
    await restoring.start_afresh(log.connection, log.settings, identity, after, hot)
