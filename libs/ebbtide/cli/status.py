"""`ebbtide status`."""

import sys
import time

import click
import msgspec

from ebbtide.cli.context import api_get
from ebbtide.cli.status_text import status_lines
from ebbtide.cli.terminal import complain, plain, print_json
from ebbtide.client.connection import Refused
from ebbtide_client.errors import Unavailable

_WATCH_SECONDS = 2


@click.command()
@click.option("--json", "as_json", is_flag=True, help="Print the api's answer.")
@click.option("--watch", is_flag=True, help="Print it again every two seconds, until Ctrl-C.")
@click.option("--workflow", help="Narrow the stages, the backlog and the failures to one workflow.")
def status(as_json: bool, watch: bool, workflow: str | None) -> None:
    """Say what is stored where, what waits for what, and what to do about it."""
    _show(as_json, workflow, clear=watch)
    while watch:
        time.sleep(_WATCH_SECONDS)
        try:
            _show(as_json, workflow, clear=True)
        except (Unavailable, Refused) as error:
            complain("Waiting", str(error))


def _show(as_json: bool, workflow: str | None, *, clear: bool) -> None:
    answer = api_get("/api/status", workflow=workflow)
    if as_json:
        print_json(msgspec.json.encode(answer))
    else:
        if clear:
            click.clear()
        click.echo("\n".join(f"{heading:<12}{plain(text)}" for heading, text in status_lines(answer)))
    sys.stdout.flush()
