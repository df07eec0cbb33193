"""The second step of pruning: once its commit is a grace old, a hot file is nominated for deletion."""

from collections.abc import Sequence

from ebbtide.deletion.nominees import Nominee
from ebbtide.domain.parts import PartInfo
from ebbtide.stores.base import Reader
from ebbtide.views.survey import Survey


def nominate(
    due: list[PartInfo], survey: Survey, stores: Sequence[Reader], off_node: Sequence[Reader]
) -> list[Nominee]:
    """An evicted part needs its copy on an off-node replica; a successor counts in any of the `stores`."""
    by_name = {part.name: part for part in survey.parts}
    nominees = []
    for part in due:
        stand_in = part if part.live else by_name.get(part.successor or "")
        holders = [replica for replica in off_node if replica.name in part.copies] if part.live else stores
        nominees.append(
            Nominee(
                part.name,
                part.shard,
                part.released_by or 0,
                (stand_in.ref,) if stand_in else (),
                tuple(holders),
            )
        )
    return nominees
