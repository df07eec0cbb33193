"""Going through a live table so that no row is missed, however late it commits.

Rows are read as soon as they show. The stretch in which more may still appear is read again, for rows
written since the last time, until the database says that none can.
"""

import time
from collections.abc import Iterator
from dataclasses import replace as changed
from functools import partial

from cachetools import FIFOCache
from msgspec.structs import replace
from psycopg import sql

from ebbtide.importers.table.catalog import Table
from ebbtide.importers.table.checkpoint import Position
from ebbtide.importers.table.database import Database
from ebbtide.importers.table.pages import Key, Page, Row, Stretch, lesser_cursor, newest_key, read_page
from ebbtide.importers.table.watermark import Watermark, read_activity

_REMEMBERED_ROWS = 200_000
_PATIENT_POLLS = 10
_POLL_SECONDS = 0.1
_SHARE_OF_TIME = 0.2

Step = tuple[list[Row], Position]
"""Rows to send, and the position that holds once they are acknowledged."""


class TableScanner:
    """Reads a live table in order, and goes back for rows that commit late."""

    def __init__(self, database: Database, table: Table, position: Position, page_rows: int) -> None:
        self._database = database
        self._table = table
        self._page_rows = page_rows
        self._position = position
        self._unsettled = position.frontier is not None
        self._rescan_after = 0.0
        self._looked_at = 0.0
        self._started = False
        self._sent: FIFOCache[tuple[Key, int], bool] = FIFOCache(_REMEMBERED_ROWS)
        """Only spares the sending of repeats: a row that it has forgotten is sent again, and dropped."""
        self.watermark = Watermark()
        self.put_off_late_rows = False

    def catch_up(self, *, thoroughly: bool) -> Iterator[Step]:
        """Yield everything that is there now. `thoroughly` looks for late rows whatever that costs."""
        newest = self._look()
        if not self._started:
            # Most open transactions end in a moment, and then a backfill need read nothing twice.
            self._wait_a_moment()
            self._started = True
        yield from self._late_rows(thoroughly)
        more = newest is not None
        while more:
            stretch = Stretch(
                self._position.frontier, None, newest, self.watermark.settled, limit=self._page_rows
            )
            page = self._read(stretch)
            if page.rows:
                yield self._advance(page)
            more = page.more
            if more and self.watermark.waiting_for and time.monotonic() - self._looked_at > 1:
                self._look()
                if not self.watermark.waiting_for:
                    yield from self._late_rows(thoroughly=True)

    def finish(self) -> Iterator[Step]:
        """Yield what has committed behind the frontier while a single run was reading."""
        self._wait_a_moment()
        yield from self._late_rows(thoroughly=True)

    def _look(self) -> Key | None:
        newest = self._database.read(partial(newest_key, table=self._table))
        self.watermark.observe(newest[0] if newest else None, self._database.read(read_activity))
        self._looked_at = time.monotonic()
        return newest

    def _wait_a_moment(self) -> None:
        for _ in range(_PATIENT_POLLS):
            if not self.watermark.waiting_for:
                return
            time.sleep(_POLL_SECONDS)
            self.watermark.observe(None, self._database.read(read_activity))

    def _advance(self, page: Page) -> Step:
        last, position = page.rows[-1], self._position
        if not self._unsettled:
            # Until a row was read that may yet get an earlier neighbour, all behind the frontier is final.
            final = [row for row in page.rows if row.final]
            position = replace(
                position, horizon=page.xmin, low_water=final[-1].key[0] if final else position.low_water
            )
            self._unsettled = not last.final
        for row in page.rows:
            if not row.final:
                self._sent[row.key, hash(row.json)] = True
        self._position = replace(position, frontier=last.key, rows=position.rows + len(page.rows))
        return page.rows, self._position

    def _late_rows(self, thoroughly: bool) -> Iterator[Step]:
        position, settled, started = self._position, self.watermark.settled, time.monotonic()
        self.put_off_late_rows = self._unsettled and not thoroughly and started < self._rescan_after
        if not self._unsettled or position.frontier is None or self.put_off_late_rows:
            return
        stretch = Stretch(None, position.low_water, position.frontier, settled, position.horizon)
        horizon, final = None, False
        while True:
            page = self._read(stretch)
            horizon = page.xmin if horizon is None else horizon
            late = [
                row
                for row in page.rows
                if row.json is not None and (row.key, hash(row.json)) not in self._sent
            ]
            self._sent.update({(row.key, hash(row.json)): True for row in late})
            if page.rows:
                stretch, final = changed(stretch, after=page.rows[-1].key), page.rows[-1].final
            if late:
                yield late, position
            if not page.more:
                break
        low_water = position.low_water
        if settled is not None:
            low_water = self._database.read(
                partial(lesser_cursor, table=self._table, one=settled, other=position.frontier[0])
            )
        self._unsettled = not (final and stretch.after == position.frontier)
        self._position = replace(position, low_water=low_water, horizon=horizon)
        spent = time.monotonic() - started
        self._rescan_after = started + spent / _SHARE_OF_TIME
        yield [], self._position

    def _read(self, stretch: Stretch) -> Page:
        return self._database.read(partial(read_page, table=self._table, stretch=stretch))


def every_row(database: Database, table: Table, where: sql.Composable | None = None) -> Iterator[list[Row]]:
    """Yield the rows that are there now, those without a cursor too."""
    newest = database.read(partial(newest_key, table=table))
    stretches = [Stretch(through=newest, where=where)] if newest else []
    for stretch in stretches + ([] if table.cursor.required else [Stretch(null_cursor=True, where=where)]):
        while True:
            page = database.read(partial(read_page, table=table, stretch=stretch))
            yield page.rows
            if not page.more:
                break
            stretch = changed(stretch, after=page.rows[-1].key)
