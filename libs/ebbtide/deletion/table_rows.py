"""Deleting finished executions from a followed table, once the archive gives back every row of them."""

from collections.abc import Iterable, Mapping, Sequence

from psycopg.sql import Composable

from ebbtide.archive.collected import find_held_rows
from ebbtide.archive.interface import Archive
from ebbtide.bus.bus import Bus
from ebbtide.deletion.source_rows import Judged, RowDeletion, Terms, UnsafeTables, check_count
from ebbtide.domain.clean_up import Held
from ebbtide.domain.clock import Clock
from ebbtide.domain.table_rows import RowsEvidence, judge_rows
from ebbtide.engines.event_table import EventTable, Session, addresses_of, among
from ebbtide.stores.base import Writer


class TableRows(RowDeletion):
    """The clean-up of one table."""

    def __init__(self, table: EventTable, bus: Bus, archive: Archive, clock: Clock) -> None:
        super().__init__(table.source, table.database.name, bus, archive, clock)
        self._table = table

    async def _find_held(self, execution_ids: Iterable[str]) -> dict[str, Held]:
        table = self._table
        return await find_held_rows(
            self._archive, table.source, table.shape, table.max_run_bytes, execution_ids
        )

    async def _plan(self, held: Mapping[str, Held], terms: Terms, ids: Mapping[str, str]) -> Judged:
        async with self._table.reading() as session:
            return await self._judge(session, held, terms, ids, lock=False)

    async def _delete(
        self, held: Mapping[str, Held], terms: Terms, audit: Writer, ids: Mapping[str, str]
    ) -> Judged:
        async with self._table.changing(terms.lock_timeout_seconds) as session:
            judged = await self._judge(session, held, terms, ids, lock=True)
            # By address, so a row that has arrived meanwhile stays.
            if doomed := [address for rows in judged.passed.values() for address in addresses_of(rows)]:
                query = (
                    "WITH gone AS (DELETE FROM {table} t WHERE {among} RETURNING 1) SELECT count(*) FROM gone"
                )
                check_count(await session.fetch(query, among=among(doomed)), [doomed])
                await self._audit(audit, judged, held, ids)
            return judged

    async def _judge(
        self, session: Session, held: Mapping[str, Held], terms: Terms, ids: Mapping[str, str], *, lock: bool
    ) -> Judged:
        runs = await session.read_rows(list(ids), lock=lock)
        # After the rows, since the table's lock does not keep a partition from being attached.
        referred = await session.referred_to(await check_table(session), runs)
        live = await session.with_live_relatives(list(runs))
        judged = Judged({}, {})
        for key, run in runs.items():
            evidence = RowsEvidence(
                held=held[ids[key]],
                rows=run.stored,
                excludes=self._table.excludes,
                cutoff=terms.cutoff,
                lossy=bool(self._table.redaction),
                consent=terms.lose_fields,
                live_relative=key in live,
                referred_to=key in referred,
            )
            if reason := judge_rows(evidence):
                judged.kept[key] = reason
            else:
                judged.passed[key] = run
        return judged


async def check_table(session: Session) -> Sequence[Composable]:
    """Return the keys by which the table refers to itself. Raises UnsafeTables."""
    effects = await session.side_effects()
    if refusals := [effect.description for effect in effects if effect.own_key is None]:
        raise UnsafeTables(f"nothing is deleted while {'; and '.join(refusals)}")
    return [effect.own_key for effect in effects if effect.own_key]
