"""`ebbtide import`: check each file whole, send it in order, and say what happens next."""

import os
from collections.abc import Iterator
from contextlib import ExitStack
from typing import Any

import click

from ebbtide.cli.context import api_get, settings
from ebbtide.cli.import_options import import_options, source_options
from ebbtide.cli.progress import progress
from ebbtide.cli.seal import request_seal
from ebbtide.cli.terminal import complain, counted, plain, print_json
from ebbtide.client.ingest import RETRY_SECONDS, Ingest
from ebbtide.domain.errors import EbbtideError, UsageError
from ebbtide.sources.folders import find_files
from ebbtide.sources.options import ImportOptions
from ebbtide.sources.skipped import SkippedRows
from ebbtide.sources.staging import NOTHING_FINISHES, Staged, refuse, stage


@click.command("import")
@click.argument("files", nargs=-1, required=True, type=click.Path(exists=True, allow_dash=True))
@source_options
@click.option(
    "--skip-bad-rows",
    type=click.Path(dir_okay=False),
    metavar="FILE",
    help="Write bad rows to FILE, each with its cause, and import the rest.",
)
@click.option("--dry-run", is_flag=True, help="Check the files and say what was understood; send nothing.")
@click.option("--print-events", is_flag=True, help="A dry run that prints the events as JSON lines.")
@click.option(
    "--retry-seconds",
    type=click.FloatRange(min=0),
    metavar="N",
    default=RETRY_SECONDS,
    help=f"How long to wait for a full or restarting ingest; {RETRY_SECONDS:g} by default.",
)
def import_(
    files: tuple[str, ...],
    skip_bad_rows: str | None,
    dry_run: bool,
    print_events: bool,
    retry_seconds: float,
    **given: Any,
) -> None:
    """Send the events in FILES, which may be folders, gzip or zstd. `-` is standard input.

    Temporal histories, OpenLineage, NoETL, CloudEvents, flat JSON, CSV and native events are recognised.
    Each file is checked to its end before any of it is sent. Importing it again adds nothing.
    """
    options = import_options(given)
    paths = _paths(files, skip_bad_rows)
    if dry_run or print_events:
        for staged in _checked(paths, options, skip_bad_rows, to_stderr=print_events):
            for batch in staged.batches if print_events else ():
                print_json(batch.lines.removesuffix(b"\n"))
        click.echo("Dry run: nothing was sent.", err=print_events)
        return

    events = finished = 0
    with Ingest(settings().ingest_url, settings().token) as ingest:
        for staged in _checked(paths, options, skip_bad_rows, to_stderr=False):
            _send(staged, ingest, retry_seconds)
            events, finished = events + staged.events, finished + staged.finished
    if events:
        _seal()
    if finished:
        _say_when_archiving_is_due()


def _paths(files: tuple[str, ...], skipped_path: str | None) -> list[str]:
    found = find_files(files)
    if skipped_path and os.path.exists(skipped_path):
        for path in found.files:
            source = os.fstat(0) if path == "-" else os.stat(path)
            if os.path.samestat(source, os.stat(skipped_path)):
                raise UsageError(f"--skip-bad-rows would overwrite {skipped_path}, which is being imported")
    if found.passed_over:
        names = f"{', '.join(found.passed_over):.300}"
        complain("Note", f"passed over {counted(len(found.passed_over), 'file')} of other kinds: {names}")
    return found.files


def _checked(
    paths: list[str], options: ImportOptions, skipped_path: str | None, *, to_stderr: bool
) -> Iterator[Staged]:
    """Check and describe each file, the next only once the caller has done with this one."""
    events = finished = 0
    with ExitStack() as whole:
        skipped = SkippedRows(whole.enter_context(open(skipped_path, "w"))) if skipped_path else None
        for position, path in enumerate(paths, 1):
            with ExitStack() as stack:
                staged = _check(path, options, skipped, stack, files_after=len(paths) - position)
                _describe(staged, to_stderr=to_stderr)
                events, finished = events + staged.events, finished + staged.finished
                yield staged
    if len(paths) > 1:
        click.echo(f"In all: {counted(events, 'event')} in {counted(len(paths), 'file')}.", err=to_stderr)
    # Said once for all the files, since an execution may end in another than it began in.
    if events and not finished:
        complain("Warning", NOTHING_FINISHES)
    if skipped and skipped.count:
        complain("Warning", f"skipped {counted(skipped.count, 'bad row')}; see {skipped_path}")
        if not events:
            raise EbbtideError("every row was bad")


def _check(
    path: str, options: ImportOptions, skipped: SkippedRows | None, stack: ExitStack, files_after: int
) -> Staged:
    rest = f", or from the {counted(files_after, 'file')} after it" if files_after else ""
    try:
        with progress(f"Checking {path}") as show:
            return stack.enter_context(stage(path, options, show, skipped.add if skipped else refuse))
    except EbbtideError as error:
        error.args = (f"{error}\nNothing was sent from it{rest}.",)
        raise


def _describe(staged: Staged, *, to_stderr: bool) -> None:
    lines = [staged.name, f"  format      {staged.format}"]
    if staged.columns:
        lines.append(
            "  columns     " + ", ".join(f"{field}={name}" for field, name in staged.columns.items())
        )
    lines.append(f"  executions  {staged.executions:,}")
    lines.append(f"  finished    {staged.finished:,}")
    lines.append(f"  events      {staged.events:,}")
    click.echo("\n".join(map(plain, lines)), err=to_stderr)
    for warning in staged.warnings:
        if warning != NOTHING_FINISHES:
            complain("Warning", f"{staged.name}: {warning}")


def _send(staged: Staged, ingest: Ingest, retry_seconds: float) -> None:
    sent = last_line = 0

    def how_far() -> str:
        through = f", through line {last_line}" if sent else ""
        return (
            f"{sent:,} of the {counted(staged.events, 'event')} of {staged.name} were acknowledged{through}. "
            "Run the same import again to finish: it adds nothing twice."
        )

    try:
        with progress(f"Sending {staged.name}") as show:
            for batch in staged.batches:
                ingest.append(
                    batch.lines,
                    retry_seconds=retry_seconds,
                    on_first_wait=lambda why: complain("Waiting", why),
                )
                sent, last_line = sent + batch.events, batch.last_line
                show(sent, staged.events)
    except EbbtideError as error:
        raise EbbtideError(f"{error}\n{how_far()}") from None
    except KeyboardInterrupt:
        raise KeyboardInterrupt(how_far()) from None
    click.echo(f"Sent {counted(sent, 'event')}. Any that were there already count once.")


def _seal() -> None:
    try:
        click.echo(request_seal())
    except EbbtideError as error:
        complain("Note", f"the events are stored and readable, and will be sealed later: {error}")


def _say_when_archiving_is_due() -> None:
    try:
        archive = api_get("/api/status")["archive"]
    except EbbtideError as error:
        complain("Note", f"the api did not say when archiving is due: {error}")
        return
    if not archive["enabled"]:
        reason = f": {plain(archive['reason'])}" if archive["reason"] else "."
        click.echo(f"Archiving is off, so these executions stay hot{reason}")
        return
    click.echo(
        f"A finished execution is due for archiving {archive['retention_hours']:g} hours after its end, "
        "so older ones are due now. `ebbtide status` shows the progress."
    )
