"""How the instances of a service share out its shards. A lease only spares double work; it proves nothing."""

from collections.abc import Mapping, Set

import msgspec


class Holder(msgspec.Struct, frozen=True):
    """A process that holds leases on shards."""

    renewals: int = 0
    shards: tuple[int, ...] = ()
    halted: bool = False


def renewed(
    table: Mapping[str, Holder], me: str, lapsed: Set[str], shard_count: int, halted: bool = False
) -> dict[str, Holder]:
    """Drop the lapsed, and give `me` a fair share: what it has, less any excess, and then what is free.

    Halted instances have a share only while all are halted, so that somebody goes on trying.
    """
    others = {name: holder for name, holder in table.items() if name != me and name not in lapsed}
    mine = table.get(me, Holder())
    taken = {shard for holder in others.values() for shard in holder.shards}
    working = [holder for holder in others.values() if not holder.halted]
    peers = list(others.values()) if halted else working
    share, spare = divmod(0 if halted and working else shard_count, len(peers) + 1)
    if sum(len(holder.shards) > share for holder in peers) < spare:
        share += 1
    free = [shard for shard in dict.fromkeys([*mine.shards, *range(shard_count)]) if shard not in taken]
    return others | {me: Holder(mine.renewals + 1, tuple(sorted(free[:share])), halted)}
