"""Taking removed executions out of the copies that a replica keeps of pruned parts, and keeping the rest."""

from ebbtide.archive.audit import facts_of, read_entry
from ebbtide.archive.codec import ArchiveCorrupt
from ebbtide.domain.merge import Merge
from ebbtide.domain.parts import PartInfo, part_name
from ebbtide.domain.records import unpack
from ebbtide.domain.removals import Removal
from ebbtide.domain.summary import Summary, observe
from ebbtide.history.chunks import merged
from ebbtide.lifecycle.v1 import facts_pb2 as pb
from ebbtide.log.releases import check_one_history
from ebbtide.parts.format import PartDamaged, check_whole
from ebbtide.parts.shelf import LoadedPart, PartMissing, read_index, read_whole
from ebbtide.parts.writer import BuiltPart, PartWriter, describe_part
from ebbtide.runtime.context import Context
from ebbtide.stores.base import Reader
from ebbtide.stores.proven import put_proven
from ebbtide.views.database import Views
from ebbtide.views.governance import find_removals, summarise_pending
from ebbtide.views.parts import retired_parts_on
from ebbtide.views.survey import Survey
from ebbtide_replicator.replica import Replica


class Scrubber:
    def __init__(self, context: Context, views: Views, hot: Reader) -> None:
        self._context = context
        self._views = views
        self._hot = hot
        self._clean: dict[tuple[str, str], int] = {}
        """For each copy, the last decision that it was found to be free of."""

    async def scrub(self, replica: Replica, survey: Survey) -> int:
        """Return how many copies were rewritten."""
        pending = await self._views.run(summarise_pending)
        if not pending.count:
            self._clean.clear()
            return 0
        rewritten = 0
        for part in await self._views.run(retired_parts_on, replica.name, lossless_only=False):
            overlaps = (
                part.min_sequence <= pending.last_sequence and pending.first_sequence <= part.max_sequence
            )
            # While its hot file is there, a copy that went would only be made again.
            if (
                overlaps
                and not part.local
                and self._clean.get((replica.name, part.name)) != survey.progress.last_decision
            ):
                try:
                    rewritten += await self._scrub_copy(replica, part, survey)
                except PartMissing:
                    await replica.announce_dropped([part], "damaged")
                except (PartDamaged, ArchiveCorrupt):
                    continue  # The expirer names it as what is left.
        return rewritten

    async def _scrub_copy(self, replica: Replica, part: PartInfo, survey: Survey) -> bool:
        entries = (await read_index(part.ref, replica.store)).executions
        removals = await self._views.run(find_removals, entries)
        going = {
            key: removal for key, removal in removals.items() if entries[key].min_sequence <= removal.through
        }
        if not going:
            self._clean[replica.name, part.name] = survey.progress.last_decision
            return False
        await _check_decided(replica, going)
        built = await self._without(
            LoadedPart(part.name, await read_whole(replica.store, part.ref)), part, going
        )
        check_whole(built.data, built.ref.name)
        await put_proven(replica.store, built.ref.key, built.data)
        bus, output = self._context.bus, describe_part(built.ref, built.index, summaries=False)
        await check_one_history(bus, self._hot, part.shard, survey.progress)
        # The old copy counts until it is gone, so after a crash the next pass comes back to it.
        await bus.lifecycle.publish(
            pb.CopyRewritten(replica=replica.name, part=part.name, output=output), part.shard
        )
        await replica.store.delete([part.ref.key])
        await replica.announce_dropped([part], "rewritten")
        return True

    async def _without(self, loaded: LoadedPart, part: PartInfo, going: dict[str, Removal]) -> BuiltPart:
        writer = PartWriter()
        for execution_id in loaded.index.executions:
            summary: Summary | None = None
            through = going[execution_id].through if execution_id in going else 0
            async for records in merged(loaded.chunks(execution_id), Merge(through, None)):
                writer.add(records)
                for record in records:
                    summary = observe(summary, *unpack(record))
            if summary is not None:
                writer.close_execution(execution_id, summary)
        # The same copy less the same records gets the same name, so a crash leaves no second file.
        token = int(part.sha256[:12], 16) ^ (sum(removal.decided_at for removal in going.values()) % 2**48)
        return writer.finish(
            name=part_name(part.shard, "rewrite", self._context.bus.identity.incarnation, 0, token),
            shard=part.shard,
            tail_ranges=loaded.index.tail_ranges,
            inputs=[part.name],
            oldest_received_at=loaded.index.oldest_received_at,
        )


async def _check_decided(replica: Replica, going: dict[str, Removal]) -> None:
    """The views only nominate: the replica's own audit trail must hold each decision."""
    for key in {removal.audit_key for removal in going.values() if removal.audit_key}:
        decided = {
            getattr(fact, "execution_id", "") for fact in facts_of(await read_entry([replica.store], key))
        }
        if any(removal.audit_key == key and name not in decided for name, removal in going.items()):
            raise ArchiveCorrupt(key, "lacks a removal that the views list")
