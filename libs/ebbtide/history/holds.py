"""Reading from the stores what is needed to say which holds cover an execution."""

from collections.abc import Iterable, Mapping, Set
from contextlib import suppress
from dataclasses import dataclass, field

from ebbtide.archive.interface import Archive
from ebbtide.archive.trail import ArchivedHolds
from ebbtide.archive.traits import Told, of_removed, of_standing
from ebbtide.domain.errors import EbbtideError
from ebbtide.domain.holds import Cover, judge_cover
from ebbtide.domain.policy import Holds
from ebbtide.domain.records import END_OF_LOG
from ebbtide.domain.traits import Stretch, Traits, traits_of
from ebbtide.history.hot_traits import HotTraits, InHot


@dataclass(slots=True)
class Lineages:
    """The traits of some executions and of their ancestors. Make one for a judgement, and use it at once."""

    archive: Archive
    hot: HotTraits | None
    """Without it, an execution of which the archive knows nothing is not absent, but unread."""
    known: dict[str, Traits] = field(default_factory=dict)
    unread: dict[str, str] = field(default_factory=dict)
    _asked: set[str] = field(default_factory=set)

    async def read(self, ids: Set[str]) -> None:
        hot = await self.hot.read(ids) if self.hot else InHot()
        told = await of_standing(self.archive, ids)
        if self.hot is None:
            absent = ids - told.removed_through.keys() - told.unread.keys()
            told.unread |= {key: f"{key!r} is not in the archive" for key in absent}
        self._learn(dict.fromkeys(ids, END_OF_LOG), told, hot)

    async def read_removed(
        self, through: Mapping[str, int], decided_at: Mapping[str, int], in_hand: Mapping[str, list[Stretch]]
    ) -> None:
        """For those whose removal is decided. `in_hand` is what the caller itself has read of them."""
        hot = await self.hot.read(through.keys()) if self.hot else InHot()
        # What is sent under an erased id afterwards must not bring it under a hold.
        earlier = InHot()
        for key, at in decided_at.items():
            stretches = (*hot.stretches.get(key, ()), *in_hand.get(key, ()))
            earlier.stretches[key] = [each for each in stretches if each.not_before <= at]
            earlier.unread[key] = [
                (each, why) for each, why in hot.unread.get(key, ()) if each.not_before <= at
            ]
        self._learn(through, await of_removed(self.archive, through), earlier)

    async def read_ancestors(self) -> None:
        parents = list(self.known)
        while parents := list({self.known[key].parent_id or key for key in parents} - self._asked):
            await self.read(set(parents))
            parents = [key for key in parents if key in self.known]

    def cover(self, holds: Holds, execution_id: str) -> Cover:
        return judge_cover(holds, execution_id, self.known, self.unread)

    def _learn(self, through: Mapping[str, int], told: Told, hot: InHot) -> None:
        self._asked.update(through)
        self.unread |= told.unread
        for key, last in through.items():
            archived, above = told.stretches.get(key, ()), told.removed_through.get(key, 0)
            if (traits := traits_of((*archived, *hot.stretches.get(key, ())), above, last)) is not None:
                self.known[key] = traits
            for lost, why in hot.unread.get(key, ()):
                is_archived = any(each.first <= lost.first and lost.last <= each.last for each in archived)
                if lost.last > above and lost.first <= last and not is_archived:
                    self.unread[key] = why


async def read_covers(
    holds: Holds, lineages: Lineages, ids: Set[str], *, with_warnings: bool = False
) -> dict[str, Cover]:
    """Nothing is read that the holds do not need. Raises if a store that they do need gives no answer."""
    if holds.need_traits:
        await lineages.read(ids)
    if holds.reach_down:
        await lineages.read_ancestors()
    elif holds.all and with_warnings:
        with suppress(EbbtideError):
            if not holds.need_traits:
                await lineages.read(ids)
            await lineages.read_ancestors()
    return {key: lineages.cover(holds, key) for key in ids}


async def covers_in_archive(holds: ArchivedHolds, archive: Archive, ids: Iterable[str]) -> dict[str, Cover]:
    """For archived executions, and a caller that has no other store."""
    await holds.refresh()
    return await read_covers(holds.standing(), Lineages(archive.afresh(), None), set(ids))
