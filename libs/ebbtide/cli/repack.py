"""`ebbtide repack`."""

import asyncio
import sys

import click
import msgspec
from rich.filesize import decimal as size

from ebbtide.admin.commands import Commander, commanding
from ebbtide.cli.context import settings
from ebbtide.cli.progress import progress
from ebbtide.cli.terminal import counted, print_json
from ebbtide.domain.errors import UsageError
from ebbtide.domain.repack import RepackPage


@click.command()
@click.option("--dry-run", is_flag=True, help="Say what would be moved, and change nothing.")
@click.option("--yes", is_flag=True, help="Do not ask.")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
def repack(dry_run: bool, yes: bool, as_json: bool) -> None:
    """Move the per-execution layout into packs, while the system runs. To resume, run it again."""
    if not (dry_run or yes):
        warning = "programs that read the archive's keys will no longer find these executions"
        if not sys.stdin.isatty():
            raise UsageError(f"{warning}: add --yes")
        click.confirm(f"Afterwards, {warning}. Go on?", abort=True)
    copied, deleted = asyncio.run(_repack(dry_run))
    left = copied.left | deleted.left
    if as_json:
        fields = {"executions": copied.executions, "objects": copied.objects, "bytes": copied.size_bytes}
        print_json(
            msgspec.json.encode(
                fields | {"deleted_objects": deleted.objects, "left": left, "dry_run": dry_run}
            )
        )
        return
    objects = f"{counted(copied.objects, 'object')}, {size(copied.size_bytes)}"
    moved = f"{counted(copied.executions, 'execution')} ({objects})"
    click.echo(f"Would move {moved} into packs." if dry_run else f"Moved {moved} into packs.")
    if not dry_run:
        click.echo(f"Deleted {counted(deleted.objects, 'old object')}.")
    for why, count in left.items():
        click.echo(f"{'Would leave' if dry_run else 'Left'} {count:,} {why}.")


async def _repack(dry_run: bool) -> tuple[RepackPage, RepackPage]:
    async with commanding(settings()) as commander:
        copied = await _all_pages(
            commander, "Looking" if dry_run else "Packing", "archiver", "repack", dry_run, 0
        )
        if dry_run:
            return copied, RepackPage()
        return copied, await _all_pages(
            commander, "Deleting", "expirer", "repack-finish", False, copied.examined
        )


async def _all_pages(
    commander: Commander, title: str, service: str, name: str, dry_run: bool, total: int
) -> RepackPage:
    done = RepackPage(next="")
    with progress(title) as show:
        while done.next is not None:
            reply = await commander.call(service, name, {"after": done.next, "dry_run": dry_run})
            page = msgspec.convert(reply, RepackPage)
            done.add(page)
            show(done.examined, max(total, page.total, done.examined))
            await asyncio.sleep(page.wait_seconds)
    return done
