"""Nominating for deletion a replica's copies of retired parts, and the files that no fact names."""

import logging

from ebbtide.deletion.nominees import Nominee, nominate_unrecorded
from ebbtide.deletion.part_files import Outcome, PartFiles
from ebbtide.domain.eligibility import is_time_to_retry, retry_delay
from ebbtide.domain.errors import Halted
from ebbtide.domain.parts import PartInfo, PartRef, parse_part_name
from ebbtide.domain.prune_plan import in_batches
from ebbtide.domain.times import SECOND
from ebbtide.history.agreement import Agreement
from ebbtide.runtime.context import Context
from ebbtide.stores.base import StoreDenied
from ebbtide.views.database import Views
from ebbtide.views.log import CatchUp
from ebbtide.views.parts import all_parts, retired_parts_on
from ebbtide.views.survey import Survey
from ebbtide_replicator.replica import Replica

log = logging.getLogger(__name__)

_DELETES_PER_PASS = 500
_LONGEST_WAIT_SECONDS = 3600


class NeedlessCopies:
    """The copies on one replica that may go."""

    def __init__(self, context: Context, views: Views, agreement: Agreement, replica: Replica) -> None:
        self._context = context
        self._views = views
        self._agreement = agreement
        self._replica = replica
        self.refused: dict[str, tuple[int, int]] = {}
        """For each copy that the archive does not stand in for: how often, and when to ask again."""

    async def delete_retired(self, survey: Survey, shards: list[int], *, lossless_only: bool) -> int:
        """After the hot files' grace, since a reader may be on one. Return how many went.

        With `lossless_only`, none goes on the strength of the archive.
        """
        replica, now = self._replica, self._context.clock.now()
        retired = await self._views.run(retired_parts_on, replica.name, lossless_only=lossless_only)
        self.refused = {part.name: self.refused[part.name] for part in retired if part.name in self.refused}
        copied = {p.name: p for p in survey.parts if p.live and replica.name in p.copies}
        cutoff = now - int(self._context.settings.prune_grace_secs * SECOND)
        due = [
            part
            for part in retired
            if (part.released_at or 0) <= cutoff
            # Only what this survey knew, so that the replica's note covers it.
            and (part.released_by or 0) <= survey.progress.position
            and (part.successor is None or part.successor in copied)
            and is_time_to_retry(self.refused.get(part.name, (0, now))[1], now, _LONGEST_WAIT_SECONDS)
        ]
        files, deleted = PartFiles(self._agreement, replica.store, by_archive=not lossless_only), 0
        for shard in shards:
            for batch in in_batches([part for part in due if part.shard == shard][:_DELETES_PER_PASS]):
                outcome = await files.delete([self._nominate(part, copied) for part in batch], survey)
                if gone := [part for part in batch if part.name in outcome.deleted]:
                    await replica.announce_dropped(gone, "retired")
                deleted += len(gone)
                self._note_refusals(outcome)
        return deleted

    async def delete_unrecorded(self, survey: Survey, sizes: dict[str, int]) -> int:
        """Delete copies whose part was retired before a crashed replicator could announce them."""
        bus, store = self._context.bus, self._replica.store
        # After the listing: another replicator, on other views, may just have copied a part that ours lack.
        if not await CatchUp(self._views, bus).wait():
            return 0
        known = {part.name for part in await self._views.run(all_parts)}
        files, deleted = PartFiles(self._agreement, store), 0
        for name in sorted(sizes.keys() - known):
            # A file from before a restore may be one that the restore could not reach.
            ours = (parsed := parse_part_name(name)) and bus.identity.incarnation.startswith(
                parsed.incarnation
            )
            if ours and (nominee := await nominate_unrecorded(store, PartRef(name, sizes[name], ""), survey)):
                deleted += len((await files.delete([nominee], survey)).deleted)
        return deleted

    def _nominate(self, part: PartInfo, copied: dict[str, PartInfo]) -> Nominee:
        # No commit names a rewritten copy: it was made on a replica, of a part that was retired already.
        rewritten = (parsed := parse_part_name(part.name)) and parsed.origin == "rewrite"
        stand_ins = (copied[part.successor].ref,) if part.successor else ()
        return Nominee(
            part.name,
            part.shard,
            None if rewritten else part.released_by or 0,
            stand_ins,
            (self._replica.store,),
        )

    def _note_refusals(self, outcome: Outcome) -> None:
        # Credentials that may not read the archive cost only room: the copies stay, each with its warning.
        if outcome.archive_error and not isinstance(outcome.archive_error, StoreDenied):
            # Not as it came: a store's error would be held against the replica.
            raise Halted(
                outcome.archive_error.code, f"no copy goes on the archive's word: {outcome.archive_error}"
            )
        for name, refusal in outcome.refused.items():
            times = self.refused.get(name, (0, 0))[0]
            self.refused[name] = (
                times + 1,
                self._context.clock.now() + retry_delay(times, _LONGEST_WAIT_SECONDS),
            )
            if not times:
                log.warning(
                    "replica %s keeps its copy of part %s: %s", self._replica.name, name, refusal.detail
                )
