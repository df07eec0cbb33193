"""Folding facts into the rows of parts, their extents and their copies."""

from sqlalchemy import (
    ColumnElement,
    Connection,
    and_,
    bindparam,
    case,
    delete,
    exists,
    func,
    insert,
    or_,
    select,
    update,
)

from ebbtide.bus.lifecycle import Recorded
from ebbtide.domain.parts import PartState
from ebbtide.domain.ranges import union
from ebbtide.lifecycle.convert import instant
from ebbtide.lifecycle.v1 import facts_pb2 as pb
from ebbtide.views.batch import Row, Rows, in_lists
from ebbtide.views.log import decode_ranges
from ebbtide.views.parts import NEEDED
from ebbtide.views.tables import TEXT, copies, executions, extents, parts, replicas, shards
from ebbtide_projector.executions import ExecutionRows, as_json, storable

_CONTENTS = ("running_bytes", "waiting_bytes", "failing_bytes", "removed_bytes", "unarchived_records")
_NAME, _NAMES = bindparam("which", type_=TEXT), bindparam("names", type_=TEXT, expanding=True)
_FIND = select(parts).where(parts.c.name == _NAME)
_ADD, _ADD_EXTENTS, _ADD_COPY = insert(parts), insert(extents), insert(copies)
_SET = update(parts).where(parts.c.name == _NAME)
_SET_PREDECESSORS = update(parts).where(parts.c.successor == _NAME)
_EXTENTS = select(extents.c.execution_id, extents.c.max_sequence).where(extents.c.part == _NAME)
_DROP_EXTENTS = delete(extents).where(extents.c.part == _NAME)
_DROP_COPIES = delete(copies).where(copies.c.replica == bindparam("on"), copies.c.part.in_(_NAMES))
_LACKED_BY_THE_REST = (
    update(replicas)
    .where(replicas.c.name.not_in(select(copies.c.replica).where(copies.c.part == _NAME)))
    .values(lacks_pruned=True)
)
_LACKED_BY_ONE = update(replicas).where(replicas.c.name == bindparam("on")).values(lacks_pruned=True)
_IS_NEW_COPY = select(parts.c.name).where(
    parts.c.name == _NAME,
    exists().where(replicas.c.name == bindparam("on"), replicas.c.store_id == bindparam("store_id")),
    ~exists().where(copies.c.part == _NAME, copies.c.replica == bindparam("on")),
)
_HOLDING = select(extents.c.part).where(extents.c.execution_id.in_(_NAMES)).distinct()
_FORGET = delete(parts).where(
    or_(parts.c.state == PartState.PRUNED, parts.c.state == PartState.COMPACTED),
    ~parts.c.local,
    parts.c.tail_last
    <= select(shards.c.trimmed_through).where(shards.c.shard == parts.c.shard).scalar_subquery(),
    ~exists().where(copies.c.part == parts.c.name),
)


def _total(
    condition: ColumnElement[bool], amount: ColumnElement[int] = extents.c.raw_bytes
) -> ColumnElement[int]:
    return func.sum(case((condition, amount), else_=0))


_e = executions.c
_TROUBLED = or_(_e.failures > 0, _e.damage.is_not(None))
_WAITING = and_(NEEDED, _e.ended_at.is_not(None), ~_TROUBLED)
_COUNT_CONTENTS = (
    select(
        extents.c.part,
        func.max(case((_WAITING, func.coalesce(_e.waits_since, _e.ended_at)))),
        _total(and_(NEEDED, _e.ended_at.is_(None))),
        _total(_WAITING),
        _total(and_(NEEDED, _TROUBLED)),
        _total(extents.c.min_sequence <= _e.removed_through),
        _total(NEEDED, extents.c.record_count),
    )
    .join_from(extents, executions, extents.c.execution_id == _e.execution_id)
    .where(extents.c.part.in_(_NAMES))
    .group_by(extents.c.part)
)


class PartRows:
    """Applies facts to the rows of parts."""

    def __init__(self, connection: Connection, execution_rows: ExecutionRows) -> None:
        self._connection = connection
        self._executions = execution_rows
        self.shards = Rows(connection, shards)
        self._recount: set[str] = set()
        self._may_forget = False

    def sealed(self, fact: pb.PartSealed, at: Recorded) -> None:
        shard = self.shards.ensure(at.shard)
        if not shard["last_seal"]:
            shard["received_all"] = fact.trigger != "restore"
        shard["last_seal"] = at.sequence
        if fact.sealed_through > shard["sealed_through"]:
            shard["sealed_through"] = fact.sealed_through
            shard["sealed_through_time"] = instant(fact.sealed_through_time)
        if self._find(fact.part.name) is None:
            shard["sealed_bytes"] += fact.part.size_bytes
            received = sum(extent.raw_bytes for extent in fact.part.executions)
            shard["received_bytes"] = (shard["received_bytes"] or 0) + received
            self._add(fact.part, at, tail_last=fact.sealed_through)
            self._executions.rows.load(extent.execution_id for extent in fact.part.executions)
            for extent in fact.part.executions:
                self._executions.sealed(extent, at.shard, instant(fact.part.oldest_received_at))

    def pruned(self, fact: pb.PartPruned, at: Recorded) -> None:
        if not (part := self._find(fact.part)):
            return
        for execution_id, through in self._take_extents(fact.part):
            self._executions.left_hot(execution_id, through)
        self._retire(part, at, state=PartState.PRUNED)
        self._connection.execute(
            _SET_PREDECESSORS, {"which": fact.part, "state": PartState.PRUNED, "successor": None}
        )
        shard = self.shards.ensure(at.shard)
        shard["pruned_ranges"] = as_json(
            union(decode_ranges(shard["pruned_ranges"]) + decode_ranges(part["tail_ranges"]))
        )
        shard["ever_dropped"] |= part["record_count"] > 0

    def compacted(self, fact: pb.PartsCompacted, at: Recorded) -> None:
        carried = {extent.execution_id: extent.dropped_through for extent in fact.output.executions}
        for part in filter(None, map(self._find, fact.inputs)):
            for execution_id, through in self._take_extents(part["name"]):
                self._executions.left_hot(execution_id, carried.get(execution_id, through))
            self._retire(part, at, state=PartState.COMPACTED)
        # Earlier inputs follow along, so a successor is always one step away.
        self._connection.execute(
            update(parts)
            .where(or_(parts.c.name.in_(fact.inputs), parts.c.successor.in_(fact.inputs)))
            .values(
                successor=fact.output.name, dropped_records=parts.c.dropped_records + fact.dropped_records
            )
        )
        self._add(fact.output, at, tail_last=0)
        shard = self.shards.ensure(at.shard)
        shard["rewritten_bytes"] += fact.output.size_bytes
        shard["ever_dropped"] |= fact.dropped_records > 0

    def evicted(self, fact: pb.PartEvicted, at: Recorded) -> None:
        self._set(fact.part, evicted_to=fact.replica, released_at=at.time, released_by=at.sequence)

    def set_aside(self, fact: pb.PartSetAside) -> None:
        for execution_id, through in self._extents(fact.part):
            self._executions.lost(execution_id, through)
        self._set(fact.part, state=PartState.SET_ASIDE, refusal_detail=storable(fact.reason))

    def refused(self, fact: pb.PartRefused) -> None:
        if (part := self._find(fact.part)) and part["state"] != PartState.SET_ASIDE:
            self._set(fact.part, refusal=fact.reason or None, refusal_detail=storable(fact.detail) or None)

    def deleted(self, fact: pb.PartsDeleted) -> None:
        for part in filter(None, map(self._find, fact.parts)):
            self._set(part["name"], local=False, refusal=None, refusal_detail=None)
            if _left_records_behind(part):
                self._connection.execute(_LACKED_BY_THE_REST, {"which": part["name"]})
        self._may_forget = True

    def trimmed(self, fact: pb.TailTrimmed, at: Recorded) -> None:
        shard = self.shards.ensure(at.shard)
        shard["trimmed_through"] = max(shard["trimmed_through"], fact.through)
        shard["copies_waived"] = fact.copies_waived
        self._may_forget = True

    def replicated(self, fact: pb.PartReplicated) -> None:
        execute = self._connection.execute
        if execute(_IS_NEW_COPY, {"which": fact.part, "on": fact.replica, "store_id": fact.store_id}).first():
            execute(_ADD_COPY, {"part": fact.part, "replica": fact.replica})

    def copy_rewritten(self, fact: pb.CopyRewritten) -> None:
        """The new file takes the old one's place on that replica, as a part that is retired already."""
        if (old := self._find(fact.part)) is None:
            return
        if self._find(fact.output.name) is None:
            new = {
                name: getattr(fact.output, name) for name in ("name", "size_bytes", "sha256", "record_count")
            }
            self._connection.execute(_ADD, old | new | {"tail_last": 0})
        here = and_(copies.c.part == fact.output.name, copies.c.replica == fact.replica)
        self._connection.execute(delete(copies).where(here))
        self._connection.execute(insert(copies).values(part=fact.output.name, replica=fact.replica))

    def copies_dropped(self, fact: pb.CopiesDropped) -> None:
        execute = self._connection.execute
        for some in in_lists(fact.parts):
            execute(_DROP_COPIES, {"on": fact.replica, "names": some})
            if fact.cause != "rewritten" and any(
                map(_left_records_behind, filter(None, map(self._find, some)))
            ):
                execute(_LACKED_BY_ONE, {"on": fact.replica})
        self._may_forget = True

    def replicas_changed(self, fact: pb.ReplicasChanged) -> None:
        execute = self._connection.execute
        self.shards.flush()
        execute(update(replicas).values(configured=False))
        rows = Rows(self._connection, replicas)
        for replica in fact.replicas:
            new = rows.get(replica.name) is None
            row = rows.ensure(replica.name)
            if new or replica.store_id != row["store_id"]:
                execute(delete(copies).where(copies.c.replica == replica.name))
                row["lacks_pruned"] = bool(execute(select(exists().where(shards.c.ever_dropped))).scalar())
            row.update(
                store_id=replica.store_id, domain=replica.domain, off_node=replica.off_node, configured=True
            )
        rows.flush()
        self._may_forget = True

    def flush(self, changed_executions: list[str]) -> None:
        self.shards.flush()
        for some in in_lists(changed_executions):
            self._recount.update(self._connection.scalars(_HOLDING, {"names": some}))
        for some in in_lists(self._recount):
            self._count_contents(list(some))
        if self._may_forget:
            self._connection.execute(_FORGET)

    def _add(self, part: pb.Part, at: Recorded, tail_last: int) -> None:
        columns = ("execution_id", "record_count", "raw_bytes", "min_sequence", "max_sequence")
        rows: list[Row] = [
            {name: getattr(e, name) for name in columns} | {"part": part.name} for e in part.executions
        ]
        self._connection.execute(
            _ADD,
            {
                "name": part.name,
                "shard": at.shard,
                "size_bytes": part.size_bytes,
                "sha256": part.sha256,
                "record_count": part.record_count,
                "raw_bytes": sum(row["raw_bytes"] for row in rows),
                "execution_count": len(rows),
                "min_sequence": min((row["min_sequence"] for row in rows), default=0),
                "max_sequence": max((row["max_sequence"] for row in rows), default=0),
                "tail_ranges": as_json([(each.first, each.last) for each in part.tail_ranges]),
                "tail_last": tail_last,
                "created_at": at.time,
                "oldest_received_at": instant(part.oldest_received_at),
            },
        )
        if rows:
            self._connection.execute(_ADD_EXTENTS, rows)
            self._recount.add(part.name)

    def _retire(self, part: Row, at: Recorded, state: str) -> None:
        self._recount.discard(part["name"])
        self._set(
            part["name"],
            state=state,
            released_at=at.time,
            released_by=at.sequence,
            refusal=None,
            refusal_detail=None,
            latest_end=None,
            **dict.fromkeys(_CONTENTS, 0),
        )
        self._may_forget = True

    def _find(self, name: str) -> Row | None:
        row = self._connection.execute(_FIND, {"which": name}).first()
        return row._asdict() if row else None

    def _set(self, name: str, **values: object) -> None:
        self._connection.execute(_SET, {"which": name} | values)

    def _extents(self, part: str) -> list[tuple[str, int]]:
        found = [(row[0], row[1]) for row in self._connection.execute(_EXTENTS, {"which": part})]
        self._executions.rows.load(execution_id for execution_id, _ in found)
        return found

    def _take_extents(self, part: str) -> list[tuple[str, int]]:
        found = self._extents(part)
        self._connection.execute(_DROP_EXTENTS, {"which": part})
        return found

    def _count_contents(self, names: list[str]) -> None:
        counted = [
            {"which": name, "latest_end": latest_end} | dict(zip(_CONTENTS, map(int, totals), strict=True))
            for name, latest_end, *totals in self._connection.execute(_COUNT_CONTENTS, {"names": names})
        ]
        if counted:
            self._connection.execute(_SET, counted)


def _left_records_behind(part: Row) -> bool:
    return bool((part["state"] == PartState.PRUNED and part["record_count"]) or part["dropped_records"])
