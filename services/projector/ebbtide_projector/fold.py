"""Applying a batch of facts, and the position after them, in one transaction."""

from google.protobuf.message import Message as Fact
from sqlalchemy import Connection

from ebbtide.bus.lifecycle import GOVERNANCE, Recorded, decisions_in
from ebbtide.lifecycle.v1 import facts_pb2 as pb
from ebbtide.views import tables
from ebbtide.views.batch import Row, Rows
from ebbtide.views.reset import lock_position
from ebbtide_projector.executions import ExecutionRows, storable
from ebbtide_projector.governance import GovernanceRows
from ebbtide_projector.parts import PartRows


def apply(connection: Connection, batch: list[Recorded], shard_count: int) -> bool:
    """Return False, having changed nothing, if the views are not just before the batch."""
    if lock_position(connection) != batch[0].sequence - 1:
        return False
    progress = Rows(connection, tables.progress)
    fold = _Fold(connection, progress.ensure(0), shard_count)
    fold.executions.rows.load(filter(None, (getattr(each.fact, "execution_id", None) for each in batch)))
    for recorded in batch:
        if recorded.fact is not None:
            fold.apply(recorded.fact, recorded)
    fold.flush()
    progress.ensure(0).update(position=batch[-1].sequence, position_time=batch[-1].time)
    if progress.ensure(0)["catch_up_to"] <= batch[-1].sequence:
        progress.ensure(0)["catch_up_to"] = 0
    progress.flush()
    return True


class _Fold:
    """Applies one batch of facts."""

    def __init__(self, connection: Connection, totals: Row, shard_count: int) -> None:
        self._totals = totals
        self._quarantine = Rows(connection, tables.quarantine)
        self.executions = ExecutionRows(connection)
        self.parts = PartRows(connection, self.executions)
        self.governance = GovernanceRows(connection, self.executions, totals, shard_count)

    def apply(self, fact: Fact, at: Recorded) -> None:
        match fact:
            case pb.ExecutionArchived():
                self.executions.archived(fact, at.shard)
                self.governance.touched_by_archiver(fact.execution_id, fact.covered_through, at)
                if fact.restored:
                    self.parts.shards.ensure(at.shard)["ever_dropped"] = True
            case pb.ArchiveStarted():
                self.executions.rows.load(fact.execution_ids)
                self.executions.started(fact)
            case pb.ArchiveRequested():
                self.executions.rows.load(fact.execution_ids)
                self.executions.requested(fact)
            case pb.ArchiveSkipped():
                self.executions.skipped(fact)
                self.governance.touched_by_archiver(fact.execution_id, fact.through, at)
            case pb.ArchiveFailed():
                self.executions.failed(fact)
                self.governance.archiver_failed(fact.execution_id, at)
            case pb.ArchiveDamaged():
                self.executions.damaged(fact)
            case pb.AgeCorrected():
                self.executions.age_corrected(fact)
            case pb.PartSealed():
                self.parts.sealed(fact, at)
                for extent in fact.part.executions:
                    self.governance.sealed(extent, at)
            case pb.CopyRewritten():
                self.parts.copy_rewritten(fact)
            case pb.QuarantineCleansed():
                self._cleansed(fact)
            case pb.DecisionStored():
                self.governance.stored(fact)
            case pb.RemovalsChecked():
                self.governance.progressed(fact)
            case pb.ErasureCompleted():
                self.governance.completed(fact)
            case pb.Commit() if fact.topic == GOVERNANCE:
                self.governance.commit(fact, at)
            case pb.EventsQuarantined():
                self._quarantined(fact)
            case pb.ReplicasChanged():
                self._totals["archive_off_node"] = fact.archive_off_node
                self.parts.replicas_changed(fact)
            case pb.PartReplicated():
                self.parts.replicated(fact)
            case pb.CopiesDropped():
                self.parts.copies_dropped(fact)
            case pb.TailTrimmed():
                self.parts.trimmed(fact, at)
            case pb.PartRefused():
                self.parts.refused(fact)
            case pb.PartsDeleted():
                self.parts.deleted(fact)
            case pb.Commit():
                self.parts.shards.ensure(at.shard)["last_commit"] = at.sequence
                for decision in decisions_in(at):
                    self.apply(decision, at)
            case pb.FloorAdvanced():
                shard = self.parts.shards.ensure(at.shard)
                shard["floor"] = max(shard["floor"], fact.sequence)
            case pb.PartPruned():
                self.parts.pruned(fact, at)
            case pb.PartsCompacted():
                self.parts.compacted(fact, at)
            case pb.PartEvicted():
                self.parts.evicted(fact, at)
            case pb.PartSetAside():
                self.parts.set_aside(fact)

    def flush(self) -> None:
        self.parts.flush(self.executions.flush(self._totals))
        self._quarantine.flush()
        self.governance.flush()

    def _cleansed(self, fact: pb.QuarantineCleansed) -> None:
        if row := self._quarantine.get(fact.key):
            self._totals["quarantined_lines"] += fact.line_count - row["line_count"]
            row.update(line_count=fact.line_count, size_bytes=fact.size_bytes, first_reason="")
            if not fact.line_count:
                self._quarantine.remove(fact.key)

    def _quarantined(self, fact: pb.EventsQuarantined) -> None:
        row = self._quarantine.ensure(fact.key)
        self._totals["quarantined_lines"] += fact.line_count - row["line_count"]
        row.update(
            line_count=fact.line_count, size_bytes=fact.size_bytes, first_reason=storable(fact.first_reason)
        )
