"""Carrying the records that are still needed into a new part. What is left out passes the gate first."""

import hashlib
import logging
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial

from ebbtide.deletion.gate import by_execution, refusal_of
from ebbtide.deletion.part_files import PartFiles
from ebbtide.domain.chunks import Chunk, merged
from ebbtide.domain.compaction import is_worth_keeping
from ebbtide.domain.gate import Refusal
from ebbtide.domain.merge import Merge
from ebbtide.domain.parts import PartInfo, part_name
from ebbtide.domain.ranges import union
from ebbtide.domain.records import Record, join_records, unpack
from ebbtide.domain.summary import Summary, observe
from ebbtide.lifecycle.v1 import facts_pb2 as pb
from ebbtide.parts.shelf import LoadedPart
from ebbtide.parts.writer import BuiltPart, PartWriter, describe_part
from ebbtide.runtime.context import Context
from ebbtide.stores.proven import VerifyFailed
from ebbtide.telemetry import tracing
from ebbtide.telemetry.followers import of_executions
from ebbtide.views.database import Views
from ebbtide.views.parts import settled_in
from ebbtide_pruner.ledger import Ledger
from ebbtide_pruner.verdicts import Verdicts

log = logging.getLogger(__name__)

_EXTENT_FACT_BYTES = 200
_RANGE_FACT_BYTES = 60


@dataclass(frozen=True, slots=True)
class _Input:
    """A part that goes into a compaction."""

    info: PartInfo
    part: LoadedPart


class Compactor:
    """Replaces parts by one successor."""

    def __init__(self, context: Context, views: Views, files: PartFiles, verdicts: Verdicts) -> None:
        self._context = context
        self._views = views
        self._files = files
        self._verdicts = verdicts
        self._in_vain: dict[str, int] = {}
        """Parts that a rewrite did not improve, with the bytes that they needed then."""
        self._written_after: dict[int, int] = {}
        """For each shard, the commit that our last output was to follow."""
        self._done = context.metrics.counter(
            "compactions_total", "Compactions.", outcome=("kept", "discarded")
        )
        self._parts = context.metrics.gauge(
            "compaction_parts", "A shard's live parts around the last compaction.", when=("before", "after")
        )
        self._written = context.metrics.counter("compaction_bytes_written_total", "Bytes of compacted parts.")

    def candidates(self, live: list[PartInfo]) -> list[PartInfo]:
        return [
            p
            for p in live
            if (p.removed_bytes or self._in_vain.get(p.name) != p.needed_bytes) and self._verdicts.may_try(p)
        ]

    def forget_all_but(self, parts: list[PartInfo]) -> None:
        self._in_vain = {p.name: self._in_vain[p.name] for p in parts if p.name in self._in_vain}

    async def compact(self, planned: list[PartInfo], ledger: Ledger) -> list[PartInfo]:
        """Return the parts that were replaced. Until the commit, giving up at any point changes nothing."""
        if self._written_after.get(ledger.shard) == ledger.follows:
            # That announcement may yet arrive. Unless it is made to lose, no sweep may take its file.
            await ledger.commit([], [])
        loaded = await self._verdicts.load(planned)
        settled = await self._views.run(settled_in, list(loaded))
        inputs = self._fitting([_Input(p, loaded[p.name]) for p in planned if p.name in loaded], settled)
        if not inputs:
            return []
        refusals = await self._gate(inputs, settled, ledger.shard)
        passed = {key: through for key, through in settled.items() if key not in refusals}
        inputs = self._fitting(inputs, passed)  # What was refused is carried, and takes room in the fact.
        hot = by_execution(each.part for each in inputs)
        dropped = {key: max(c.max_sequence for c in chunks) for key, chunks in _settled(hot, passed).items()}
        built, digests = await self._build(inputs, hot, dropped, ledger)
        infos = [each.info for each in inputs]
        rid_of_removed = bool(dropped) and any(info.removed_bytes for info in infos)
        if not (rid_of_removed or is_worth_keeping(infos, built.ref.size_bytes)):
            await self._discard(inputs, refusals)
            return []
        await _check_output(LoadedPart(built.ref.name, built.data), digests)
        await self._files.put_or_take_back(built)
        self._written_after[ledger.shard] = ledger.follows
        output = describe_part(built.ref, built.index, summaries=False)
        for extent in output.executions:
            extent.dropped_through = dropped.get(extent.execution_id, 0)
        fact = pb.PartsCompacted(
            inputs=[info.name for info in infos],
            output=output,
            input_bytes=sum(info.size_bytes for info in infos),
            dropped_records=sum(each.part.index.record_count for each in inputs) - output.record_count,
        )
        before = ledger.part_count
        starts = [extent.min_sequence for extent in output.executions]
        kept = [extent.execution_id for extent in output.executions]
        carried, links = (
            of_executions(await ledger.followers.of(fact.inputs), kept),
            map(tracing.of_part, fact.inputs),
        )
        with tracing.span("compact", makes_part=output.name, links=links, followers=carried):
            await ledger.commit([fact], infos, min(starts, default=None))
        await self._verdicts.pass_on_cold(infos, output.name)
        for info in infos:
            ended = set(await ledger.followers.of([info.name])).difference(carried)
            with tracing.part_span("prune", info.name, followers=ended, successor=output.name):
                log.debug("part %s: replaced by %s", info.name, output.name)
        self._done.labels("kept").inc()
        self._written.inc(built.ref.size_bytes)
        self._context.metrics.records_written.inc(output.record_count)
        self._parts.labels("before").set(before)
        self._parts.labels("after").set(ledger.part_count)
        log.info(
            "compacted %d parts of %d bytes into %s of %d bytes: parts_before=%d parts_after=%d",
            *(len(infos), fact.input_bytes, built.ref.name, built.ref.size_bytes, before, ledger.part_count),
        )
        return infos

    def _fitting(self, inputs: list[_Input], settled: Mapping[str, int]) -> list[_Input]:
        """Take as many inputs as one fact can announce. One always fits: it was announced itself."""
        carried: set[str] = set()
        size = 0
        for count, each in enumerate(inputs):
            entries = each.part.index.executions
            new = {key for key in entries if entries[key].max_sequence > settled.get(key, 0)} - carried
            size += sum(_EXTENT_FACT_BYTES + 2 * len(key.encode()) for key in new)
            size += _RANGE_FACT_BYTES * len(each.part.index.tail_ranges)
            carried |= new
            if count and size > self._context.bus.limits.fact_bytes:
                return inputs[:count]
        return inputs

    async def _gate(self, inputs: list[_Input], settled: Mapping[str, int], shard: int) -> dict[str, Refusal]:
        return await self._verdicts.gate(shard, _settled(by_execution(each.part for each in inputs), settled))

    async def _discard(self, inputs: list[_Input], refusals: dict[str, Refusal]) -> None:
        self._done.labels("discarded").inc()
        for each in inputs:
            # A refusal can pass with no change that the views would show, so it is tried again by the clock.
            if refusal := refusal_of(each.part, refusals):
                await self._verdicts.record(each.info, refusal)
            else:
                self._in_vain[each.info.name] = each.info.needed_bytes

    async def _build(
        self, inputs: list[_Input], hot: dict[str, list[Chunk]], dropped: Mapping[str, int], ledger: Ledger
    ) -> tuple[BuiltPart, dict[str, bytes]]:
        writer = PartWriter()
        digests = {}
        oldest: int | None = None
        for execution_id, chunks in hot.items():
            summary: Summary | None = None

            def carry(records: list[Record]) -> None:
                nonlocal summary, oldest
                writer.add(records)
                for record in records:
                    received = unpack(record)
                    summary = observe(summary, *received)
                    oldest = min(oldest or received.received_at, received.received_at)

            digest = await _walk(chunks, dropped.get(execution_id, 0), carry)
            if summary is not None:
                writer.close_execution(execution_id, summary)
                digests[execution_id] = digest
        incarnation, token = self._context.bus.identity.incarnation, self._context.random.getrandbits(48)
        built = writer.finish(
            name=part_name(ledger.shard, "compact", incarnation, ledger.follows, token),
            shard=ledger.shard,
            tail_ranges=union(covered for each in inputs for covered in each.part.index.tail_ranges),
            inputs=[each.info.name for each in inputs],
            oldest_received_at=oldest or inputs[0].info.oldest_received_at,
        )
        return built, digests


def _through(chunk: Chunk, sequence: int) -> Chunk:
    async def load(whole: Chunk) -> list[Record]:
        return [record for record in await whole.load() if record.sequence <= sequence]

    return (
        chunk
        if chunk.max_sequence <= sequence
        else replace(chunk, max_sequence=sequence, load=partial(load, chunk))
    )


def _settled(hot: dict[str, list[Chunk]], settled: Mapping[str, int]) -> dict[str, list[Chunk]]:
    """Return each execution's records through its settled sequence, if it has any."""
    return {
        key: below
        for key, chunks in hot.items()
        if (below := [_through(c, settled[key]) for c in chunks if c.min_sequence <= settled.get(key, 0)])
    }


async def _walk(chunks: list[Chunk], above: int, visit: Callable[[list[Record]], None]) -> bytes:
    """Visit the records above a sequence, repeats included, and return their digest."""
    digest = hashlib.sha256()
    async for records in merged([c for c in chunks if c.max_sequence > above], Merge(above, None)):
        digest.update(join_records(records))
        visit(records)
    return digest.digest()


async def _check_output(output: LoadedPart, digests: dict[str, bytes]) -> None:
    """Read the new part as any reader would: the inputs go on the strength of this."""
    found = {key: await _walk(output.chunks(key), 0, lambda records: None) for key in output.index.executions}
    if found != digests:
        raise VerifyFailed(f"part {output.index.name} does not read back as the records that went into it")
