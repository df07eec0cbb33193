"""How far the tail could be trimmed, and which copies must be read first to prove it."""

from dataclasses import dataclass

from ebbtide.domain.durability import holder_of
from ebbtide.domain.parts import PartInfo


@dataclass(frozen=True, slots=True)
class TrimStep:
    """One seal's stretch of the tail."""

    seal: PartInfo
    to_prove: PartInfo | None
    """The live part that holds it now; None where every record has passed the gate."""

    @property
    def through(self) -> int:
        return self.seal.tail_last


def plan_trim(
    parts: list[PartInfo], trimmed_through: int, replicas: frozenset[str], waive: bool
) -> list[TrimStep]:
    """Return the seals that may go from the front of one shard's tail, in order."""
    by_name = {part.name: part for part in parts}
    steps = []
    for part in sorted((p for p in parts if p.tail_last > trimmed_through), key=lambda p: p.tail_last):
        holder = holder_of(part, by_name)
        if holder is not None and not waive and not replicas <= holder.copies:
            break
        steps.append(TrimStep(part, holder))
    return steps


def must_waive(tail_bytes: int, max_bytes: int) -> bool:
    """A replica's outage must not stop ingest: past half the limit, any one proved copy is enough."""
    return 0 < max_bytes < tail_bytes * 2
