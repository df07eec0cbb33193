"""`ebbtide hold`."""

import asyncio
from collections.abc import Callable

import click
import msgspec

from ebbtide.admin.commands import command
from ebbtide.cli.context import api_get, operator, settings
from ebbtide.cli.terminal import plain, print_json
from ebbtide.domain.errors import UsageError


@click.group()
def hold() -> None:
    """Keep executions, whatever a policy or an erasure says."""


def _target_options(function: Callable[..., None]) -> Callable[..., None]:
    function = click.option("--by", help="Who decides. By default, this user and host.")(function)
    function = click.option("--reason", required=True, help="Recorded in the audit trail.")(function)
    function = click.option(
        "--workflow", metavar="PATTERN", help="In place of an id; * stands for any text."
    )(function)
    return click.argument("execution_id", metavar="[ID]", required=False)(function)


@hold.command()
@_target_options
def place(execution_id: str | None, workflow: str | None, reason: str, by: str | None) -> None:
    """Place a hold on an execution, or on a workflow pattern. It returns once the hold is durable."""
    click.echo(plain("Placed a hold on " + _send("hold-place", execution_id, workflow, reason, by)))


@hold.command()
@_target_options
def release(execution_id: str | None, workflow: str | None, reason: str, by: str | None) -> None:
    """Release a hold."""
    click.echo(plain("Released the hold on " + _send("hold-release", execution_id, workflow, reason, by)))


@hold.command("list")
@click.option("--json", "as_json", is_flag=True, help="Print a JSON object a line.")
def list_holds(as_json: bool) -> None:
    """List the holds in force."""
    for each in api_get("/api/holds")["holds"]:
        if as_json:
            print_json(msgspec.json.encode(each))
        else:
            click.echo(plain("{placed_at}  {on} {target}  by {by}: {reason}".format(**each)))


def _send(name: str, execution_id: str | None, workflow: str | None, reason: str, by: str | None) -> str:
    if (execution_id is None) == (workflow is None):
        raise UsageError("give either an id or --workflow PATTERN")
    on, target = ("execution", execution_id) if workflow is None else ("workflow", workflow)
    request = {"on": on, "target": target, "reason": reason, "by": by or operator()}
    answer = asyncio.run(command(settings(), "expirer", name, request))
    return " ".join([f"{on} {target}.", *answer["notes"]])
