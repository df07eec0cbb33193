"""`ebbtide retry-failed`, `ebbtide archive` and `ebbtide compact`."""

import asyncio
import re
from contextlib import suppress

import click
from rich.filesize import decimal as size

from ebbtide.admin.commands import command
from ebbtide.cli.context import settings
from ebbtide.cli.seal import request_seal
from ebbtide.cli.terminal import counted, plain
from ebbtide.domain.errors import EbbtideError, UsageError

_UNITS = {"": 1, "s": 1, "m": 60, "h": 3600}
_FORCE = click.option(
    "--force", is_flag=True, help="Override a pause or a setting. Nothing overrides the gate."
)


def _seconds(context: click.Context, option: click.Parameter, text: str) -> float:
    match = re.fullmatch(r"(\d{1,9}(?:\.\d+)?)([smh]?)", text)
    if match is None:
        raise click.BadParameter("give seconds, or a number with s, m or h")
    return float(match[1]) * _UNITS[match[2]]


@click.command("retry-failed")
@click.argument("ids", metavar="[ID]...", nargs=-1)
@click.option("--all", "everything", is_flag=True, help="Every execution that is failing or parked.")
@click.option("--stale", is_flag=True, help="Those that an archiver began and never reported on.")
@click.option(
    "--stale-after", default="5m", show_default=True, callback=_seconds, help="How long ago it began."
)
def retry_failed(ids: tuple[str, ...], everything: bool, stale: bool, stale_after: float) -> None:
    """Have the archiver try executions again now, with their attempts counted afresh."""
    if not (ids or everything or stale):
        raise UsageError("give ids, --all or --stale; `ebbtide status` lists the failures")
    request = {"ids": ids, "all": everything, "stale_after_seconds": stale_after if stale else None}
    answer = asyncio.run(command(settings(), "archiver", "retry-failed", request))
    click.echo(f"{counted(answer['retried'], 'execution')} will be tried again now.")
    if answer["not_failing"]:
        raise EbbtideError("these are not failing: " + ", ".join(answer["not_failing"]))


@click.command()
@click.argument("execution_id", metavar="ID")
@_FORCE
def archive(execution_id: str, force: bool) -> None:
    """Archive a finished execution now, whatever its window; or verify and heal its archive copy."""
    with suppress(EbbtideError):  # Then the archiver says what is not sealed.
        request_seal()
    answer = asyncio.run(
        command(settings(), "archiver", "archive", {"execution_id": execution_id, "force": force})
    )
    did = "Verified the archive copy of" if answer["outcome"] == "already_archived" else "Archived"
    click.echo(plain(f"{did} {execution_id}: {counted(answer['records'], 'record')}."))


@click.command()
@_FORCE
def compact(force: bool) -> None:
    """Merge small parts and rewrite partly archived ones now, without waiting for the usual thresholds."""
    answer = asyncio.run(command(settings(), "pruner", "compact", {"force": force}))
    before, after = (
        f"{counted(answer[when]['parts'], 'part')} of {size(answer[when]['bytes'])}"
        for when in ("before", "after")
    )
    click.echo(
        f"Nothing to compact: {before}."
        if before == after
        else f"From {before} to {after}. The old files go after the grace."
    )
