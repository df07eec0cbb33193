import asyncio

import click

from ebbtide.cli.context import settings
from ebbtide.cli.terminal import counted


@click.command()
@click.option("--force", is_flag=True, help="First write the note of the last seal anew, if it is damaged.")
def seal(force: bool) -> None:
    """Cut the unsealed tail into parts now, without waiting for its size or age."""
    click.echo(request_seal(force))


def request_seal(force: bool = False) -> str:
    """Ask the sealer, and return its answer as a sentence."""
    from ebbtide.bus.commands import send_command  # Slow to import, and a dry run never needs it.

    answer = asyncio.run(send_command(settings(), "seal", {"force": force}, timeout_seconds=30))
    if not answer["sealed_parts"]:
        return "Everything is sealed already."
    records, parts = counted(answer["sealed_records"], "record"), counted(answer["sealed_parts"], "part")
    return f"Sealed {records} into {parts}."
