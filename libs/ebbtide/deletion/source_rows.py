"""Deleting finished runs from an engine's own database, once the archive holds every row of them."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from psycopg.errors import LockNotAvailable

from ebbtide.archive.clean_ups import write_entry
from ebbtide.archive.collected import find_held
from ebbtide.archive.interface import Archive
from ebbtide.archive.trail import ArchivedHolds
from ebbtide.bus.bus import Bus
from ebbtide.domain.clean_up import Held, RunEvidence, Stay, judge_run, judge_tables
from ebbtide.domain.clock import Clock
from ebbtide.domain.errors import EbbtideError
from ebbtide.domain.events import InvalidEvent
from ebbtide.domain.runs import digest_of, redacted
from ebbtide.engines.database import Connection, EngineError, Locked, fetch
from ebbtide.engines.engine import Engine
from ebbtide.engines.runs import Rows, TooLarge, describe, find_needs, in_halves, read_rows, referred_to
from ebbtide.engines.schema import ForeignKey, Schema
from ebbtide.history.agreement import check_not_behind, check_writable
from ebbtide.history.holds import covers_in_archive
from ebbtide.markers.marker import check_store
from ebbtide.markers.position import check_position
from ebbtide.stores.base import StoreError, Writer

_AUDIT_SECONDS = 20


class UnsafeTables(EbbtideError):
    """A deletion might reach rows that nobody has compared."""

    code = "unsafe_tables"


@dataclass(frozen=True, slots=True)
class Terms:
    """What the operator has allowed."""

    cutoff: int
    lose_fields: bool = False
    lock_timeout_seconds: float = 0.5


@dataclass(slots=True)
class Verdicts:
    """What became of some runs, or would. One that has left the engine meanwhile is in neither part."""

    runs: int = 0
    rows: int = 0
    size_bytes: int = 0
    kept: dict[str, Stay] = field(default_factory=dict)
    held: dict[str, Held] = field(default_factory=dict)
    """By the run's key, as `kept` is."""


@dataclass(frozen=True, slots=True)
class Judged:
    """Some runs, as one transaction saw them."""

    passed: dict[str, Rows]
    kept: dict[str, Stay]


class RowDeletion(ABC):
    """What the clean-up of any source does. `ids` gives each run's execution, by its key in the database."""

    def __init__(self, source: str, database: str, bus: Bus, archive: Archive, clock: Clock) -> None:
        self._source = source
        self._database = database
        self._bus = bus
        self._archive = archive
        self._clock = clock
        self._holds = ArchivedHolds(archive.store, [], clock)

    async def delete(self, nominees: Mapping[str, str], terms: Terms, audit: Writer | None) -> Verdicts:
        """Without a handle for the audit entry this is a plan, which locks and changes nothing."""
        verdicts = Verdicts()

        async def attempt(keys: Sequence[str]) -> Judged:
            # Anew for each transaction, since the one before may have waited for a lock. And before it
            # begins, so that no lock is held while the archive is read.
            held = await self._gather([nominees[key] for key in keys], deleting=audit is not None)
            verdicts.held |= {key: held[nominees[key]] for key in keys}
            lacking = {key: each.lack for key in keys if (each := verdicts.held[key]).digest is None}
            if not (ids := {key: nominees[key] for key in keys if key not in lacking}):
                return Judged({}, lacking)
            judged = await (
                self._plan(held, terms, ids) if audit is None else self._delete(held, terms, audit, ids)
            )
            return replace(judged, kept=judged.kept | lacking)

        async for keys, judged in in_halves(list(nominees), attempt, (TooLarge, Locked)):
            if isinstance(judged, Stay):
                verdicts.kept |= dict.fromkeys(keys, judged)
                continue
            verdicts.kept |= judged.kept
            verdicts.runs += len(judged.passed)
            verdicts.rows += sum(
                len(part) for each in judged.passed.values() for part in each.addresses.values()
            )
            verdicts.size_bytes += sum(each.size_bytes for each in judged.passed.values())
        return verdicts

    async def _gather(self, execution_ids: Sequence[str], *, deleting: bool) -> dict[str, Held]:
        if deleting:
            check_writable(self._bus)
            await check_store(self._archive.store, "archive", self._bus.identity)
            await check_position(self._bus, self._archive.store)
            await check_not_behind(self._bus, self._archive.store)
        held = await self._find_held(execution_ids)
        whole = [key for key, each in held.items() if each.digest]
        covers = await covers_in_archive(self._holds, self._archive, whole)
        return held | {key: replace(held[key], free=not cover.refusal) for key, cover in covers.items()}

    async def _audit(
        self, archive: Writer, judged: Judged, held: Mapping[str, Held], ids: Mapping[str, str]
    ) -> None:
        """Before the commit: a crash may leave an entry too many, but never one too few."""
        lines = [
            {
                "action": "clean_up",
                "execution_id": ids[key],
                "source": self._source,
                "by": "collector",
                "reason": f"deleted from {self._database}",
                "rows": {table: len(addresses) for table, addresses in rows.addresses.items()},
                "digest": held[ids[key]].digest,
            }
            for key, rows in judged.passed.items()
        ]
        try:
            async with asyncio.timeout(_AUDIT_SECONDS):
                await write_entry(archive, self._clock.now(), lines)
        except TimeoutError:
            raise StoreError(f"{archive.name} did not take the audit entry, so nothing was deleted") from None

    @abstractmethod
    async def _find_held(self, execution_ids: Iterable[str]) -> dict[str, Held]: ...

    @abstractmethod
    async def _plan(self, held: Mapping[str, Held], terms: Terms, ids: Mapping[str, str]) -> Judged: ...

    @abstractmethod
    async def _delete(
        self, held: Mapping[str, Held], terms: Terms, audit: Writer, ids: Mapping[str, str]
    ) -> Judged: ...


class SourceRows(RowDeletion):
    """The clean-up of one engine."""

    def __init__(self, engine: Engine, bus: Bus, archive: Archive, clock: Clock) -> None:
        super().__init__(engine.source, engine.database.name, bus, archive, clock)
        self._engine = engine

    async def _find_held(self, execution_ids: Iterable[str]) -> dict[str, Held]:
        return await find_held(self._archive, self._source, execution_ids)

    async def _plan(self, held: Mapping[str, Held], terms: Terms, ids: Mapping[str, str]) -> Judged:
        async with self._engine.reading() as (connection, schema):
            return await self._judge(connection, schema, list(ids), held, terms, lock=False)

    async def _delete(
        self, held: Mapping[str, Held], terms: Terms, audit: Writer, ids: Mapping[str, str]
    ) -> Judged:
        engine = self._engine
        async with engine.changing(terms.lock_timeout_seconds) as (connection, schema):
            preset = schema.preset
            try:
                # Ordinary writers pass this lock, but no column, key or trigger can be added under it.
                await connection.execute(f"LOCK TABLE {', '.join(schema.columns)} IN ROW EXCLUSIVE MODE")
            except LockNotAvailable:
                raise EngineError("the engine's tables are locked, as they are during a migration") from None
            if schema != (now := await engine.read_schema(connection)):
                raise EngineError(f"the schema changed to version {now.version} during a clean-up")
            query = f"""SELECT r.{preset.key}::text FROM {preset.table} r
                WHERE r.{preset.key} = ANY(%(keys)s) FOR UPDATE SKIP LOCKED"""
            locked = {key for (key,) in await fetch(connection, query, keys=list(ids))}
            judged = await self._judge(connection, schema, sorted(locked), held, terms, lock=True)
            judged.kept.update({key: Stay.BUSY for key in ids if key not in locked})
            if judged.passed:
                await _delete_rows(connection, judged.passed)
                await self._audit(audit, judged, held, ids)
            return judged

    async def _judge(
        self,
        connection: Connection,
        schema: Schema,
        keys: Sequence[str],
        held: Mapping[str, Held],
        terms: Terms,
        *,
        lock: bool,
    ) -> Judged:
        engine = self._engine
        foreign_keys = await check_tables(connection, schema)
        rows = await read_rows(connection, schema, keys, engine.max_run_bytes, lock=lock)
        runs = await describe(connection, schema.preset, keys, engine.id_prefix)
        needs = await find_needs(connection, schema.preset, keys, terms.cutoff)
        referred = await referred_to(connection, foreign_keys, rows)
        digests = await asyncio.to_thread(lambda: {key: self._digest(each) for key, each in rows.items()})
        kept = {}
        for key in rows:
            run = runs.get(key)
            evidence = RunEvidence(
                held=held.get(run.execution_id, Held()) if run else Held(),
                digest=digests[key],
                lossy=bool(engine.redaction),
                consent=terms.lose_fields,
                old_enough=run is not None and run.ended_at <= terms.cutoff,
                needed=needs[key],
                referred_to=key in referred,
            )
            if reason := judge_run(evidence):
                kept[key] = reason
        return Judged({key: each for key, each in rows.items() if key not in kept}, kept)

    def _digest(self, rows: Rows) -> str | None:
        try:
            return digest_of(redacted(row, self._engine.redaction) for row in rows.rows)
        except InvalidEvent:
            return None


async def check_tables(connection: Connection, schema: Schema) -> list[ForeignKey]:
    """Return the keys that lead to a run's rows. Raises UnsafeTables."""
    keys = [key for key in await schema.foreign_keys(connection) if key.inward]
    side_effects = await schema.side_effects(connection)
    if refusals := judge_tables(list(map(str, keys)), schema.preset.foreign_keys, side_effects):
        raise UnsafeTables(f"nothing is deleted while {'; and '.join(refusals)}")
    return keys


async def _delete_rows(connection: Connection, runs: Mapping[str, Rows]) -> None:
    """Exactly the rows that were compared, in one statement, so that no key's action finds one left."""
    doomed: dict[str, list[str]] = {}
    for rows in runs.values():
        for table, addresses in rows.addresses.items():
            doomed.setdefault(table, []).extend(addresses)
    deletes = ", ".join(
        f"gone_{table} AS (DELETE FROM {table} WHERE ctid = ANY(%({table})s::tid[]) RETURNING 1)"
        for table in doomed
    )
    counts = ", ".join(f"(SELECT count(*) FROM gone_{table})" for table in doomed)
    check_count(await fetch(connection, f"WITH {deletes} SELECT {counts}", **doomed), doomed.values())


def check_count(deleted: Sequence[tuple[int, ...]], doomed: Iterable[Sequence[str]]) -> None:
    if deleted != [tuple(map(len, doomed))]:
        raise UnsafeTables(
            "the database did not delete the very rows that were compared, so all of them stay"
        )
