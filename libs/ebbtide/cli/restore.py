"""`ebbtide restore`."""

import asyncio
from contextlib import ExitStack
from pathlib import Path

import click
import msgspec

from ebbtide.admin import restore as restoring
from ebbtide.cli.context import settings
from ebbtide.cli.progress import progress
from ebbtide.cli.rebuild_views import rebuild
from ebbtide.cli.terminal import complain, counted, print_json
from ebbtide.domain.errors import EbbtideError
from ebbtide.local.stopped_system import stopped_system


@click.command()
@click.option(
    "--data-dir",
    type=click.Path(file_okay=False, path_type=Path),
    help="Restore into the folder of an `ebbtide up`. Without it, into the NATS and stores of the settings.",
)
@click.option("--accept-partial", is_flag=True, help="Go on though something is known to be lost.")
@click.option(
    "--read-only", is_flag=True, help="For a drill: the result changes nothing in the shared stores."
)
@click.option("--json", "as_json", is_flag=True, help="Print the report as JSON.")
def restore(data_dir: Path | None, accept_partial: bool, read_only: bool, as_json: bool) -> None:
    """Rebuild a lost node from the replicas and the archive, or mend one that was put back or rewound."""
    with ExitStack() as stack:
        given = settings() if data_dir is None else stack.enter_context(stopped_system(data_dir))
        with progress("Restoring") as show:
            report = asyncio.run(
                restoring.restore(
                    given,
                    accept_partial=accept_partial,
                    read_only=read_only,
                    progress=lambda _, done, total: show(done, total),
                )
            )
        if data_dir is not None:
            # Else `up` would say that it is ready, and answer 503 until its projector had caught up.
            try:
                asyncio.run(rebuild(given.with_changes(snapshot_url=None)))
            except EbbtideError as error:
                complain("Warning", f"the views are left for the projector to build: {error}")
    if as_json:
        print_json(msgspec.json.encode(report))
        return
    for loss in report.losses:
        complain("Lost", loss)
    click.echo(f"Recovered {counted(report.part_records, 'record')} in {counted(report.parts, 'part')}.")
    archived = counted(report.archived_executions, "execution")
    click.echo(f"The archive holds {archived}, with {counted(report.archived_records, 'record')}.")
    if report.rescued_records:
        click.echo(f"{counted(report.rescued_records, 'record')} from the old tail got new sequences.")
    if report.parts_left_on_replicas:
        click.echo(
            f"{counted(report.parts_left_on_replicas, 'part')} stay on a replica, to keep to the target."
        )
    if report.recovered_through:
        click.echo(f"Recovered through {report.recovered_through}. Events received later may be missing.")
    else:
        click.echo("No part says how recent this is. Events that were not archived may be missing.")
    if read_only:
        click.echo("This is a drill: it can be read and verified, and changes nothing in the shared stores.")
    else:
        click.echo("Any other installation of this log now halts. For a drill beside one, use --read-only.")
    start = f"Run `ebbtide up --data-dir {data_dir}`" if data_dir else "Start the services"
    click.echo(f"{start}, then `ebbtide verify`. Sending events again is safe if they have an event_id.")
