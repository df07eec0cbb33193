"""Looking for removed records in the hot store and the replicas, by listing them and reading the indexes."""

from collections import defaultdict

from ebbtide.domain.errors import EbbtideError
from ebbtide.domain.identity import Identity
from ebbtide.domain.parts import PARTS_PREFIX, PartInfo, PartRef
from ebbtide.domain.removals import Removal
from ebbtide.markers.marker import Role, check_store
from ebbtide.parts.format import PartDamaged
from ebbtide.parts.shelf import PartMissing, read_index
from ebbtide.stores.base import Reader, ShortRead

Remaining = defaultdict[str, dict[str, str]]
"""For each execution, each place that is not free of it, and why."""


async def look_in_parts(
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
        for entry in [entry async for entry in store.list(PARTS_PREFIX)]:
            name = entry.key.removeprefix(PARTS_PREFIX)
            suspects = [removal for removal in removals if _may_hold(known.get(name), removal)]
            for execution_id, why in await _held_by(
                store, PartRef(name, entry.size, ""), known.get(name), suspects
            ):
                found[execution_id].setdefault(place, why)
    except EbbtideError as error:
        for removal in removals:
            found[removal.execution_id][place] = str(error)


def _may_hold(part: PartInfo | None, removal: Removal) -> bool:
    return part is None or (
        part.shard == removal.shard
        and part.min_sequence <= removal.through
        and removal.first_sequence <= part.max_sequence
    )


async def _held_by(
    store: Reader, ref: PartRef, part: PartInfo | None, suspects: list[Removal]
) -> list[tuple[str, str]]:
    if not suspects:
        return []
    try:
        entries = (await read_index(ref, store)).executions
    except PartMissing:
        # Its records may have moved to a file that the listing came too early for.
        return [(removal.execution_id, "its files were changing") for removal in suspects]
    except (PartDamaged, ShortRead):
        suspects = [
            removal for removal in suspects if part is None or part.min_sequence <= removal.last_sequence
        ]
        remedy = "see `ebbtide verify --repair`" if part and part.live else "delete it by hand"
        why = f"{ref.key} is damaged, and may hold it: {remedy}"
        return [(removal.execution_id, why) for removal in suspects]
    if part is None:
        why = f"{ref.key} holds it, and no fact names that file"
    elif part.state == "set_aside":
        why = f"{ref.key} holds it, and was set aside: delete it by hand"
    else:
        why = f"{ref.key} is yet to be " + ("rewritten" if part.live else "deleted")
    return [
        (removal.execution_id, why)
        for removal in suspects
        if removal.execution_id in entries and entries[removal.execution_id].min_sequence <= removal.through
    ]
