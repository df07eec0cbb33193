"""Writing an archived run back into its engine."""

from dataclasses import dataclass, field

from ebbtide.archive.collected import read_collected
from ebbtide.domain.removals import Gone
from ebbtide.domain.runs import Collected
from ebbtide.engines.engine import Engine
from ebbtide.engines.insertion import Insertion
from ebbtide.history.reader import Incomplete, NotFound
from ebbtide.sources.cleaning.put_back import LOCK_TIMEOUT_SECONDS, Request


@dataclass
class PutBack:
    """One operator's request."""

    engine: Engine
    request: Request
    _begun: set[str] = field(default_factory=set)

    async def run(self, execution_id: str) -> int:
        """Return the number of rows written: all of the run's, or none if it is there already."""
        self._begun.add(execution_id)
        collected = await self._read(execution_id)
        if (rows := collected.rows()) is None:
            raise Incomplete(f"the archive lacks some rows of {execution_id!r}")
        async with self.engine.reading() as (connection, schema):
            if await (trial := Insertion.of(schema, rows)).is_there(connection):
                return 0
            links = await trial.empty_dead_links(connection)
        if collected.parent_id and any(link.inward for link in links):
            await self._parent_first(collected.parent_id)
        async with self.engine.changing(LOCK_TIMEOUT_SECONDS) as (connection, schema):
            insertion = Insertion.of(schema, rows)
            for link in await insertion.empty_dead_links(connection):
                self.request.notes.append(
                    f"{link.table}.{link.columns[0]} is empty: its row in {link.target} has gone"
                )
            count = await insertion.insert(connection)
            await self.request.record(execution_id, self.engine.database.name)
        return count

    async def _parent_first(self, parent_id: str) -> None:
        try:
            if parent_id not in self._begun and await self.run(parent_id):
                self.request.notes.append(
                    f"its parent {parent_id} was put back too, since the run refers to it"
                )
        except (NotFound, Gone) as error:
            self.request.notes.append(f"its parent can't be put back: {error}")

    async def _read(self, execution_id: str) -> Collected:
        archive, manifest = await self.request.find(execution_id)
        collected = await read_collected(archive, manifest, self.engine.source)
        if not collected.sequence:
            other = f", but by {collected.other_source}" if collected.other_source else ""
            raise NotFound(f"{execution_id!r} was not collected by the source {self.engine.source}{other}")
        return collected
