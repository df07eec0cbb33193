"""Creating and updating a log's streams."""

from typing import Any

from ebbtide.bus.bus import Limits, describe_identity
from ebbtide.bus.connection import ApiError, Connection
from ebbtide.bus.names import Names
from ebbtide.domain.errors import UsageError
from ebbtide.domain.identity import Identity
from ebbtide.runtime.settings import Settings

_NO_STREAM = 10059
_HEADER_BYTES = 4096
_HEARTBEAT_NANOSECONDS = 24 * 3600 * 10**9


async def provision(connection: Connection, settings: Settings, identity: Identity) -> None:
    """The lifecycle stream comes last: once it exists, services start, and the log is whole."""
    names = Names(settings.log)
    for shard in range(settings.shard_count):
        await provision_tail(connection, settings, shard)
    await _put_stream(
        connection,
        settings,
        name=names.workers_stream,
        subjects=[names.worker("*", "*")],
        discard="old",
        max_msgs_per_subject=1,
        max_age=_HEARTBEAT_NANOSECONDS,
    )
    await _put_stream(
        connection,
        settings,
        name=names.lifecycle_stream,
        subjects=[names.fact("*", "*"), names.commits("*", "*")],
        metadata=describe_identity(identity),
    )


async def provision_tail(connection: Connection, settings: Settings, shard: int) -> None:
    names = Names(settings.log)
    await _put_stream(
        connection,
        settings,
        name=names.tail_stream(shard),
        subjects=[names.events(shard)],
        max_bytes=settings.tail_max_bytes,
        max_msg_size=Limits(connection.client.max_payload).message_bytes + _HEADER_BYTES,
    )


async def _put_stream(connection: Connection, settings: Settings, name: str, **options: Any) -> None:
    # Never with `first_seq`: a server that is killed then wipes such a stream when it restarts.
    config: dict[str, Any] = {
        "name": name,
        "storage": "file",
        "retention": "limits",
        "discard": "new",
        "max_age": 0,
        "max_msgs": -1,
        "num_replicas": settings.nats_replicas,
    } | options
    try:
        current = await connection.api(f"STREAM.INFO.{name}")
    except ApiError as error:
        if error.number != _NO_STREAM:
            raise
        operation = "CREATE"
    else:
        if all(current["config"].get(option) == value for option, value in config.items()):
            return
        held = current["state"]["bytes"]
        # The server would meet a smaller limit by dropping the oldest messages, sealed or not.
        if 0 < config.get("max_bytes", -1) < held:
            raise UsageError(
                f"EBBTIDE_TAIL_MAX_BYTES is {config['max_bytes']:,}, but {name} holds {held:,} bytes; "
                "let it drain under the old limit first"
            )
        operation, config = "UPDATE", current["config"] | config
    try:
        await connection.api(f"STREAM.{operation}.{name}", config)
    except ApiError as error:
        raise UsageError(
            f"the stream {name} can't be set up. {error}. "
            "Check EBBTIDE_NATS_REPLICAS and EBBTIDE_TAIL_MAX_BYTES."
        ) from None
