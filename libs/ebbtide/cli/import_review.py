"""The last look at a checked file, while nothing of it has been sent."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import click

from ebbtide.cli.terminal import complain
from ebbtide.client.api import Api
from ebbtide.domain.errors import EbbtideError
from ebbtide.domain.events import Event
from ebbtide.importers.files.doubts import doubts_against
from ebbtide.importers.files.ledger import Ledger
from ebbtide.importers.files.staged_file import StagedFile
from ebbtide.importers.files.stored import find_double, stored_outlines

_COMPARED = ("outcome", "time", "workflow", "event_type", "parent_id", "labels", "event_id")


class Review:
    """Compares each file with what was imported before, and stops or asks where sending could do harm."""

    def __init__(self, api: Api, identify_log: Callable[[], str], options: str, *, again: bool, yes: bool):
        self._api = api
        self._identify_log = identify_log
        self._options = options
        self._again = again
        self._asks = not yes and sys.stdin.isatty() and sys.stderr.isatty()
        self._ledger = Ledger(os.environ)
        self._failed: set[str] = set()

    def approve(self, staged: StagedFile, *, warned: bool) -> None:
        """Raises unless the file is to be sent."""
        if not self._again and (earlier := self._earlier_options(staged)) is not None:
            raise _doubled(staged, f"it was imported before with {earlier or 'no options'}")
        double, doubts = None, []
        if "api" not in self._failed:
            with self._noting_failure("api", "can't compare the files with what is stored"):
                stored = stored_outlines(self._api, staged)
                doubts = list(doubts_against(staged.sample, stored, "that are stored already"))
                double = None if self._again else find_double(self._api, staged, stored)
        if double:
            raise _doubled(staged, f"it was imported before with other options ({_difference(*double)})")
        for doubt in doubts:
            complain("Warning", f"{staged.name}: {doubt}")
        if self._asks and (warned or doubts):
            if not click.confirm("What is sent can't be changed later. Send it?", err=True):
                raise EbbtideError(f"nothing was sent from {staged.name}, or from any file after it")
            self._asks = False

    def remember(self, staged: StagedFile, log_id: str) -> None:
        with self._noting_failure("ledger", "can't keep the list of imported files"):
            self._ledger.record(staged, _log_of(log_id), self._options)

    def _earlier_options(self, staged: StagedFile) -> str | None:
        by_log = {}
        with self._noting_failure("ledger", "can't keep the list of imported files"):
            by_log = self._ledger.other_imports(staged)
        return by_log.get(_log_of(self._identify_log())) if by_log else None

    @contextmanager
    def _noting_failure(self, what: str, note: str) -> Iterator[None]:
        """A token that may only append, or a read-only home, must not stop an import."""
        try:
            yield
        except EbbtideError as error:
            if what not in self._failed:
                complain("Note", f"{note}: {error}")
            self._failed.add(what)


def _log_of(log_id: str) -> str:
    """Without its incarnation, since a restored log still holds what was imported."""
    return log_id.partition("/")[0]


def _difference(ours: Event, stored: Event) -> str:
    field = next((name for name in _COMPARED if getattr(ours, name) != getattr(stored, name)), "event_id")
    here, there = (repr(value) if (value := getattr(each, field)) else "none" for each in (ours, stored))
    return f"a row of {ours.execution_id!r} has the {field} {there} in Ebbtide, and {here} now"


def _doubled(staged: StagedFile, cause: str) -> EbbtideError:
    return EbbtideError(
        f"{staged.name}: {cause}, so each row that the options change would be stored twice.\n"
        "Nothing was sent from it, or from any file after it. "
        "Use the earlier options, or add --again to store both."
    )
