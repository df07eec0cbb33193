"""`ebbtide erase`."""

import asyncio
import sys

import click

from ebbtide.admin.commands import command
from ebbtide.cli.context import operator, settings
from ebbtide.cli.terminal import plain
from ebbtide.domain.errors import UsageError


@click.command()
@click.argument("execution_id", metavar="ID")
@click.option("--reason", required=True, help="Recorded for ever, so put no personal data in it.")
@click.option("--by", help="Who decides. By default, this user and host.")
@click.option("--yes", is_flag=True, help="Do not ask.")
def erase(execution_id: str, reason: str, by: str | None, yes: bool) -> None:
    """Remove an execution from every store, for good. The id is exact, never a pattern."""
    if not yes and not sys.stdin.isatty():
        raise UsageError("erasure can't be undone: add --yes")
    if not yes:
        click.confirm(plain(f"Erase {execution_id} from every store, for good?"), abort=True)
    request = {"execution_id": execution_id, "reason": reason, "by": by or operator()}
    answer = asyncio.run(command(settings(), "expirer", "erase", request))
    click.echo(plain(f"Erased {execution_id}: reads now answer 410."))
    for referrer in answer["pointed_to_by"]:
        click.echo(plain(f"  {referrer} points to it"))
    for note in answer["notes"]:
        click.echo(plain(note))
    click.echo("`ebbtide status` shows what is left in the stores, until ErasureCompleted is published.")
