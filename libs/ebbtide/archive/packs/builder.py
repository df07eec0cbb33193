"""Making a pack, and putting it in the archive."""

import hashlib
from collections.abc import Sequence, Set
from contextlib import suppress
from itertools import islice
from random import Random

from msgspec.structs import replace

from ebbtide.archive.packs.events_file import EventsWriter, read_alone
from ebbtide.archive.packs.index_file import PackIndex, encode_index
from ebbtide.archive.packs.layout import Header
from ebbtide.archive.packs.names import events_key, index_key, pack_name
from ebbtide.domain.errors import EbbtideError
from ebbtide.domain.packs import MAX_RAW_BYTES, MAX_ROWS, MAX_STORED_BYTES, PackRow
from ebbtide.domain.records import Received, Record, join_records, unpack
from ebbtide.domain.summary import combine, observe_all
from ebbtide.stores.base import Writer
from ebbtide.stores.proven import put_proven


class PackBuilder:
    """One pack on its way. Rows must come in the order of their ids."""

    def __init__(self) -> None:
        self._events = EventsWriter()
        self._raw_bytes = 0
        self.rows: list[PackRow] = []

    @property
    def is_full(self) -> bool:
        too_large = self._raw_bytes >= MAX_RAW_BYTES or self._events.stored_bytes >= MAX_STORED_BYTES
        return too_large or len(self.rows) >= MAX_ROWS

    def add(self, row: PackRow, records: list[tuple[Record, Received]]) -> PackRow:
        """Return the row, with all that follows from its records. Its own summary is added to theirs."""
        if self.rows and row.execution_id < self.rows[-1].execution_id:
            raise ValueError(f"{row.execution_id!r} is out of order")
        summary = observe_all(None, [received for _, received in records])
        lines = join_records([record for record, _ in records])
        row = replace(
            row,
            summary=combine(row.summary, summary) if summary else row.summary,
            record_count=len(records),
            min_sequence=records[0][0].sequence if records else 0,
            max_sequence=records[-1][0].sequence if records else 0,
            raw_bytes=len(lines),
            sha256=hashlib.sha256(lines).hexdigest(),
        )
        self._events.add(records)
        self._raw_bytes += len(lines)
        self.rows.append(row)
        return row

    def without(self, ids: Set[str]) -> "PackBuilder":
        """Return one to use in its place, which has nothing of these executions."""
        records = (record for group in read_alone(self._events.finish()[0]) for _, record in group)
        rest = PackBuilder()
        for row in self.rows:
            own = list(islice(records, row.record_count))
            if row.execution_id not in ids:
                rest.add(row if row.incomplete else replace(row, summary=None), [(r, unpack(r)) for r in own])
        return rest

    async def put(self, archive: Writer, random: Random, replaces: Sequence[str] = ()) -> PackIndex:
        """Write and read back the events, then the index: a pack without one does not exist."""
        events, layout = self._events.finish()
        header = Header(token=f"{random.getrandbits(64):016x}", replaces=list(replaces), events=layout)
        index = encode_index(self.rows, header)
        name = pack_name(self.rows, index)
        try:
            await put_proven(archive, events_key(name), events)
            await put_proven(archive, index_key(name), index)
        except EbbtideError:
            with suppress(EbbtideError):
                await put_fence(archive, name)
            raise
        return PackIndex(name, index)


async def put_fence(archive: Writer, name: str) -> None:
    """Take an unfinished pack's name, so that nobody can finish it and its events file may go."""
    await archive.create(index_key(name), encode_index([], Header()))
