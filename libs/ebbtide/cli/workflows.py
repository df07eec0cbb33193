"""`ebbtide workflows`."""

import click
import msgspec

from ebbtide.cli.context import api_get
from ebbtide.cli.terminal import plain, print_json

_COUNTS = ("executions", "running", "archived", "expired", "erased")


@click.command()
@click.option("--json", "as_json", is_flag=True, help="Print a JSON object a line.")
def workflows(as_json: bool) -> None:
    """List every workflow that was ever seen, with its counts."""
    cursor: str | None = ""
    while cursor is not None:
        page = api_get("/api/workflows", cursor=cursor)
        if not as_json and not cursor:
            click.echo("".join(f"{name:>11}" for name in _COUNTS) + "  workflow")
        for each in page["workflows"]:
            if as_json:
                print_json(msgspec.json.encode(each))
            else:
                click.echo(
                    "".join(f"{each[name]:>11,}" for name in _COUNTS) + f"  {plain(each['workflow'] or '-')}"
                )
        cursor = page["next"]
