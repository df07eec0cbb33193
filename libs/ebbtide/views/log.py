"""Queries about the log as a whole: the projector's position, shards and replicas."""

import asyncio
from dataclasses import dataclass, field

import msgspec
from sqlalchemy import Connection, bindparam, select

from ebbtide.bus.bus import Bus
from ebbtide.domain.durability import ReplicaInfo
from ebbtide.domain.identity import Identity
from ebbtide.domain.ranges import Range
from ebbtide.views.database import Views, ViewsUnavailable
from ebbtide.views.lookups import Lookup
from ebbtide.views.tables import progress, replicas, shards

decode_ranges = msgspec.json.Decoder(list[Range]).decode
_progress = Lookup(select(progress))
_shard = Lookup(select(shards).where(shards.c.shard == bindparam("shard")))
_REPLICAS = select(replicas).where(replicas.c.configured).order_by(replicas.c.name)
_POLL_SECONDS = 0.02
_STALLED_POLLS = 100
_MOST_POLLS = 500


@dataclass(frozen=True, slots=True)
class ProgressInfo:
    """How far the projector has come, and the log's totals."""

    id: int = 0
    log_id: str = ""
    incarnation: str = ""
    position: int = 0
    position_time: int = 0
    catch_up_to: int = 0
    executions: int = 0
    running: int = 0
    archived: int = 0
    archived_bytes: int = 0
    quarantined_lines: int = 0
    archive_off_node: bool = False
    last_decision: int = 0
    last_decided_at: int = 0
    dropped_records: int = 0
    unpacked_objects: int | None = None
    unpacked_bytes: int | None = None
    ends_stated: bool | None = None
    erasures_adopted: bool | None = None


@dataclass(frozen=True, slots=True)
class ShardInfo:
    """How far a shard is sealed and trimmed."""

    shard: int
    sealed_through: int = 0
    sealed_through_time: int = 0
    last_seal: int = 0
    last_commit: int = 0
    floor: int = 0
    trimmed_through: int = 0
    copies_waived: bool = False
    pruned_ranges: list[Range] = field(default_factory=list)
    ever_dropped: bool = False
    sealed_bytes: int = 0
    rewritten_bytes: int = 0
    received_bytes: int | None = None
    received_all: bool | None = None


def stored_progress(connection: Connection) -> ProgressInfo:
    rows = _progress(connection)
    return ProgressInfo(**rows[0]._asdict()) if rows else ProgressInfo()


def read_progress(connection: Connection, identity: Identity) -> ProgressInfo:
    """Every query that work depends on starts here, so that no other log's views are ever believed."""
    found = stored_progress(connection)
    if not found.log_id:
        raise ViewsUnavailable("the views are empty; the projector builds them")
    if found.log_id != identity.log_id:
        raise ViewsUnavailable(f"EBBTIDE_DATABASE_URL holds the views of another log ({found.log_id})")
    if found.incarnation != identity.incarnation:
        raise ViewsUnavailable(
            "the views are from another side of a restore; start the projector, or restart"
        )
    if found.position < found.catch_up_to:
        raise ViewsUnavailable(
            f"the views are being rebuilt: fact {found.position:,} of {found.catch_up_to:,}"
        )
    return found


def read_shard(connection: Connection, shard: int) -> ShardInfo:
    rows = _shard(connection, shard=shard)
    if not rows:
        return ShardInfo(shard)
    fields = rows[0]._asdict()
    fields["pruned_ranges"] = decode_ranges(fields["pruned_ranges"])
    return ShardInfo(**fields)


def read_replicas(connection: Connection) -> list[ReplicaInfo]:
    rows = connection.execute(_REPLICAS)
    return [ReplicaInfo(row.name, row.store_id, row.domain, row.off_node, row.lacks_pruned) for row in rows]


class CatchUp:
    """Waits briefly for the views to reach the end of the lifecycle stream.

    A fact wakes a worker before the projector has applied it. This gives the projector a moment.
    """

    def __init__(self, views: Views, bus: Bus) -> None:
        self._views = views
        self._bus = bus
        self._stalled_at: int | None = None

    async def wait(self) -> bool:
        """Return whether the views are current. Stale ones are safe to work from; they only miss work."""
        target = (await self._bus.lifecycle.stream.state()).last
        position, stalled = -1, 0
        for _ in range(_MOST_POLLS):
            now_at = (await self._views.look_up(read_progress, self._bus.identity)).position
            if now_at >= target:
                self._stalled_at = None
                return True
            stalled = stalled + 1 if now_at == position else 0
            position = now_at
            if position == self._stalled_at or stalled >= _STALLED_POLLS:
                self._stalled_at = position
                break
            await asyncio.sleep(_POLL_SECONDS)
        return False
