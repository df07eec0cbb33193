"""A file that is checked to its end before any of its events is sent."""

import sqlite3
import tempfile
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass

from ebbtide.client.batches import in_batches
from ebbtide.domain.errors import EbbtideError
from ebbtide.domain.events import MAX_EVENT_BYTES, encode_event
from ebbtide.importers.files.endings import NOTHING_FINISHES, Endings
from ebbtide.importers.files.formats import read
from ebbtide.importers.files.identity import identify
from ebbtide.importers.files.options import ImportOptions
from ebbtide.importers.files.parsed_file import BadRow, ParsedFile
from ebbtide.importers.files.spool import Spool
from ebbtide.importers.files.tally import Tally
from ebbtide.importers.files.text import open_text


def refuse(row: BadRow) -> None:
    raise row


@dataclass(frozen=True)
class StagedFile:
    """A file that was read to its end, with its events ready to send."""

    name: str
    format: str
    columns: dict[str, str]
    executions: int
    finished: int
    warnings: list[str]
    batches: Spool

    @property
    def events(self) -> int:
        return self.batches.events


@contextmanager
def stage(
    path: str,
    options: ImportOptions,
    on_progress: Callable[[int, int], None] = lambda done, total: None,
    on_bad_row: Callable[[BadRow], None] = refuse,
) -> Iterator[StagedFile]:
    """Read a file to its end, reporting progress in bytes. By default, raises at the first bad row."""
    with tempfile.TemporaryFile() as file:
        yield _fill(Spool(file), path, options, on_progress, on_bad_row)


def _fill(
    spool: Spool,
    path: str,
    options: ImportOptions,
    on_progress: Callable[[int, int], None],
    on_bad_row: Callable[[BadRow], None],
) -> StagedFile:
    endings = Endings(options.endings)
    with open_text(path, options.encoding) as text, closing(Tally()) as tally:
        parsed = read(text, options)
        try:
            for batch in in_batches(_encoded(text.name, parsed, options, endings, tally, on_bad_row)):
                spool.add(batch)
                on_progress(text.read_bytes, text.size_bytes)
        except (OSError, sqlite3.OperationalError) as error:
            raise EbbtideError(f"{text.name}: {error}; checking a file needs room in TMPDIR") from None
        executions, finished = tally.executions()
    warnings = list(parsed.warnings)
    if not spool.events:
        warnings.append("it holds no events")
    else:
        warnings += [f"no event has the type of {option}" for option in endings.unmet()]
        if not finished:
            warnings.append(NOTHING_FINISHES)
    return StagedFile(text.name, parsed.format, parsed.columns, executions, finished, warnings, spool)


def _encoded(
    name: str,
    parsed: ParsedFile,
    options: ImportOptions,
    endings: Endings,
    tally: Tally,
    on_bad_row: Callable[[BadRow], None],
) -> Iterator[tuple[int, bytes]]:
    for row in parsed.rows:
        if isinstance(row, BadRow):
            on_bad_row(row)
            continue
        line, event, source = row
        named_outcome = endings.outcome_of(event.event_type)
        event.outcome = event.outcome or named_outcome
        event.workflow = options.workflow if event.workflow is None else event.workflow
        if event.event_id is None or not parsed.repeats_are_meant:
            event.event_id = identify(event, tally.occurrence)
        encoded = encode_event(event)
        if len(encoded) > MAX_EVENT_BYTES:
            cause = f"with its id, the event takes more than {MAX_EVENT_BYTES:,} bytes"
            on_bad_row(BadRow(name, line, cause, source))
            continue
        tally.note_execution(event.execution_id, finished=event.outcome is not None)
        yield line, encoded
