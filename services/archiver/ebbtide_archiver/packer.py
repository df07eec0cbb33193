"""A batch of executions' turn in the packed layout."""

import asyncio
import logging
from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial

from ebbtide.archive.interface import Archive
from ebbtide.archive.lookup import Answer
from ebbtide.archive.object_copy import HotChunks
from ebbtide.archive.pack_rewrite import erased_meanwhile, write_successor
from ebbtide.archive.pack_rows import NewRows
from ebbtide.archive.packs.builder import PackBuilder
from ebbtide.archive.packs.names import name_in
from ebbtide.bus.followers import Followers
from ebbtide.domain.archive_outcomes import ArchiveOutcome
from ebbtide.domain.chunks import Chunk, in_memory
from ebbtide.domain.errors import EbbtideError
from ebbtide.domain.executions import ExecutionInfo
from ebbtide.domain.manifest import Manifest
from ebbtide.domain.packs import PackRow
from ebbtide.domain.times import parse_time
from ebbtide.lifecycle.convert import execution_archived, pack_summary, stamp
from ebbtide.lifecycle.v1 import facts_pb2 as pb
from ebbtide.markers.marker import mark_packed
from ebbtide.parts.shelf import PartUnavailable
from ebbtide.runtime.context import Context
from ebbtide.stores.base import Writer
from ebbtide.stores.proven import VerifyFailed
from ebbtide.telemetry import tracing
from ebbtide.telemetry.followers import of_executions
from ebbtide_archiver.hot_records import HotRecords
from ebbtide_archiver.reports import Reports

log = logging.getLogger(__name__)

_AT_ONCE = 64
_SMALL_BYTES = 128 * 1024


@dataclass(slots=True)
class _Turn:
    """An execution with rows in the pack that is being filled, or in one before it."""

    new: NewRows
    rows: list[PackRow] = field(default_factory=list)
    stored_bytes: int = 0
    pack: str = ""
    """The last pack that has a row of it."""


class Packer:
    """Writes one batch as one pack, or as several where it does not fit. Use it once."""

    def __init__(
        self, context: Context, hot: HotRecords, archive: Archive, store: Writer, reports: Reports
    ) -> None:
        self._context = context
        self._hot = hot
        self._archive = archive.afresh()
        self._store = store
        self._reports = reports
        self._builder = PackBuilder()
        self._finished: list[_Turn] = []
        self._damaged: set[str] = set()
        self.outcomes: Counter[str] = Counter()
        self.errors: dict[str, EbbtideError] = {}
        self.record_counts: dict[str, int] = {}

    async def pack(self, batch: Sequence[ExecutionInfo]) -> None:
        await mark_packed(self._store, self._context.bus.identity)
        batch = sorted(batch, key=lambda info: info.execution_id)
        answers = await self._look_up(batch)
        parts = sorted({extent.part.name for info in batch for extent in info.extents})
        ids = [info.execution_id for info in batch]
        followers = of_executions(await Followers(self._context.bus).of(parts), ids)
        links = map(tracing.of_part, parts)
        with tracing.span("archive", links=links, followers=followers, execution_id=ids[:1000]):
            for start in range(0, len(batch), _AT_ONCE):
                if self._context.stopping.is_set():
                    break
                some = batch[start : start + _AT_ONCE]
                for info, hot in zip(some, await asyncio.gather(*map(self._fetched, some)), strict=True):
                    await self._add(info, answers.get(info.execution_id), hot)
            await self._cut(None)
        for name in sorted(self._damaged):
            with suppress(EbbtideError):  # Others in it may be damaged too; `verify --repair` heals them all.
                await write_successor(self._archive.afresh(), self._store, [name], self._context.random)

    async def _look_up(self, batch: Sequence[ExecutionInfo]) -> dict[str, Answer]:
        """The usual case spends no request on asking what is there: a second copy would do no harm."""
        wanted = {
            info.execution_id: info.archived_through or min((e.min_sequence for e in info.extents), default=0)
            for info in batch
            if info.started or info.failures or info.archived_through > info.removed_through
        }
        answers = await self._archive.look_up(wanted, what_is_left=True) if wanted else {}
        # Where its last pack is lost, the earlier ones have what the parts no longer do.
        lost = {
            info.execution_id: 0
            for info in batch
            if info.archived_through > info.removed_through and not _reaches(answers[info.execution_id], info)
        }
        return answers | (await self._archive.look_up(lost, what_is_left=True) if lost else {})

    async def _fetched(self, info: ExecutionInfo) -> HotChunks:
        """Small executions are read side by side, since their parts may be on a replica."""
        hot = self._hot.of(info)
        if info.is_archived or sum(extent.raw_bytes for extent in info.extents) > _SMALL_BYTES:
            return hot
        try:
            chunks = [in_memory(await chunk.load()) for chunk in await hot(info.removed_through)]
        except EbbtideError:
            return hot

        async def fetched(above: int) -> list[Chunk]:
            return list(chunks)

        return fetched

    async def _add(self, info: ExecutionInfo, held: Answer, hot: HotChunks, *, fresh: bool = False) -> None:
        turn = _Turn(NewRows(info, held, self._archive, hot, self._context.clock.now()))
        try:
            async for row, records in turn.new.pieces():
                if self._builder.is_full:
                    await self._cut(turn)
                turn.rows.append(self._builder.add(row, records))
        except Exception as error:
            if isinstance(error, PartUnavailable) and not fresh and (moved := await self._hot.moved(info)):
                return await self._add(moved, held, self._hot.of(moved), fresh=True)
            if not isinstance(error, EbbtideError):
                log.exception("execution %r met an unforeseen error", info.execution_id)
            await self._fail(
                info,
                "heal" if info.damage else "read",
                error if isinstance(error, EbbtideError) else EbbtideError(repr(error)),
            )
        else:
            self._finished.append(turn)
        return None

    async def _cut(self, unfinished: _Turn | None) -> None:
        """Put the pack, and report on each execution that it completes."""
        builder, turns = self._builder, self._finished
        self._builder, self._finished = PackBuilder(), []
        try:
            if erased := await erased_meanwhile(self._archive, builder):
                builder = builder.without(erased)
            index = await builder.put(self._store, self._context.random) if builder.rows else None
        except EbbtideError as error:
            stage = "verify" if isinstance(error, VerifyFailed) else "write"
            await side_by_side([partial(self._fail, turn.new.info, stage, error) for turn in turns])
            if unfinished:
                raise
            return
        if index:
            self._reports.count(ArchiveOutcome.VERIFIED_DURABLE)
            self._reports.count(ArchiveOutcome.INDEXED)
            sizes = index.stored_bytes_by_id()
            for turn in (*turns, *filter(None, [unfinished])):
                if (key := turn.new.info.execution_id) in sizes:
                    turn.pack, turn.stored_bytes = index.name, turn.stored_bytes + sizes[key]
        await side_by_side(
            [partial(self._report, turn, turn.new.info.execution_id in erased) for turn in turns]
        )

    async def _report(self, turn: _Turn, erased: bool) -> None:
        new, old, fact = turn.new, turn.new.old, None
        written = 0 if erased else sum(row.record_count for row in turn.rows)
        if new.summary and not erased:
            fact = pb.ExecutionArchived(
                execution_id=new.info.execution_id,
                summary=pack_summary(new.summary),
                record_count=written + (old.record_count if old else 0),
                covered_through=new.covered_through,
                date_references=new.info.date_references,
                archived_at=stamp(
                    parse_time(old.archived_at)
                    if old and old.archived_at and not turn.rows
                    else new.archived_at
                ),
                incomplete=new.incomplete,
                packed=pb.Packed(
                    pack=turn.pack or (old.pack if old else ""),
                    size_bytes=turn.stored_bytes
                    + sum(each.size_bytes for each in (old.segments if old else [])),
                    min_sequence=old.min_sequence if old else turn.rows[0].min_sequence,
                    sequence_sum=new.sequence_sum,
                ),
            )
            if old and not (turn.rows or old.pack):  # All of it is in the other layout already.
                fact = execution_archived(old, new.summary)
            self.record_counts[fact.execution_id] = fact.record_count
        await self._reports.archived(new.info, fact, written)
        self._damaged.update(filter(None, [name_in(new.damage.key) if new.damage else None]))
        self._reports.count(new.outcome)
        self.outcomes[new.outcome] += 1

    async def _fail(self, info: ExecutionInfo, stage: str, error: EbbtideError) -> None:
        self.errors[info.execution_id] = error
        await self._reports.failed(info, stage, getattr(error, "key", ""), error)
        self._reports.count(ArchiveOutcome.ARCHIVE_FAILED)
        self.outcomes[ArchiveOutcome.ARCHIVE_FAILED] += 1


def _reaches(held: Answer, info: ExecutionInfo) -> bool:
    """An error is an answer too."""
    return held.covered_through >= info.archived_through if isinstance(held, Manifest) else held is not None


async def side_by_side(steps: Sequence[Callable[[], Awaitable[object]]]) -> None:
    """Facts that are published together share NATS's fsync."""
    for start in range(0, len(steps), _AT_ONCE):
        for result in await asyncio.gather(
            *(step() for step in steps[start : start + _AT_ONCE]), return_exceptions=True
        ):
            if isinstance(result, BaseException):
                raise result
