"""Part files that are put forward for deletion. Nominating one deletes nothing, and proves nothing."""

from dataclasses import dataclass

from ebbtide.domain.parts import PartRef
from ebbtide.domain.ranges import overlap
from ebbtide.parts.format import PartDamaged
from ebbtide.parts.shelf import PartMissing, read_index
from ebbtide.stores.base import Reader, ShortRead
from ebbtide.views.survey import Survey


@dataclass(frozen=True, slots=True)
class Nominee:
    """A file that the views say is needless, and where they say the proof lies."""

    name: str
    shard: int
    released_by: int | None = None
    """The commit that lets it go, if one does."""
    stand_ins: tuple[PartRef, ...] = ()
    """The parts that hold what is still needed of it."""
    holders: tuple[Reader, ...] = ()
    """The stores in which a stand-in counts."""
    audit_keys: frozenset[str] = frozenset()
    """The entries that remove records of it."""


async def nominate_unrecorded(store: Reader, file: PartRef, survey: Survey) -> Nominee | None:
    """A file that no fact names has as stand-ins the live parts that came from the same tail messages."""
    try:
        index = await read_index(file, store)
    except (PartMissing, PartDamaged, ShortRead):
        return None
    live = (part for part in survey.parts_of(index.shard) if part.live)
    stand_ins = tuple(part.ref for part in live if overlap(part.tail_ranges, index.tail_ranges))
    return Nominee(file.name, index.shard, None, stand_ins, (store,))
