"""The archive, the one place from which the expirer deletes."""

from collections.abc import Sequence
from itertools import chain

from sqlalchemy import Connection

from ebbtide.deletion.executions import ArchiveRemoval
from ebbtide.domain.at_once import each_at_once
from ebbtide.domain.errors import EbbtideError
from ebbtide.domain.removals import Removal
from ebbtide.history.agreement import Agreement
from ebbtide.stores.base import Writer
from ebbtide.views import governance as queries
from ebbtide.views.database import Views
from ebbtide.views.executions import find_executions
from ebbtide.views.log import read_progress
from ebbtide.views.parts import all_parts
from ebbtide_expirer.decisions import Decisions
from ebbtide_expirer.places.base import Place, Remaining, in_stretches

_CONCURRENCY = 16


class ArchivePlace(Place):
    """The manifests, segments and date references."""

    names = ("archive",)

    def __init__(self, views: Views, decisions: Decisions, agreement: Agreement, archive: Writer) -> None:
        self._views = views
        self._decisions = decisions
        self._agreement = agreement
        self._archive = archive

    async def begin(self) -> ArchiveRemoval:
        progress = await self._views.run(read_progress, self._agreement.bus.identity)
        return await ArchiveRemoval.begin(
            self._agreement, self._archive, self._decisions.archived_holds, progress
        )

    async def remove(self, batch: list[Removal], found: Remaining) -> None:
        await self._clear([r for r in batch if "archive" in r.remaining or r.completed_at], found)

    async def look(self, batch: list[Removal], found: Remaining) -> None:
        """Look again at those that were cleared in an earlier pass: an archiver may have written since."""
        earlier = [r for r in batch if "archive" not in r.remaining and not r.completed_at]
        # A part that the gate refuses may be waiting for a tombstone that was lost.
        refused = (
            await self._views.run(_in_refused_parts, [r.execution_id for r in earlier]) if earlier else ()
        )
        await self._clear(
            [r for r in earlier if r.execution_id not in found or r.execution_id in refused], found
        )

    async def _clear(self, removals: list[Removal], found: Remaining) -> None:
        # In the order of the decisions, so that a stretch reads few of the audit trail's entries.
        removals, earlier = sorted(removals, key=lambda removal: removal.audit_key), None
        waiting = in_stretches(removals)
        for stretch in waiting:
            try:
                archive = await self.begin()
            except EbbtideError as error:
                for removal in chain(stretch, *waiting):
                    found[removal.execution_id]["archive"] = str(error)
                return
            if earlier:
                archive.follow(earlier)
            else:
                archive.expect(removals)
            await self._clear_stretch(earlier := archive, stretch, found)

    async def _clear_stretch(
        self, archive: ArchiveRemoval, removals: Sequence[Removal], found: Remaining
    ) -> None:
        infos = await self._views.run(find_executions, [removal.execution_id for removal in removals])

        async def clear(removal: Removal) -> None:
            try:
                await archive.remove(removal, infos.get(removal.execution_id))
            except EbbtideError as error:
                found[removal.execution_id]["archive"] = str(error)

        await each_at_once(clear, removals, _CONCURRENCY)


def _in_refused_parts(connection: Connection, ids: list[str]) -> set[str]:
    refused = [part for part in all_parts(connection) if part.refusal]
    if any(not part.live for part in refused):
        return set(ids)  # The views no longer know who is in a retired part.
    names = {part.name for part in refused}
    return {key for key, name in queries.live_parts_holding(connection, ids).items() if name in names}
