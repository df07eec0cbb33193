"""Folding facts into the rows of executions."""

from collections.abc import Callable
from typing import Any

import msgspec
from sqlalchemy import Connection, Table, and_, bindparam, delete, insert

from ebbtide.domain.ages import estimate_start
from ebbtide.domain.eligibility import AT_ONCE, PARKED, waits_since
from ebbtide.domain.executions import Failure
from ebbtide.domain.manifest import RemovalCause, Segment
from ebbtide.domain.summary import Summary, combine
from ebbtide.lifecycle.convert import instant, unpack_segment, unpack_summary
from ebbtide.lifecycle.v1 import facts_pb2 as pb
from ebbtide.views import tables
from ebbtide.views.batch import Row, Rows
from ebbtide.views.summaries import LeanRows
from ebbtide_projector import unpacked
from ebbtide_projector.ends import stated_end

_DECIDES_WHAT_IS_NEEDED = ("waits_since", "archived_through", "removed_through", "damage", "failures")
Entries = set[tuple[Any, ...]]
_NO_FAILURE = {
    "failures": 0,
    "failure": None,
    "failed_at": None,
    "retry_at": None,
    "claimed_at": None,
    "claimed_by": None,
}


def as_json(value: Any) -> str:
    return msgspec.json.encode(value, order="deterministic").decode()


def storable(text: str) -> str:
    """PostgreSQL's text can't hold NUL, and an error's text may quote anything."""
    return text.replace("\0", "\\0")


class ExecutionRows:
    """Applies facts to the rows of executions."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self.rows = LeanRows(connection)
        self._workflows = Rows(connection, tables.workflows)

    def sealed(self, extent: pb.Extent, shard: int, received_from: int) -> None:
        row = self.rows.ensure(extent.execution_id)
        if extent.max_sequence > row["removed_through"]:
            news = unpack_summary(extent.summary)
            self._learn(row, combine(_summary(row["summary"]), news), received_from)
            if row["archived_through"] > row["removed_through"]:
                # Should it expire before these are archived, they are all that its new history has.
                row["late_summary"] = as_json(combine(_summary(row["late_summary"]), news))
        row["first_sequence"] = min(row["first_sequence"] or extent.min_sequence, extent.min_sequence)
        self._update(row, shard=shard, last_sequence=max(row["last_sequence"], extent.max_sequence))

    def left_hot(self, execution_id: str, through: int) -> None:
        row = self.rows.ensure(execution_id)
        self._update(row, left_hot_through=max(row["left_hot_through"], through))

    def lost(self, execution_id: str, through: int) -> None:
        row = self.rows.ensure(execution_id)
        if through <= row["archived_through"]:
            self.left_hot(execution_id, through)
        elif through > row["removed_through"]:
            row["incomplete"] = True

    def requested(self, fact: pb.ArchiveRequested) -> None:
        for execution_id in fact.execution_ids:
            if (row := self.rows.get(execution_id)) and row["waits_since"] is not None:
                self._update(row, requested=True, **(_NO_FAILURE if fact.cause == "retry" else {}))

    def started(self, fact: pb.ArchiveStarted) -> None:
        for execution_id in fact.execution_ids:
            if (row := self.rows.get(execution_id)) and row["waits_since"] is not None:
                row.update(started=True, claimed_at=instant(fact.started_at), claimed_by=storable(fact.by))

    def archived(self, fact: pb.ExecutionArchived, shard: int) -> None:
        row = self.rows.ensure(fact.execution_id)
        if fact.covered_through < row["archived_through"] or fact.covered_through <= row["removed_through"]:
            return
        # The archiver's summary, not the row's: it has no repeats, which must not renew an execution.
        summary = unpack_summary(fact.summary)
        _postpone_age(row, estimate_start(summary))
        if fact.restored or not row["summary"]:
            self._learn(row, combine(_summary(row["summary"]), summary), summary.last_received_at)
            row["first_sequence"] = fact.packed.min_sequence or min(
                each.min_sequence for each in fact.segments
            )
            row["left_hot_through"] = max(row["left_hot_through"], fact.covered_through)
        elif summary.endings and not summary.ending:
            # It started again, which a part that the first release sealed does not say.
            self._learn(row, combine(_summary(row["summary"]), summary), summary.last_received_at)
        self._update(
            row,
            shard=shard,
            late_summary=row["late_summary"] if fact.covered_through < row["last_sequence"] else None,
            last_sequence=max(row["last_sequence"], fact.covered_through),
            archived_through=fact.covered_through,
            archived_at=instant(fact.archived_at),
            archived_bytes=fact.packed.size_bytes + sum(segment.size_bytes for segment in fact.segments),
            packed_records=fact.record_count if fact.HasField("packed") else None,
            sequence_sum=fact.packed.sequence_sum or None,
            segments=as_json([unpack_segment(segment) for segment in fact.segments]),
            date_references=as_json(list(fact.date_references)),
            incomplete=row["incomplete"] or fact.incomplete,
            requested=False,
            started=False,
            damage=None,
            **_NO_FAILURE,
        )

    def age_corrected(self, fact: pb.AgeCorrected) -> None:
        if (row := self.rows.get(fact.execution_id)) and fact.through > row["removed_through"]:
            _postpone_age(row, instant(fact.ages_from))

    def skipped(self, fact: pb.ArchiveSkipped) -> None:
        if row := self.rows.get(fact.execution_id):
            self._update(row, skipped_through=max(row["skipped_through"], fact.through))

    def failed(self, fact: pb.ArchiveFailed) -> None:
        # Another archiver may have succeeded in the meantime.
        if (row := self.rows.get(fact.execution_id)) and row["waits_since"] is not None:
            row["failures"] = max(row["failures"], fact.attempt)
            row["failure"] = as_json(Failure(fact.stage, fact.error, fact.key))
            row.update(failed_at=instant(fact.failed_at), claimed_at=None, claimed_by=None)
            row["retry_at"] = PARKED if fact.parked else instant(fact.retry_at)

    def damaged(self, fact: pb.ArchiveDamaged) -> None:
        if (row := self.rows.get(fact.execution_id)) and row["archived_through"] > row["removed_through"]:
            self._update(row, damage=storable(f"{fact.reason}: {fact.detail}"))

    def removed(self, row: Row, cause: RemovalCause, through: int, workflow: str | None) -> None:
        if row["summary"] or workflow is not None:
            self._workflows.ensure((row["workflow"] if row["summary"] else workflow) or "")[cause] += 1
        later = _summary(row["late_summary"] or row["summary"]) if row["last_sequence"] > through else None
        segments = [
            s for s in msgspec.json.decode(row["segments"], type=list[Segment]) if s.max_sequence > through
        ]
        row.update(summary="", late_summary=None, workflow=None, kind="", parent_id=None, status=cause)
        row.update(ended_at=None, stated_end=None)
        if later is not None:
            self._learn(row, later, later.last_received_at)
        self._update(
            row,
            removed_through=through,
            ages_from=None,
            segments=as_json(segments),
            archived_bytes=sum(segment.size_bytes for segment in segments),
            archived_at=row["archived_at"] if row["archived_through"] > through else None,
            packed_records=0
            if row["packed_records"] is not None and row["archived_through"] > through
            else None,
            sequence_sum=None,
            incomplete=False,
            requested=False,
            damage=None,
        )

    def forget(self, execution_id: str, through: int) -> bool:
        row = self.rows.get(execution_id)
        if row is None or row["summary"] or row["removed_through"] != through:
            return False
        self.rows.remove(execution_id)
        return True

    def flush(self, totals: Row) -> list[str]:
        """Write the rows, and return the executions whose parts must be counted again."""
        changes = self.rows.changes()
        for old, new in changes:
            unpacked.count_change(totals, old, new)
            for row, sign in ((old, -1), (new, 1)):
                if row and row["summary"]:
                    self._count(row, sign, totals)
        self._reindex(tables.labels, _labels, changes)
        self._reindex(tables.pointers, _pointers, changes)
        self._workflows.flush()
        self.rows.flush()
        return [
            new["execution_id"]
            for old, new in changes
            if old and new and any(old[column] != new[column] for column in _DECIDES_WHAT_IS_NEEDED)
        ]

    def _learn(self, row: Row, summary: Summary, received_from: int) -> None:
        row.update(
            summary=as_json(summary),
            status=summary.status,
            workflow=summary.workflow,
            kind=summary.kind_or_default,
            parent_id=summary.parent_id,
            started_at=summary.started_at,
            ended_at=summary.ended_at,
            stated_end=stated_end(summary),
            first_received_at=row["first_received_at"] if row["summary"] else received_from,
            last_received_at=summary.last_received_at,
        )

    def _update(self, row: Row, **values: Any) -> None:
        row.update(values)
        settled = max(row["archived_through"], row["skipped_through"], row["removed_through"])
        row["waits_since"] = waits_since(
            ended_at=row["ended_at"],
            archived=row["archived_through"] > row["removed_through"],
            behind=row["last_sequence"] > settled,
            damaged=row["damage"] is not None,
        )
        if row["waits_since"] is None:
            row.update(_NO_FAILURE)
        elif row["requested"]:
            row["waits_since"] = AT_ONCE
        left = row["left_hot_through"] > row["removed_through"]
        row["source"] = "removed" if not row["summary"] else "archive" if left else "hot"

    def _count(self, row: Row, sign: int, totals: Row) -> None:
        workflow = self._workflows.ensure(row["workflow"] or "")
        archived = row["archived_through"] > row["removed_through"]
        for name, amount in (("executions", 1), ("running", row["ended_at"] is None), ("archived", archived)):
            totals[name] += sign * amount
            workflow[name] += sign * amount
        totals["archived_bytes"] += sign * row["archived_bytes"]

    def _reindex(
        self,
        table: Table,
        entries: Callable[[Row, Summary], Entries],
        changes: list[tuple[Row | None, Row | None]],
    ) -> None:
        """Keep a table whose rows all follow from summaries in step with them."""
        gone: Entries = set()
        added: Entries = set()
        for old, new in changes:
            if (old or {}).get("summary") != (new or {}).get("summary"):
                before, after = (
                    entries(row, summary) if row and (summary := _summary(row["summary"])) else set()
                    for row in (old, new)
                )
                gone |= before - after
                added |= after - before
        names = table.columns.keys()
        if gone:
            same = and_(*(table.c[name] == bindparam(f"old_{name}") for name in names))
            self._connection.execute(
                delete(table).where(same),
                [{f"old_{n}": v for n, v in zip(names, e, strict=True)} for e in gone],
            )
        if added:
            self._connection.execute(insert(table), [dict(zip(names, entry, strict=True)) for entry in added])


def _postpone_age(row: Row, start: int | None) -> None:
    if start is not None and (row["ages_from"] is None or start > row["ages_from"]):
        row["ages_from"] = start


def _summary(stored: str | None) -> Summary | None:
    return msgspec.json.decode(stored, type=Summary) if stored else None


def _labels(row: Row, summary: Summary) -> Entries:
    return {
        (f"{key}:{value}", row["started_at"], row["execution_id"]) for key, value in summary.labels.items()
    }


def _pointers(row: Row, summary: Summary) -> Entries:
    return {(target, row["execution_id"]) for target in [summary.parent_id, *summary.refs] if target}
