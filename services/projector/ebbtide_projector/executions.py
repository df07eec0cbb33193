"""Folding facts into the rows of executions."""

from typing import Any

import msgspec
from sqlalchemy import Connection, and_, bindparam, delete, insert

from ebbtide.domain.eligibility import AT_ONCE, waits_since
from ebbtide.domain.executions import Failure
from ebbtide.domain.summary import Summary, combine
from ebbtide.lifecycle.convert import instant, unpack_segment, unpack_summary
from ebbtide.lifecycle.v1 import facts_pb2 as pb
from ebbtide.views import tables
from ebbtide.views.batch import Row, Rows

_DECIDES_WHAT_IS_NEEDED = ("waits_since", "archived_through", "removed_through", "damage", "failures")
_NO_FAILURE = {"failures": 0, "failure": None, "failed_at": None, "retry_at": None}


def as_json(value: Any) -> str:
    return msgspec.json.encode(value, order="deterministic").decode()


def storable(text: str) -> str:
    """PostgreSQL's text can't hold NUL, and an error's text may quote anything."""
    return text.replace("\0", "\\0")


class ExecutionRows:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self.rows = Rows(connection, tables.executions)

    def sealed(self, extent: pb.Extent, shard: int, received_from: int) -> None:
        row = self.rows.ensure(extent.execution_id)
        if extent.max_sequence > row["removed_through"]:
            self._learn(row, unpack_summary(extent.summary), received_from)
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
                self._update(row, requested=True)

    def started(self, fact: pb.ArchiveStarted) -> None:
        for execution_id in fact.execution_ids:
            if (row := self.rows.get(execution_id)) and row["waits_since"] is not None:
                row["started"] = True

    def archived(self, fact: pb.ExecutionArchived, shard: int) -> None:
        row = self.rows.ensure(fact.execution_id)
        if fact.covered_through < row["archived_through"] or fact.covered_through <= row["removed_through"]:
            return
        if fact.restored or not row["summary"]:
            summary = unpack_summary(fact.summary)
            self._learn(row, summary, summary.last_received_at)
            row["left_hot_through"] = max(row["left_hot_through"], fact.covered_through)
        self._update(
            row,
            shard=shard,
            last_sequence=max(row["last_sequence"], fact.covered_through),
            archived_through=fact.covered_through,
            archived_at=instant(fact.archived_at),
            archived_bytes=sum(segment.size_bytes for segment in fact.segments),
            segments=as_json([unpack_segment(segment) for segment in fact.segments]),
            date_references=as_json(list(fact.date_references)),
            incomplete=row["incomplete"] or fact.incomplete,
            requested=False,
            started=False,
            damage=None,
            **_NO_FAILURE,
        )

    def skipped(self, fact: pb.ArchiveSkipped) -> None:
        if row := self.rows.get(fact.execution_id):
            self._update(row, skipped_through=max(row["skipped_through"], fact.through))

    def failed(self, fact: pb.ArchiveFailed) -> None:
        # Another archiver may have succeeded in the meantime.
        if (row := self.rows.get(fact.execution_id)) and row["waits_since"] is not None:
            row["failures"] = max(row["failures"], fact.attempt)
            row["failure"] = as_json(Failure(fact.stage, fact.error, fact.key))
            row["failed_at"], row["retry_at"] = instant(fact.failed_at), instant(fact.retry_at)

    def damaged(self, fact: pb.ArchiveDamaged) -> None:
        if (row := self.rows.get(fact.execution_id)) and row["archived_through"] > row["removed_through"]:
            self._update(row, damage=storable(f"{fact.reason}: {fact.detail}"))

    def flush(self, totals: Row) -> list[str]:
        """Write the rows, and return the executions whose parts must be counted again."""
        changes = [(old, new) for old, new in self.rows.changes() if new]
        for old, new in changes:
            for name, amount in _totals(new).items():
                totals[name] += amount - (_totals(old)[name] if old else 0)
        self._relabel(changes)
        self.rows.flush()
        return [
            new["execution_id"]
            for old, new in changes
            if old and any(old[column] != new[column] for column in _DECIDES_WHAT_IS_NEEDED)
        ]

    def _learn(self, row: Row, news: Summary, received_from: int) -> None:
        known = msgspec.json.decode(row["summary"], type=Summary) if row["summary"] else None
        summary = combine(known, news)
        row.update(
            summary=as_json(summary),
            status=summary.status,
            workflow=summary.workflow,
            kind=summary.kind_or_default,
            parent_id=summary.parent_id,
            started_at=summary.started_at,
            ended_at=summary.ended_at,
            first_received_at=row["first_received_at"] if known else received_from,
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

    def _relabel(self, changes: list[tuple[Row | None, Row]]) -> None:
        gone: list[Row] = []
        added: list[Row] = []
        for old, new in changes:
            if old is None or old["summary"] != new["summary"]:
                before, after = _labels(old), _labels(new)
                gone += [{"p": p, "s": s, "e": e} for p, s, e in before - after]
                added += [{"pair": p, "started_at": s, "execution_id": e} for p, s, e in after - before]
        c = tables.labels.c
        if gone:
            same = and_(
                c.pair == bindparam("p"), c.started_at == bindparam("s"), c.execution_id == bindparam("e")
            )
            self._connection.execute(delete(tables.labels).where(same), gone)
        if added:
            self._connection.execute(insert(tables.labels), added)


def _labels(row: Row | None) -> set[tuple[str, int, str]]:
    if row is None or not row["summary"]:
        return set()
    pairs = msgspec.json.decode(row["summary"], type=Summary).labels.items()
    return {(f"{key}:{value}", row["started_at"], row["execution_id"]) for key, value in pairs}


def _totals(row: Row) -> dict[str, int]:
    return {
        "executions": bool(row["summary"]),
        "running": bool(row["summary"]) and row["ended_at"] is None,
        "archived": row["archived_through"] > row["removed_through"],
        "archived_bytes": row["archived_bytes"],
    }
