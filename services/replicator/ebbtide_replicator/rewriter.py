"""Taking removed executions out of the copies that a replica keeps of pruned parts, and keeping the rest."""

import hashlib
import logging
from collections.abc import Container
from contextlib import suppress

from ebbtide.archive.audit import read_entry
from ebbtide.archive.codec import ArchiveCorrupt
from ebbtide.deletion.nominees import Nominee
from ebbtide.deletion.overwrites import put_part
from ebbtide.deletion.part_files import PartFiles
from ebbtide.domain.chunks import merged
from ebbtide.domain.merge import Merge
from ebbtide.domain.parts import PARTS_PREFIX, PartInfo, PartRef, PartState, parse_part_name, part_name
from ebbtide.domain.records import unpack
from ebbtide.domain.removals import Removal
from ebbtide.domain.summary import Summary, observe
from ebbtide.history.agreement import Agreement
from ebbtide.lifecycle.v1 import facts_pb2 as pb
from ebbtide.parts.format import PartDamaged, check_whole
from ebbtide.parts.shelf import LoadedPart, PartMissing, read_index, read_whole
from ebbtide.parts.writer import BuiltPart, PartWriter, describe_part
from ebbtide.runtime.context import Context
from ebbtide.stores.base import Reader, ShortRead
from ebbtide.views.database import Views
from ebbtide.views.erasures import is_gathering
from ebbtide.views.governance import find_removals, summarise_pending
from ebbtide.views.log import CatchUp
from ebbtide.views.parts import all_parts
from ebbtide.views.survey import Survey
from ebbtide_replicator.replica import Replica

log = logging.getLogger(__name__)


class Rewriter:
    """Replaces a kept copy by one without the removed records."""

    def __init__(self, context: Context, views: Views, agreement: Agreement) -> None:
        self._context = context
        self._views = views
        self._agreement = agreement
        self._clean: dict[tuple[str, str], int] = {}
        """For each copy, the last decision that it was found to be free of."""

    async def rewrite(self, replica: Replica, survey: Survey, only: Container[str] | None) -> int:
        """Return how many were rewritten: of all, or of those named and strays from before a restore."""
        pending = await self._views.run(summarise_pending)
        if not pending.count:
            self._clean.clear()
            return 0
        if await self._views.run(is_gathering, self._context.clock.now()):
            return 0
        # Listed first: a part is copied only once it is announced, so the views then know every live one.
        listed = {e.key.removeprefix(PARTS_PREFIX): e.size async for e in replica.store.list(PARTS_PREFIX)}
        if not await CatchUp(self._views, self._context.bus).wait():
            return 0
        known = {part.name: part for part in await self._views.run(all_parts)}
        rewritten = 0
        for name, size in listed.items():
            # A crash leaves files that no fact names, and these are rewritten like the others.
            part = known.get(name)
            # While its hot file is there, a copy that went would only be made again.
            spared = part is not None and (
                part.state not in (PartState.PRUNED, PartState.COMPACTED)
                or part.local
                or part.min_sequence > pending.last_sequence
                or part.max_sequence < pending.first_sequence
            )
            clean = self._clean.get((replica.name, name)) == survey.progress.last_decision
            # Nothing else takes a file from before a restore that no fact names.
            stays = only is None or name in only or (part is None and not self._is_ours(name))
            if stays and not (spared or clean) and parse_part_name(name):
                # The expirer names such a file as what is left.
                with suppress(PartMissing, PartDamaged, ShortRead, ArchiveCorrupt):
                    rewritten += await self._rewrite_copy(replica, PartRef(name, size, ""), part, survey)
        return rewritten

    def _is_ours(self, name: str) -> bool:
        parsed = parse_part_name(name)
        return parsed is not None and self._context.bus.identity.incarnation.startswith(parsed.incarnation)

    async def _rewrite_copy(
        self, replica: Replica, ref: PartRef, part: PartInfo | None, survey: Survey
    ) -> bool:
        index = await read_index(ref, replica.store)
        removals = await self._views.run(find_removals, index.executions)
        going = {
            key: removal
            for key, removal in removals.items()
            if index.executions[key].min_sequence <= removal.through
        }
        if not going:
            self._clean[replica.name, ref.name] = survey.progress.last_decision
            return False
        audit_keys = frozenset(removal.audit_key for removal in going.values() if removal.audit_key)
        for key in audit_keys:
            await read_entry([replica.store], key)  # Or the new file would be written in vain.
        data = await (read_whole(replica.store, part.ref) if part else _read_unrecorded(replica.store, ref))
        built = await self._without(LoadedPart(ref.name, data), hashlib.sha256(data).hexdigest(), going)
        await self._agreement.note(replica.store)
        await put_part(replica.store, built.ref, built.data)

        async def announce() -> None:
            """Before the deletion, or a crash would leave a copy that seems lost."""
            output = describe_part(built.ref, built.index, summaries=False)
            fact = pb.CopyRewritten(replica=replica.name, part=ref.name, output=output)
            await self._context.bus.lifecycle.publish(fact, index.shard)
            if part:
                await replica.announce_dropped([part], "rewritten")

        nominee = Nominee(ref.name, index.shard, None, (built.ref,), (replica.store,), audit_keys)
        # The archive counts only for a removal that a restore found as a tombstone, with no audit entry.
        files = PartFiles(
            self._agreement, replica.store, by_archive=not all(r.audit_key for r in going.values())
        )
        outcome = await files.delete([nominee], survey, announce)
        for refusal in outcome.refused.values():
            log.warning(
                "replica %s keeps removed records in part %s: %s", replica.name, ref.name, refusal.detail
            )
        return bool(outcome.deleted)

    async def _without(self, loaded: LoadedPart, sha256: str, going: dict[str, Removal]) -> BuiltPart:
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
        token = int(sha256[:12], 16) ^ (sum(removal.decided_at for removal in going.values()) % 2**48)
        return writer.finish(
            name=part_name(loaded.index.shard, "rewrite", self._context.bus.identity.incarnation, 0, token),
            shard=loaded.index.shard,
            tail_ranges=loaded.index.tail_ranges,
            inputs=[loaded.index.name],
            oldest_received_at=loaded.index.oldest_received_at,
        )


async def _read_unrecorded(store: Reader, ref: PartRef) -> bytes:
    stored = await store.get(ref.key)
    if stored is None:
        raise PartMissing("the file is missing")
    check_whole(stored.data, ref.name)
    return stored.data
