"""Sending a table's rows to ingest, once or for as long as it is followed."""

import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass

from ebbtide.client.ingest import Ingest
from ebbtide.domain.errors import EbbtideError
from ebbtide.importers.table.catalog import Table
from ebbtide.importers.table.checkpoint import Checkpoint, Position
from ebbtide.importers.table.database import Database
from ebbtide.importers.table.mapper import TableMapper
from ebbtide.importers.table.pages import PAGE_ROWS
from ebbtide.importers.table.scanner import Step, TableScanner

_POLL_SECONDS = 0.5


class LogReplaced(EbbtideError):
    """Ingest now writes to another log than the one that the import began with."""

    code = "log_replaced"


@dataclass
class ImportStatus:
    """How the import is doing. Whoever shows it reads it from another thread."""

    rows: int = 0
    """Read in order since the checkpoint began."""
    sent: int = 0
    finishing: int = 0
    caught_up_at: float | None = None
    """Every row that had committed by then is acknowledged."""
    open_transactions: int = 0
    waiting: str | None = None


@dataclass
class TableCopier:
    """Sends a table's rows to ingest, and saves the checkpoint behind them."""

    database: Database
    table: Table
    mapper: TableMapper
    ingest: Ingest
    checkpoint: Checkpoint
    status: ImportStatus
    stopping: threading.Event
    max_rate: float | None
    patience_seconds: float
    on_progress: Callable[[], None]
    on_wait: Callable[[str | None], None]

    def run(self, target: str, position: Position, *, follow: bool) -> None:
        page_rows = PAGE_ROWS if self.max_rate is None else max(1, min(PAGE_ROWS, int(self.max_rate / 4)))
        scanner = TableScanner(self.database, self.table, position, page_rows)
        self.status.rows, self._saved = position.rows, position
        with ThreadPoolExecutor(1) as sender:
            while not self.stopping.is_set():
                began = time.time()
                self._send_all(scanner.catch_up(thoroughly=not follow), target, sender)
                if not follow:
                    self._send_all(scanner.finish(), target, sender)
                self.status.open_transactions = scanner.watermark.waiting_for
                if not (self.stopping.is_set() or scanner.put_off_late_rows):
                    self.status.caught_up_at = began
                if not follow:
                    return
                self.stopping.wait(_POLL_SECONDS)

    def _send_all(self, steps: Iterator[Step], target: str, sender: ThreadPoolExecutor) -> None:
        """The next page is read while one is on its way. Only one ever is, which keeps them in order."""
        sending: Future[None] | None = None
        not_before = time.monotonic()
        try:
            for rows, position in steps:
                mapped = list(filter(None, self.mapper.page(rows)))
                if sending:
                    sending.result()
                if self.max_rate is not None:
                    not_before = max(not_before + len(mapped) / self.max_rate, time.monotonic() - 1)
                    self.stopping.wait(not_before - time.monotonic())
                if self.stopping.is_set():
                    break
                self.status.finishing += sum(event.outcome is not None for event, _ in mapped)
                sending = sender.submit(self._send, [line for _, line in mapped], position, target)
        finally:
            if sending:
                sending.result()

    def _send(self, lines: list[bytes], position: Position, target: str) -> None:
        if lines:
            self.ingest.append(
                b"\n".join(lines) + b"\n", retry_seconds=self.patience_seconds, on_first_wait=self.on_wait
            )
            self.on_wait(None)
            if self.ingest.log_id != target:
                raise LogReplaced(
                    "the log was restored or replaced; run the import again, and it starts afresh"
                )
        if position != self._saved:
            self.checkpoint.save(target, position)
            self._saved = position
        self.status.rows, self.status.sent = position.rows, self.status.sent + len(lines)
        self.on_progress()
