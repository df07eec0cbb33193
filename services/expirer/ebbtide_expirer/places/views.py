"""The views' files and snapshots, which the projector writes anew when it is asked to."""

from ebbtide.bus.bus import Bus
from ebbtide.bus.cleansing import ask_for_cleansing, last_answer, last_request
from ebbtide.bus.stream import BusError
from ebbtide.domain.manifest import RemovalCause
from ebbtide.domain.removals import Removal
from ebbtide.views.database import Views
from ebbtide.views.erased import commits_of
from ebbtide_expirer.places.base import Place, Remaining
from ebbtide_expirer.places.facts import FactsPlace


class ViewsPlace(Place):
    """Asked after the facts: views that are rebuilt take in whatever labels those still have."""

    names = ("views",)

    def __init__(self, bus: Bus, views: Views, facts: FactsPlace) -> None:
        self._bus = bus
        self._views = views
        self._facts = facts

    async def remove(self, batch: list[Removal], found: Remaining) -> None:
        """The projector does it."""

    async def look(self, batch: list[Removal], found: Remaining) -> None:
        # Once an execution is erased, the views take in nothing more of it.
        erased = [r for r in batch if r.cause == RemovalCause.ERASED and not r.completed_at]
        if not erased:
            return
        commits = await self._views.run(commits_of, {removal.audit_key for removal in erased})
        said = await last_answer(self._bus)
        why = said.problem or "the projector is yet to write the views' files and a snapshot anew"
        wanted = 0
        for removal in erased:
            key = removal.execution_id
            needed = max(commits.get(removal.audit_key, 1), self._facts.redacted_at.get(key, 0))
            if "facts" in found.get(key, ()):
                found[key]["views"] = "they are cleansed after the facts"
            elif said.position < needed:
                found[key]["views"] = why
                wanted = max(wanted, needed)
        # Each cleansing rewrites all the views, so one is to serve all the redactions that are in hand.
        if wanted and not self._facts.is_redacting and wanted > await last_request(self._bus):
            try:
                await ask_for_cleansing(self._bus)
            except BusError as error:
                for removal in (r for r in erased if "views" in found.get(r.execution_id, ())):
                    found[removal.execution_id]["views"] = f"the projector can't be asked: {error}"
