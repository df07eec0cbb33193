"""`ebbtide rebuild-views`."""

import asyncio

import click

from ebbtide.admin.commands import commanding
from ebbtide.cli.context import settings
from ebbtide.cli.progress import progress
from ebbtide.cli.terminal import counted
from ebbtide.config.settings import Settings


@click.command("rebuild-views")
def rebuild_views() -> None:
    """Build the views again from the facts, and from a snapshot where those were trimmed."""
    click.echo(f"Rebuilt the views, through {counted(asyncio.run(rebuild(settings())), 'fact')}.")


async def rebuild(given: Settings) -> int:
    async with commanding(given) as commander:
        answer = await commander.call("projector", "rebuild-views", {})
        with progress("Rebuilding") as show:
            while answer["position"] < answer["target"]:
                show(answer["position"], answer["target"])
                answer = await commander.call("projector", "advance-views", {})
    return int(answer["position"])
