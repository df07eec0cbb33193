"""`ebbtide import --check`: what Ebbtide lacks of a source, and which of its executions are safe to drop."""

import csv
import os
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TextIO

import click

from ebbtide.cli.context import api
from ebbtide.cli.progress import progress
from ebbtide.cli.terminal import counted, plain
from ebbtide.domain.errors import EbbtideError
from ebbtide.importers.comparison import Comparison, SourceEvents, compare_all

_IDS_SHOWN = 3


def forget_earlier(*paths: Path | None) -> None:
    """A check that fails must not leave an earlier one's list to be taken for its own."""
    for path in filter(None, paths):
        if path.is_file() and path.is_symlink():
            path.write_bytes(b"")
        elif path.is_file():
            path.unlink()


def report_check(
    source: SourceEvents, safe_ids: Path | None, safe_rows: Path | None, *, live: bool, bad_rows: int = 0
) -> None:
    tally: Counter[str] = Counter()
    total, lists_safe = source.count_executions(), bool(safe_ids or safe_rows)
    with ExitStack() as stack:
        ids, rows = (
            stack.enter_context(_whole_or_absent(path)) if path else None for path in (safe_ids, safe_rows)
        )
        show = stack.enter_context(progress("Comparing"))
        for comparison in compare_all(
            stack.enter_context(api()), source.executions(), in_archive=lists_safe, live=live
        ):
            expected = comparison.expected
            # A bad row's execution is unknown, so it could be any.
            archived = comparison.present and comparison.archived and not bad_rows
            safe = archived and not expected.unsafe
            tally.update(kept=archived and not safe)
            tally.update(executions=1, events=expected.rows, lacking=not comparison.present, safe=safe)
            if not comparison.present:
                click.echo(plain(f"{expected.execution_id}: {_describe(comparison)}"))
            if safe and ids:
                ids.write(f"{expected.execution_id}\n")
            if safe and rows:
                csv.writer(rows, quoting=csv.QUOTE_ALL).writerow(
                    [expected.execution_id, expected.rows, expected.row_digest]
                )
            show(tally["executions"], total)
    click.echo(f"Checked {counted(tally['events'], 'event')} of {counted(tally['executions'], 'execution')}.")
    if lists_safe:
        click.echo(
            f"Wholly in a verified archive, and so safe to drop: {counted(tally['safe'], 'execution')}."
        )
    if tally["kept"]:
        click.echo(f"Archived, but left off the lists as not safe: {counted(tally['kept'], 'execution')}.")
    if bad_rows:
        raise EbbtideError(f"{counted(bad_rows, 'row')} can't be events, so no execution counts as safe")
    if tally["lacking"]:
        raise EbbtideError(f"Ebbtide lacks events of {counted(tally['lacking'], 'execution')}")
    click.echo("Ebbtide has every one of them.")


def _describe(comparison: Comparison) -> str:
    problems = [comparison.error] if comparison.error else []
    for ids, what in ((comparison.missing, "missing"), (comparison.differing, "different")):
        if ids:
            shown = ", ".join(ids[:_IDS_SHOWN]) + (", …" if len(ids) > _IDS_SHOWN else "")
            problems.append(
                f"{len(ids):,} of {counted(comparison.expected.rows, 'event')} {what} (ids {shown})"
            )
    if unfit := comparison.expected.unfit_rows:
        problems.append(f"{counted(unfit, 'row')} equal to another under the same id, and stored once")
    return "; ".join(problems)


@contextmanager
def _whole_or_absent(path: Path) -> Iterator[TextIO]:
    if path.is_symlink() or (path.exists() and not path.is_file()):  # Such as /dev/stdout.
        with path.open("w", encoding="utf-8", newline="") as file:
            yield file
        return
    partial = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        with partial.open("w", encoding="utf-8", newline="") as file:
            yield file
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
