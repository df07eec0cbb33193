"""Working out the rows that bring an execution's packed history up to date, or heal it."""

import hashlib
from bisect import bisect_right
from collections.abc import AsyncIterator

from msgspec.structs import replace

from ebbtide.archive import object_copy
from ebbtide.archive.codec import ArchiveCorrupt
from ebbtide.archive.interface import Archive, missing_history
from ebbtide.archive.lookup import Answer
from ebbtide.archive.object_copy import HotChunks, NotArchivable
from ebbtide.archive.packs.manifests import is_packed
from ebbtide.domain.archive_outcomes import ArchiveOutcome
from ebbtide.domain.chunks import Chunk, merged, what_is_left
from ebbtide.domain.errors import EbbtideError
from ebbtide.domain.executions import ExecutionInfo
from ebbtide.domain.manifest import SCHEMA_VERSION, Manifest, Segment
from ebbtide.domain.merge import Merge, Repeats
from ebbtide.domain.packs import PackRow
from ebbtide.domain.records import Received, Record, add_sequences, unpack
from ebbtide.domain.summary import Summary, combine, observe_all
from ebbtide.domain.times import parse_time

Piece = tuple[PackRow, list[tuple[Record, Received]]]


class NewRows:
    """One execution's turn. After `pieces`, `old` is what they build on.

    `summary` and `sequence_sum` are then of the whole history.
    """

    def __init__(self, info: ExecutionInfo, held: Answer, archive: Archive, hot: HotChunks, now: int) -> None:
        self.info = info
        self._held = held
        self._archive = archive
        self._hot = hot
        self.old = held if isinstance(held, Manifest) and held.segments else None
        self._removed = max(info.removed_through, held.removed_through if isinstance(held, Manifest) else 0)
        # Later than what it may have to win over, whatever the clock says.
        before = parse_time(self.old.archived_at) if self.old and self.old.archived_at else info.archived_at
        self.archived_at = max(now, (before or 0) + 1)
        self.covered_through = max(info.last_sequence, self.old.covered_through if self.old else 0)
        self.incomplete = info.incomplete or bool(self.old and self.old.incomplete)
        self.summary: Summary | None = None
        self.sequence_sum = 0
        self.outcome = ArchiveOutcome.OUT_OF_COVERAGE
        self.damage: ArchiveCorrupt | None = None

    async def pieces(self) -> AsyncIterator[Piece]:
        info, old = self.info, self.old
        if isinstance(self._held, EbbtideError) and not isinstance(self._held, ArchiveCorrupt):
            raise self._held
        if old and old.schema_version != SCHEMA_VERSION:
            raise NotArchivable("its manifest was written by another program, and is left alone")
        if info.last_sequence <= self._removed:
            return
        covered = old.covered_through if old and old.covered_through > self._removed else 0
        if old and not covered:
            self.old = old = None
        try:
            if max(covered, self._removed) < max(info.archived_through, info.left_hot_through):
                raise (
                    self._held
                    if isinstance(self._held, ArchiveCorrupt)
                    else missing_history(info, "is missing")
                )
            hot = await self._hot(self._removed if info.damage else max(covered, self._removed))
            # The archived records come first, so damage is met before any row is given out.
            async for piece in self._cut(hot + (self._archive.read(old) if old else []), covered):
                yield piece
        except ArchiveCorrupt as damage:
            chunks = await self._whole_history(damage)
            self.damage, self.old = damage, None
            async for piece in self._cut(chunks, 0):
                yield piece
            self.outcome = ArchiveOutcome.RE_ARCHIVED if info.is_archived else self.outcome

    async def _whole_history(self, damage: ArchiveCorrupt) -> list[Chunk]:
        """The parts may hold only half of it. Every source is checksummed, so the right count is proof,
        but for a repeat that stands in for a lost record. The digests in the indexes tell that,
        or, where an index is lost too, the announced sum of the sequences.
        """
        info, old = self.info, self.old
        chunks = await self._hot(self._removed)
        chunks += [
            what_is_left(c, ArchiveCorrupt, archived=False) for c in (self._archive.read(old) if old else [])
        ]
        announced = info.packed_records or sum(s.record_count for s in info.segments)
        through, expected, expected_sum = info.archived_through, announced, info.sequence_sum
        rows: list[Segment] = []
        if old and old.covered_through >= through and old.min_sequence > self._removed:
            through, expected, expected_sum = old.covered_through, old.record_count, None
            rows = list(filter(is_packed, old.segments))
        if info.left_hot_through > self._removed or (old and old.covered_through > info.last_sequence):
            found = found_sum = 0
            async for records in merged(chunks, Merge(self._removed, Repeats())):
                archived = [record for record in records if record.sequence <= through]
                found, found_sum = found + len(archived), add_sequences(found_sum, archived)
            more = old and found > expected and found >= announced and old.covered_through == through
            if old and (more or (found == expected and not await _give_back(chunks, self._removed, rows))):
                # The parts know records that the archive never had, so a count can't tell what it has lost.
                for chunk in self._archive.read(old):
                    await chunk.load()
            elif not expected or found != expected or expected_sum not in (None, found_sum):
                raise ArchiveCorrupt(
                    damage.key, "is damaged, and the hot tier no longer holds all of its records"
                )
        return chunks

    async def _cut(self, chunks: list[Chunk], covered: int) -> AsyncIterator[Piece]:
        info, summary = self.info, None
        row = PackRow(
            execution_id=info.execution_id,
            after=covered,
            covered_through=self.covered_through,
            last=True,
            archived_at=self.archived_at,
            incomplete=self.incomplete,
        )
        waiting: list[tuple[Record, Received]] = []
        size = self.sequence_sum = 0
        async for records in merged(chunks, Merge(self._removed, Repeats())):
            unpacked = list(map(unpack, records))
            summary = observe_all(summary, unpacked)
            self.sequence_sum = add_sequences(self.sequence_sum, records)
            for record, received in zip(records, unpacked, strict=True):
                if record.sequence <= covered and not record.archived:
                    raise missing_history(info, f"covers sequence {record.sequence}, but no segment holds it")
                if record.sequence > covered:
                    if size >= object_copy.SEGMENT_BYTES:
                        end = waiting[-1][0].sequence
                        yield replace(row, covered_through=end, last=False), waiting
                        row, waiting, size = replace(row, after=end), [], 0
                    waiting.append((record, received))
                    size += len(record.line) + 1
        if summary is None:
            return
        self.summary = combine(info.summary, summary) if info.incomplete else summary
        if not self.summary.ending:
            raise NotArchivable("the views say that it has ended, but none of its records has an outcome")
        self.outcome = ArchiveOutcome.RE_ARCHIVED if covered else ArchiveOutcome.ARCHIVED
        if self.covered_through == covered:
            self.outcome = ArchiveOutcome.ALREADY_ARCHIVED
        else:
            # Its outcome may have been in a part that was set aside.
            yield replace(row, summary=self.summary if info.incomplete else None), waiting


async def _give_back(chunks: list[Chunk], removed_through: int, rows: list[Segment]) -> bool:
    """Whether the history that these make has each packed row byte for byte."""
    starts, digests = [row.min_sequence for row in rows], [hashlib.sha256() for _ in rows]
    async for records in merged(chunks if rows else [], Merge(removed_through, Repeats())):
        for record in records:
            at = bisect_right(starts, record.sequence) - 1
            if at >= 0 and record.sequence <= rows[at].max_sequence:
                digests[at].update(record.line + b"\n")
    return [digest.hexdigest() for digest in digests] == [row.data_sha256 for row in rows]
