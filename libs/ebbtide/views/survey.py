"""One snapshot of the hot tier. The pruner, the replicator and the api all decide or explain from it."""

from dataclasses import dataclass

from sqlalchemy import Connection, func, select

from ebbtide.domain.durability import ReplicaInfo
from ebbtide.domain.identity import Identity
from ebbtide.domain.parts import PartInfo
from ebbtide.views.log import ProgressInfo, ShardInfo, read_progress, read_replicas, read_shard
from ebbtide.views.parts import Blocker, current_parts, find_blocker
from ebbtide.views.tables import quarantine

_QUARANTINED = select(func.sum(quarantine.c.size_bytes))


@dataclass(frozen=True, slots=True)
class Survey:
    """The hot tier as the views saw it at one moment."""

    progress: ProgressInfo
    shards: list[ShardInfo]
    parts: list[PartInfo]
    replicas: list[ReplicaInfo]
    blocker: Blocker | None
    quarantine_bytes: int

    def parts_of(self, shard: int) -> list[PartInfo]:
        return [part for part in self.parts if part.shard == shard]


def take_survey(connection: Connection, identity: Identity, *, blocker: bool = True) -> Survey:
    progress = read_progress(connection, identity)
    parts = current_parts(connection)
    shards = [read_shard(connection, shard) for shard in range(identity.shard_count)]
    live = ([part for part in parts if part.live and part.shard == shard.shard] for shard in shards)
    blockers = [found for some in live if blocker and (found := find_blocker(connection, some))]
    oldest = min(blockers, key=lambda found: found.first_received_at, default=None)
    quarantined = connection.scalar(_QUARANTINED)
    return Survey(progress, shards, parts, read_replicas(connection), oldest, int(quarantined or 0))
