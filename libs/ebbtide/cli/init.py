"""`ebbtide init`."""

import asyncio
from contextlib import ExitStack
from pathlib import Path

import click

from ebbtide.admin.initialise import initialise
from ebbtide.cli.context import service_settings
from ebbtide.cli.terminal import complain
from ebbtide.local.stopped_system import stopped_system


@click.command()
@click.option(
    "--data-dir",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="The folder of an `ebbtide up` that is stopped. Without it, the NATS and stores of the settings.",
)
@click.option(
    "--new-archive", is_flag=True, help="Accept an empty or older archive in place of one that is lost."
)
@click.option("--new-hot", is_flag=True, help="Accept an empty hot store in place of one that is lost.")
@click.option(
    "--new-replica", is_flag=True, help="Accept an empty directory in place of a replica that is lost."
)
def init(data_dir: Path | None, new_archive: bool, new_hot: bool, new_replica: bool) -> None:
    """Create or update the streams, store markers and tables. It is safe to repeat."""
    with ExitStack() as stack:
        given = service_settings() if data_dir is None else stack.enter_context(stopped_system(data_dir))
        warnings = asyncio.run(
            initialise(given, new_archive=new_archive, new_hot=new_hot, new_replica=new_replica)
        )
    for warning in warnings:
        complain("Warning", warning)
    click.echo(f"The log {given.log} is ready.")
