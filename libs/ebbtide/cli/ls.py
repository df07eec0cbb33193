from typing import Any

import click
import msgspec

from ebbtide.cli.context import api
from ebbtide.cli.terminal import plain, print_json
from ebbtide.client.connection import Refused
from ebbtide.domain.errors import UsageError
from ebbtide.domain.events import OUTCOMES

_HEADINGS = ("EXECUTION", "STATUS", "STARTED", "SOURCE", "WORKFLOW")
_WIDEST_PADDING = 48


@click.command()
@click.option("--workflow", metavar="NAME", help="Only executions of this workflow.")
@click.option("--status", type=click.Choice(["running", *OUTCOMES]))
@click.option("--label", metavar="KEY:VALUE", multiple=True, help="Only those with this label. Repeatable.")
@click.option("--parent-id", metavar="ID", help="Only those that this execution started.")
@click.option("--source", type=click.Choice(["hot", "archive"]))
@click.option("--from", metavar="TIME", help="Only those started from this date or RFC 3339 time on.")
@click.option("--to", metavar="TIME", help="Only those started up to this date or time.")
@click.option("--limit", type=click.IntRange(min=1), metavar="N", help="At most this many; all by default.")
@click.option("--json", "as_json", is_flag=True, help="Print whole summaries, one a line.")
def ls(limit: int | None, as_json: bool, **filters: Any) -> None:
    """List executions, newest first. An execution is listed once it is sealed."""
    widths: list[int] = []
    try:
        with api() as client:
            for page in client.executions(filters, limit):
                if as_json:
                    for summary in page:
                        print_json(summary)
                elif page:
                    widths = _print_rows([_cells(summary) for summary in page], widths)
    except Refused as error:
        if error.status in (400, 422):
            raise UsageError(str(error)) from None
        raise
    if not as_json and not widths:
        click.echo("No execution matches.", err=True)


def _cells(line: bytes) -> tuple[str, ...]:
    summary = msgspec.json.decode(line)
    started = f"{summary['started_at'][:19]}Z"
    cells = (summary["execution_id"], summary["status"], started, summary["source"], summary.get("workflow"))
    return tuple(plain(cell or "-") for cell in cells)


def _print_rows(rows: list[tuple[str, ...]], widths: list[int]) -> list[int]:
    """The first page sets the widths, so that a long listing needs no memory."""
    if not widths:
        rows = [_HEADINGS, *rows]
        widths = [min(max(map(len, column)), _WIDEST_PADDING) for column in zip(*rows, strict=True)]
    for row in rows:
        click.echo("  ".join(map(str.ljust, row, widths)).rstrip())
    return widths
