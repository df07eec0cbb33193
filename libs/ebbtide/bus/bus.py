"""A log's streams, as a service sees them."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass

from ebbtide.bus.connection import Connection
from ebbtide.bus.jetstream import JetStream
from ebbtide.bus.lifecycle import Lifecycle
from ebbtide.bus.names import Names
from ebbtide.bus.stream import NoStream, Stream
from ebbtide.config.settings import Settings
from ebbtide.domain.clock import Clock
from ebbtide.domain.errors import NewerFormat, UsageError
from ebbtide.domain.identity import FORMAT_VERSION, Identity
from ebbtide_client.rules.messages import Limits as Limits

WANTED_MAX_PAYLOAD = 8 * 1024 * 1024


@dataclass(frozen=True, slots=True)
class Bus:
    """The streams of one log."""

    names: Names
    identity: Identity
    limits: Limits
    tails: list[Stream]
    lifecycle: Lifecycle
    workers: Stream
    sources: Stream | None = None
    """The collector's checkpoints."""


@asynccontextmanager
async def connected(settings: Settings, name: str, timeout_seconds: float = 3) -> AsyncIterator[Connection]:
    connection = Connection(settings, name)
    try:
        await connection.open(timeout_seconds)
        yield connection
    finally:
        await connection.close()


async def open_bus(connection: Connection, settings: Settings, clock: Clock) -> Bus:
    """Raises NoStream before `ebbtide init` has run."""
    lifecycle = JetStream(connection, Names(settings.log).lifecycle_stream)
    if (await lifecycle.state()).metadata.get("restoring") == "yes":
        raise NoStream("the log is being restored; if that was cut short, run `ebbtide restore` again")
    return bus_of(connection, settings, await read_identity(lifecycle, settings), clock)


async def open_any_bus(connection: Connection, settings: Settings, clock: Clock) -> Bus:
    """For an operator, who need not know the shard count."""
    state = await JetStream(connection, Names(settings.log).lifecycle_stream).state()
    return await open_bus(
        connection, settings.with_changes(shard_count=int(state.metadata.get("shard_count", 1))), clock
    )


def bus_of(connection: Connection, settings: Settings, identity: Identity, clock: Clock) -> Bus:
    names = Names(settings.log)
    lifecycle = JetStream(connection, names.lifecycle_stream)
    return Bus(
        names,
        identity,
        Limits(connection.client.max_payload),
        [JetStream(connection, names.tail_stream(shard)) for shard in range(settings.shard_count)],
        Lifecycle(lifecycle, names, clock, identity.shard_count),
        JetStream(connection, names.workers_stream),
        JetStream(connection, names.sources_stream),
    )


def describe_identity(identity: Identity) -> dict[str, str]:
    return {
        "log_id": identity.log_id,
        "incarnation": identity.incarnation,
        "generation": str(identity.generation),
        "read_only": "yes" if identity.read_only else "no",
        "shard_count": str(identity.shard_count),
        "format": str(FORMAT_VERSION),
    }


async def read_identity(lifecycle: Stream, settings: Settings) -> Identity:
    metadata = (await lifecycle.state()).metadata
    if "log_id" not in metadata:
        raise UsageError(
            f"the stream {lifecycle.name} was not made by `ebbtide init`; set another EBBTIDE_LOG"
        )
    if int(metadata["format"]) > FORMAT_VERSION:
        raise NewerFormat(f"the log has format {metadata['format']}; this release reads {FORMAT_VERSION}")
    identity = Identity(
        metadata["log_id"],
        int(metadata["shard_count"]),
        metadata["incarnation"],
        int(metadata.get("generation", 0)),
        metadata.get("read_only") == "yes",
    )
    if identity.shard_count != settings.shard_count:
        raise UsageError(
            f"EBBTIDE_SHARD_COUNT is {settings.shard_count}, but the log was created with "
            f"{identity.shard_count}, and that can't change"
        )
    return identity
