"""What would survive the loss of this node, and when the tail and the replicas may let go of things."""

from collections.abc import Mapping, Set
from dataclasses import dataclass

from ebbtide.domain.parts import PartInfo, PartState

THIS_NODE = "node"
SCHEMES = ("file", "s3", "gs", "az")
"""The kinds of store."""


@dataclass(frozen=True, slots=True)
class ReplicaInfo:
    """What planners know of a replica."""

    name: str
    store_id: str = ""
    domain: str = ""
    off_node: bool = False
    lacks_pruned: bool = False
    """Some records have left the hot tier of which this replica has no copy."""


@dataclass(frozen=True, slots=True)
class Durability:
    """What would survive the loss of this node."""

    survives_node_loss: bool
    unreplicated_records: int
    oldest_unreplicated_at: int | None
    parts_under_replicated: int
    domains_distinct: int
    single_point_of_failure: bool
    summary: str


def assess(
    *,
    parts: list[PartInfo],
    replicas: list[ReplicaInfo],
    reachable: Set[str],
    archive_off_node: bool,
    unsealed_records: int,
    oldest_unsealed_at: int | None,
    tail_replicas: int = 1,
) -> Durability:
    live = [part for part in parts if part.live]
    names = {replica.name for replica in replicas}
    lacking = [part for part in live if not names <= part.copies]
    exposed = lacking if replicas else [part for part in live if part.unarchived_records]
    sealed = sum(part.record_count if replicas else part.unarchived_records for part in exposed)
    since = [part.oldest_received_at for part in exposed if part.record_count]
    whole = [r for r in replicas if r.name in reachable and all(r.name in part.copies for part in live)]
    off_node = [replica for replica in whole if replica.off_node]
    survivors = [replica for replica in off_node if archive_off_node or not replica.lacks_pruned]
    domains = {THIS_NODE} | {replica.domain for replica in off_node}
    # NATS does not say which machines its servers are on.
    apart = f"provided that the tail's {tail_replicas} NATS servers are on separate machines"
    if survivors and tail_replicas > 1:
        summary = f"Losing this node would cost no acknowledged event, {apart}."
    elif survivors:
        summary = f"Losing this node would cost the {unsealed_records:,} events that are not sealed yet."
    elif off_node:
        summary = "Losing this node would cost what was pruned: the archive is on this node."
    elif any(replica.off_node for replica in replicas):
        summary = "No off-node replica is both reachable and up to date: losing this node would cost events."
    else:
        cost = "everything that is not archived" if archive_off_node else "everything"
        cost += f", except what is still in the tail, {apart}" if tail_replicas > 1 else ""
        summary = f"There is no off-node replica: losing this node would cost {cost}."
    return Durability(
        survives_node_loss=bool(survivors),
        unreplicated_records=sealed + unsealed_records,
        oldest_unreplicated_at=min(
            since + ([oldest_unsealed_at] if oldest_unsealed_at else []), default=None
        ),
        parts_under_replicated=len(lacking),
        domains_distinct=len(domains),
        single_point_of_failure=len(domains) < 2,
        summary=summary,
    )


def holder_of(part: PartInfo, by_name: Mapping[str, PartInfo]) -> PartInfo | None:
    """Return the live part that holds what is still needed of this one; None if nothing is."""
    holder = by_name[part.successor] if part.successor else part
    return holder if holder.live else None


def keeps_retired_copies(replica: ReplicaInfo, archive_off_node: bool) -> bool:
    """While the archive is on this node, such a copy is all that would survive of what was pruned."""
    return replica.off_node and not archive_off_node


def parts_to_copy(parts: list[PartInfo], replica: ReplicaInfo, archive_off_node: bool) -> list[PartInfo]:
    keeps = keeps_retired_copies(replica, archive_off_node)
    return [
        part
        for part in parts
        if replica.name not in part.copies
        and (
            part.live
            or (keeps and part.local and (part.state == PartState.PRUNED or part.dropped_records > 0))
        )
    ]
