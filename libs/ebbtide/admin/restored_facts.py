"""Telling a new lifecycle stream of everything that a restore found."""

import asyncio
from collections.abc import Iterable
from itertools import islice

from google.protobuf.message import Message as Fact

from ebbtide.admin.salvage import FoundPart, Progress, Salvage
from ebbtide.archive.audit import facts_of, read_entry
from ebbtide.archive.manifests import summary_of
from ebbtide.bus.bus import Bus
from ebbtide.bus.lifecycle import GOVERNANCE, PARTS
from ebbtide.deletion.overwrites import put_part
from ebbtide.domain.events import shard_of
from ebbtide.domain.manifest import Manifest, RemovalCause, Tombstone
from ebbtide.domain.parts import part_name
from ebbtide.domain.ranges import gaps
from ebbtide.domain.times import parse_time
from ebbtide.lifecycle.convert import execution_archived, stamp
from ebbtide.lifecycle.v1 import facts_pb2 as pb
from ebbtide.markers.pruned import PrunedNote, note_pruned
from ebbtide.markers.rewind import SealedNote, note_sealed
from ebbtide.parts.format import decode_index
from ebbtide.parts.shelf import read_whole
from ebbtide.parts.writer import PartWriter, describe_part
from ebbtide.stores.base import Reader, Writer

_FACTS_AT_ONCE = 64
_EVICTIONS_IN_A_COMMIT = 200


def filler_name(shard: int, incarnation: str) -> str:
    return part_name(shard, "restore", incarnation, 0, 0)


async def announce_decisions(
    bus: Bus, stores: list[Reader], keys: list[str], manifests: Iterable[Manifest]
) -> None:
    """Replay the audit trail, before any record is announced; then any tombstone that it may have missed."""
    follows = 0
    for key in keys:
        follows = await bus.lifecycle.commit(
            GOVERNANCE, 0, follows, facts_of(await read_entry(stores, key)), key
        )
    removals = (
        _removal(manifest.execution_id, manifest.tombstone) for manifest in manifests if manifest.tombstone
    )
    while some := list(islice(removals, _FACTS_AT_ONCE)):
        follows = await bus.lifecycle.commit(GOVERNANCE, 0, follows, some)


def _removal(execution_id: str, tombstone: Tombstone) -> Fact:
    when = stamp(parse_time(tombstone.removed_at))
    if tombstone.cause == RemovalCause.ERASED:
        return pb.ExecutionErased(execution_id=execution_id, reason=tombstone.reason, decided_at=when)
    return pb.ExecutionExpired(
        execution_id=execution_id, through=tombstone.through, reason=tombstone.reason, decided_at=when
    )


async def announce_archive(bus: Bus, manifests: Iterable[Manifest], total: int, progress: Progress) -> None:
    async def announce(manifest: Manifest) -> None:
        shard = shard_of(manifest.execution_id, bus.identity.shard_count)
        if manifest.segments:
            fact = execution_archived(manifest, summary_of(manifest))
            fact.restored = True
            await bus.lifecycle.publish(fact, shard)

    waiting, done = iter(manifests), 0
    while some := list(islice(waiting, _FACTS_AT_ONCE)):
        await asyncio.gather(*map(announce, some))
        done += len(some)
        progress("Announcing the archive", min(done, total), total)


async def announce_parts(
    bus: Bus, hot: Writer, salvage: Salvage, shard: int, through: int, stay_away: set[str], progress: Progress
) -> None:
    """Copy a shard's parts to the hot store, but for those in `stay_away`, and announce each."""
    found = [part for part in salvage.parts if part.shard == shard]
    follows = 0
    for done, part in enumerate(found, 1):
        data = await read_whole(part.store, part.ref)
        if part.store is not hot and part.ref.name not in stay_away:
            await put_part(hot, part.ref, data)
        described = describe_part(part.ref, decode_index(data, part.ref.name), summaries=True)
        follows = await _announce(bus, described, shard, through, follows)
        progress("Restoring parts", done, len(found))
    # An empty part stands for all that has no part, so that a later restore takes none of it for a gap.
    name, rest = filler_name(shard, bus.identity.incarnation), gaps(salvage.held(shard), through)
    filler = PartWriter().finish(name=name, shard=shard, tail_ranges=rest, inputs=[], oldest_received_at=0)
    await put_part(hot, filler.ref, filler.data)
    described = describe_part(filler.ref, filler.index, summaries=True)
    follows = await _announce(bus, described, shard, through, follows)
    await _announce_evicted(bus, shard, [part for part in found if part.ref.name in stay_away])
    await bus.lifecycle.publish(pb.TailTrimmed(through=through), shard)
    await note_pruned(hot, shard, PrunedNote(salvage.pruned.get(shard, []), salvage.ever_dropped))
    await note_sealed(hot, shard, SealedNote(through, 0, follows, bus.identity.incarnation))


async def _announce(bus: Bus, part: pb.Part, shard: int, through: int, follows: int) -> int:
    fact = pb.PartSealed(part=part, trigger="restore", sealed_through=through, follows=follows)
    return await bus.lifecycle.publish(fact, shard, follows=follows)


async def _announce_evicted(bus: Bus, shard: int, parts: list[FoundPart]) -> None:
    follows = 0
    for start in range(0, len(parts), _EVICTIONS_IN_A_COMMIT):
        some = parts[start : start + _EVICTIONS_IN_A_COMMIT]
        follows = await bus.lifecycle.commit(
            PARTS,
            shard,
            follows,
            [
                pb.PartEvicted(part=p.ref.name, replica=p.store.name, size_bytes=p.ref.size_bytes)
                for p in some
            ],
        )
        await bus.lifecycle.publish(pb.PartsDeleted(parts=[part.ref.name for part in some]), shard)
