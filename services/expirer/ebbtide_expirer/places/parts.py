"""Looking for removed records in the hot store and the replicas, by listing them and reading the indexes."""

from ebbtide.domain.errors import EbbtideError
from ebbtide.domain.identity import Identity
from ebbtide.domain.parts import PARTS_PREFIX, PartInfo, PartRef, PartState
from ebbtide.domain.removals import Removal
from ebbtide.markers.marker import Role, check_store
from ebbtide.parts.format import PartDamaged
from ebbtide.parts.shelf import PartMissing, read_index
from ebbtide.stores.base import Reader, ShortRead
from ebbtide.views.database import Views
from ebbtide.views.governance import live_parts_holding
from ebbtide.views.log import read_replicas
from ebbtide.views.parts import all_parts
from ebbtide_expirer.decisions import Decisions
from ebbtide_expirer.places.base import Place, Remaining


class Parts(Place):
    """The part files of the hot store, which the pruner rewrites, and of the replicas, which follow."""

    def __init__(
        self, identity: Identity, views: Views, decisions: Decisions, hot: Reader, replicas: list[Reader]
    ) -> None:
        self._identity = identity
        self._views = views
        self._decisions = decisions
        self._hot = hot
        self._replicas = replicas
        self.names = ("parts", *(f"replica {replica.name}" for replica in replicas))

    async def remove(self, batch: list[Removal], found: Remaining) -> None:
        await self._decisions.mend(batch)

    async def look(self, batch: list[Removal], found: Remaining) -> None:
        known = {part.name: part for part in await self._views.run(all_parts)}
        live = await self._views.run(live_parts_holding, [removal.execution_id for removal in batch])
        for execution_id, name in live.items():
            if name in known and known[name].live:
                found[execution_id]["parts"] = f"parts/{name} is yet to be rewritten"
        if waiting := [r for r in batch if r.execution_id not in live or r.execution_id not in found]:
            await _look_in(self._hot, "hot", self._identity, known, waiting, found)
            for replica in self._replicas:
                await _look_in(replica, "replica", self._identity, known, waiting, found)
        unnamed = {name for part in known.values() for name in part.copies} - {r.name for r in self._replicas}
        unnamed &= {replica.name for replica in await self._views.run(read_replicas)}
        for removal in batch:
            for name, why in self._decisions.lacking.items():
                found[removal.execution_id].setdefault(f"replica {name}", f"it lacks the decision: {why}")
            for name in unnamed:
                found[removal.execution_id][f"replica {name}"] = (
                    "it is not in the expirer's EBBTIDE_REPLICA_URLS"
                )


async def _look_in(
    store: Reader,
    role: Role,
    identity: Identity,
    known: dict[str, PartInfo],
    removals: list[Removal],
    found: Remaining,
) -> None:
    place = "parts" if role == "hot" else f"replica {store.name}"
    try:
        await check_store(store, role, identity)
        sought = {removal.execution_id: removal for removal in removals}
        reach = _reach_of(removals)
        for entry in [entry async for entry in store.list(PARTS_PREFIX)]:
            part = known.get(name := entry.key.removeprefix(PARTS_PREFIX))
            if any(_may_hold(part, each) for each in reach):
                for execution_id, why in await _held_by(store, PartRef(name, entry.size, ""), part, sought):
                    found[execution_id].setdefault(place, why)
    except EbbtideError as error:
        for removal in removals:
            found[removal.execution_id][place] = str(error)


def _reach_of(removals: list[Removal]) -> list[Removal]:
    """Return those whose sequences lie within no other's: for erasures, one in each shard."""
    reach: list[Removal] = []
    for each in sorted(removals, key=lambda r: (r.shard, r.first_sequence, -r.through)):
        if not reach or reach[-1].shard != each.shard or reach[-1].through < each.through:
            reach.append(each)
    return reach


def _may_hold(part: PartInfo | None, removal: Removal) -> bool:
    return part is None or (
        part.shard == removal.shard
        and part.min_sequence <= removal.through
        and removal.first_sequence <= part.max_sequence
    )


async def _held_by(
    store: Reader, ref: PartRef, part: PartInfo | None, sought: dict[str, Removal]
) -> list[tuple[str, str]]:
    suspects = (removal for removal in sought.values() if _may_hold(part, removal))
    try:
        entries = (await read_index(ref, store)).executions
    except PartMissing:
        # Its records may have moved to a file that the listing came too early for.
        return [(removal.execution_id, "its files were changing") for removal in suspects]
    except (PartDamaged, ShortRead):
        remedy = "see `ebbtide verify --repair`" if part and part.live else "delete it by hand"
        why = f"{ref.key} is damaged, and may hold it: {remedy}"
        return [
            (r.execution_id, why) for r in suspects if part is None or part.min_sequence <= r.last_sequence
        ]
    if part is None:
        why = f"{ref.key} holds it, and no fact names that file"
    elif part.state == PartState.SET_ASIDE:
        why = f"{ref.key} holds it, and was set aside: delete it by hand"
    else:
        why = f"{ref.key} is yet to be " + ("rewritten" if part.live else "deleted")
    return [
        (key, why)
        for key, entry in entries.items()
        if key in sought and _may_hold(part, sought[key]) and entry.min_sequence <= sought[key].through
    ]
