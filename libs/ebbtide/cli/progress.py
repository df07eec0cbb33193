"""A progress bar for a person at a terminal, and nothing for a log."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from ebbtide.cli.terminal import plain


@contextmanager
def progress(description: str) -> Iterator[Callable[[int, int], None]]:
    """Yield a function that takes how much is done, and of what total."""
    if not sys.stderr.isatty():
        yield lambda done, total: None
        return

    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

    label = TextColumn("{task.description}", markup=False)
    columns = (label, BarColumn(), TaskProgressColumn(), TimeRemainingColumn())
    with Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(plain(description), total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)
