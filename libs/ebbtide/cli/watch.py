import asyncio
import os
import signal
import sys
from collections.abc import AsyncIterator

import click
import msgspec

from ebbtide.bus.stream import Message, NoStream
from ebbtide.cli.context import settings
from ebbtide.cli.terminal import complain, plain, print_json
from ebbtide.domain.errors import EbbtideError
from ebbtide_client.bus.link import Link
from ebbtide_client.bus.settings import nats_settings
from ebbtide_client.bus.subscription import Subscription
from ebbtide_client.errors import FactsTrimmed, LogRestored, Unavailable
from ebbtide_client.session import RETRY_SECONDS

_VALUE_CHARACTERS = 80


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
    """Each fact was flushed as it was printed, and a nameless subscription leaves nothing to clean up."""
    os._exit(0)


async def _watch(replay: bool, limit: int | None, as_json: bool) -> None:
    link, seen = Link(nats_settings(dict(settings()))), 0
    try:
        async for message in _facts(link, "oldest" if replay else "new"):
            if as_json:
                print_json(_as_json(message))
            else:
                click.echo(_as_text(message))
            sys.stdout.flush()
            if (seen := seen + 1) == limit:
                return
    except Unavailable as error:
        if error.code == NoStream.code:
            raise
        raise EbbtideError(f"{error}; start it with `ebbtide up`, or set EBBTIDE_NATS_URL") from None
    finally:
        await link.close()


async def _facts(link: Link, start: str) -> AsyncIterator[Message]:
    """Undecoded, so that a fact of a later release, or an unreadable one, is shown too."""
    # A wrong address should fail at once, but a restart is worth waiting for.
    hasty, patient = (Subscription(link, lambda each, _: each, None, wait) for wait in (0, RETRY_SECONDS))
    position = await hasty.begin(start)
    shown = position.sequence
    click.echo(f"Watching {link.names.log}.lifecycle.>", err=True)
    while True:
        try:
            async for message in patient.facts(position, follow=True):
                if message.sequence > shown:
                    shown = message.sequence
                    yield message
            return
        except FactsTrimmed:
            complain("Warning", "facts are missing here: they were trimmed before they were read")
            position = await patient.begin("oldest")
        except LogRestored:
            position = await patient.begin("new")
            shown = position.sequence
            complain("Warning", "facts may be missing here: the log was restored or replaced")


def _as_json(message: Message) -> bytes:
    try:
        data: object = msgspec.Raw(msgspec.json.format(message.data.decode(), indent=-1))
    except (msgspec.DecodeError, UnicodeError):
        data = message.data.decode(errors="replace")
    attributes = {name: message.headers.get(f"ce-{name}") for name in ("type", "id", "time")}
    return msgspec.json.encode({**attributes, "subject": message.subject, "data": data})


def _as_text(message: Message) -> str:
    try:
        fields = msgspec.json.decode(message.data, type=dict[str, object])
    except (msgspec.DecodeError, UnicodeError):
        fields = {"unreadable": message.data}
    time = message.headers.get("ce-time", "")[:19]
    details = " ".join(f"{name}={_brief(value)}" for name, value in fields.items())
    return plain(f"{time}Z  {message.subject.split('.')[2]:<18}  {details}")


def _brief(value: object) -> str:
    if isinstance(value, list):
        return f"[{len(value)}]"
    text = "{...}" if isinstance(value, dict) else str(value)
    return text if len(text) <= _VALUE_CHARACTERS else text[:_VALUE_CHARACTERS] + "..."
