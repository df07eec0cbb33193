"""`ebbtide init`."""

import asyncio

import click

from ebbtide.admin.initialise import initialise
from ebbtide.cli.context import service_settings
from ebbtide.cli.terminal import complain


@click.command()
@click.option(
    "--new-archive", is_flag=True, help="Accept an empty or older archive in place of one that is lost."
)
@click.option("--new-hot", is_flag=True, help="Accept an empty hot store in place of one that is lost.")
@click.option(
    "--new-replica", is_flag=True, help="Accept an empty directory in place of a replica that is lost."
)
def init(new_archive: bool, new_hot: bool, new_replica: bool) -> None:
    """Create or update the streams, store markers and tables. It is safe to repeat."""
    given = service_settings()
    for warning in asyncio.run(
        initialise(given, new_archive=new_archive, new_hot=new_hot, new_replica=new_replica)
    ):
        complain("Warning", warning)
    click.echo(f"The log {given.log} is ready.")
