"""`ebbtide abandon`."""

import asyncio
from contextlib import suppress

import click

from ebbtide.bus.commands import send_command
from ebbtide.cli.context import operator, settings
from ebbtide.cli.seal import request_seal
from ebbtide.cli.terminal import plain
from ebbtide.domain.errors import EbbtideError


@click.command()
@click.argument("execution_id", metavar="ID")
@click.option("--reason", default="", help="Recorded in the event's body.")
def abandon(execution_id: str, reason: str) -> None:
    """End a running execution with a recorded event, so that it is archived like any other."""
    request = {"execution_id": execution_id, "reason": reason, "by": operator()}
    asyncio.run(send_command(settings(), "abandon", request))
    with suppress(EbbtideError):  # The event is durable, and will be sealed with the next ones.
        request_seal()
    click.echo(plain(f"Abandoned {execution_id}. Its retention window starts now."))
