"""How far the tail could be trimmed, and which copies must be read first to prove it."""

from dataclasses import dataclass, replace

from ebbtide.domain.durability import holder_of
from ebbtide.domain.parts import PartInfo, PartState
from ebbtide.domain.ranges import overlap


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


def plan_trim_again(parts: list[PartInfo], first: int, trimmed_through: int) -> list[TrimStep]:
    """Return the parts that hold messages which were trimmed, and which a killed NATS has brought back."""
    holding = (
        part
        for part in parts
        if first <= trimmed_through and overlap(part.tail_ranges, [(first, trimmed_through)])
    )
    # The views have forgotten the seals that were compacted, so each part stands for its own ranges.
    seals = [
        replace(part, tail_last=trimmed_through) for part in holding if part.state != PartState.COMPACTED
    ]
    return [TrimStep(seal, seal if seal.live else None) for seal in seals]


def must_waive(tail_bytes: int, max_bytes: int) -> bool:
    """A replica's outage must not stop ingest: past half the limit, any one proved copy is enough."""
    return 0 < max_bytes < tail_bytes * 2
