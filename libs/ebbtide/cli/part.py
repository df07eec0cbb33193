"""`ebbtide part`."""

import asyncio

import click

from ebbtide.admin.commands import command
from ebbtide.cli.context import operator, settings
from ebbtide.cli.terminal import counted, plain


@click.group()
def part() -> None:
    """Act on one part."""


@part.command("set-aside")
@click.argument("name", metavar="PART")
@click.option("--reason", required=True, help="Recorded with the loss.")
def set_aside(name: str, reason: str) -> None:
    """Give up on a part that has no good copy. Its bytes stay, and the rest of the log moves on."""
    request = {"part": name.rpartition("/")[2], "reason": reason, "by": operator()}
    answer = asyncio.run(command(settings(), "pruner", "part-set-aside", request))
    lost = counted(answer["unarchived_records"], "record")
    click.echo(plain(f"Set aside {request['part']}. {lost} in it had no archive copy."))
    if answer["unarchived_records"]:
        click.echo("Reads of their executions now answer that they are incomplete.")
