import asyncio
import os
import signal
import sys

import click
import msgspec
import nats
from faststream.nats.security import parse_security
from nats.aio.client import Client
from nats.aio.msg import Msg
from nats.aio.subscription import Subscription
from nats.js.errors import NotFoundError

from ebbtide.bus.credentials import inbox_prefix, security_of
from ebbtide.cli.context import settings
from ebbtide.cli.terminal import complain, plain, print_json
from ebbtide.domain.errors import EbbtideError

_VALUE_CHARACTERS = 80
_RECONNECT_ATTEMPTS = 60


@click.command()
@click.option("--replay", is_flag=True, help="Begin with the oldest fact that is still kept.")
@click.option("--limit", type=click.IntRange(min=1), metavar="N", help="Stop after this many facts.")
@click.option("--json", "as_json", is_flag=True, help="Print whole facts, one a line.")
def watch(replay: bool, limit: int | None, as_json: bool) -> None:
    """Print lifecycle facts as they happen, until Ctrl-C."""
    # nats-py can swallow the cancellation by which asyncio would pass Ctrl-C on.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, _leave)
    asyncio.run(_watch(replay, limit, as_json))


def _leave(*_: object) -> None:
    """Each fact was flushed as it was printed, and a plain subscription leaves nothing to clean up."""
    os._exit(0)


async def _watch(replay: bool, limit: int | None, as_json: bool) -> None:
    client = await _connect()
    try:
        subscription = await _subscribe(client, settings().log, replay)
        click.echo(f"Watching {settings().log}.lifecycle.>", err=True)
        seen = 0
        async for message in subscription.messages:
            if as_json:
                print_json(_as_json(message))
            else:
                click.echo(_as_text(message))
            sys.stdout.flush()
            if (seen := seen + 1) == limit:
                return
        raise EbbtideError("the connection to NATS was lost")
    except nats.errors.Error as error:
        raise EbbtideError(f"NATS failed: {error}") from None
    finally:
        await client.close()


async def _connect() -> Client:
    async def warn(error: Exception) -> None:
        # A denied permission and facts dropped for a slow reader are reported nowhere else.
        if client.is_connected:
            complain("Warning", f"facts may be missing here: {error}")

    async def warn_of_gap() -> None:
        complain("Warning", "NATS was away, and facts may be missing here")

    client = Client()
    try:
        await client.connect(
            settings().nats_url.split(","),
            inbox_prefix=inbox_prefix(settings()),
            **parse_security(security_of(settings())),
            error_cb=warn,
            reconnected_cb=warn_of_gap,
            max_reconnect_attempts=1,
            reconnect_time_wait=1,
        )
    except (nats.errors.Error, OSError) as error:
        raise EbbtideError(
            f"can't reach NATS ({error}); start it with `ebbtide up`, or set EBBTIDE_NATS_URL"
        ) from None
    # A wrong address should fail at once, but a restart is worth waiting for.
    client.options["max_reconnect_attempts"] = _RECONNECT_ATTEMPTS
    return client


async def _subscribe(client: Client, log: str, replay: bool) -> Subscription:
    subject = f"{log}.lifecycle.>"
    if not replay:
        subscription = await client.subscribe(subject)
        await client.flush()
        return subscription
    try:
        return await client.jetstream().subscribe(subject, stream=f"{log}-lifecycle", ordered_consumer=True)
    except NotFoundError:
        raise EbbtideError(f"NATS has no stream {log}-lifecycle; run `ebbtide init`") from None


def _as_json(message: Msg) -> bytes:
    headers = message.headers or {}
    try:
        data: object = msgspec.Raw(msgspec.json.format(message.data.decode(), indent=-1))
    except (msgspec.DecodeError, UnicodeError):
        data = message.data.decode(errors="replace")
    attributes = {name: headers.get(f"ce-{name}") for name in ("type", "id", "time")}
    return msgspec.json.encode({**attributes, "subject": message.subject, "data": data})


def _as_text(message: Msg) -> str:
    try:
        fields = msgspec.json.decode(message.data, type=dict[str, object])
    except (msgspec.DecodeError, UnicodeError):
        fields = {"unreadable": message.data}
    time = (message.headers or {}).get("ce-time", "")[:19]
    details = " ".join(f"{name}={_brief(value)}" for name, value in fields.items())
    return plain(f"{time}Z  {message.subject.split('.')[2]:<18}  {details}")


def _brief(value: object) -> str:
    if isinstance(value, list):
        return f"[{len(value)}]"
    text = "{...}" if isinstance(value, dict) else str(value)
    return text if len(text) <= _VALUE_CHARACTERS else text[:_VALUE_CHARACTERS] + "..."
