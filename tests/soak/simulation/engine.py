"""An engine's database with one run, which is collected and cleaned up by the real code but for its SQL."""

import asyncio
import json
from types import SimpleNamespace

from ebbtide.archive.collected import find_held
from ebbtide.archive.interface import Archive
from ebbtide.deletion.source_rows import Judged, RowDeletion, Terms
from ebbtide.domain.clean_up import RunEvidence, judge_run
from ebbtide.domain.events import encode_event
from ebbtide.domain.runs import Origin, Row, Run, digest_of, events_of
from ebbtide.domain.times import parse_time
from tests.soak.simulation.places import marks_in_lines
from tests.soak.simulation.rules import Broken
from tests.soak.simulation.sizes import ENGINE_RUN

_ENDED = parse_time("2020-01-01T00:00:00Z")
_RUN = Run(ENGINE_RUN, "long", "SUCCESS", "completed", _ENDED, _ENDED)
_ORIGIN = Origin("simulated", "dbos", "1")


class Engine:
    def __init__(self, world, model, callers, pick):
        self._world = world
        self._model = model
        self._callers = callers
        self._pick = pick
        self.rows = []

    def change(self):
        """The run is begun, or is retried: one row is updated in place, or one is added."""
        row = Row("steps", b'{"mark":%d}' % self._callers.new_mark())
        at = self._world.random.randint(0, len(self.rows))
        self.rows[at : at + 1] = [row]
        if self._world.random.random() < 0.7:
            self.collect()

    def collect(self):
        if self.rows:
            events = [json.loads(encode_event(each)) for each in events_of(_RUN, self.rows, _ORIGIN)]
            events[-1]["body"]["mark"] = self._callers.new_mark()
            self._callers.append(events)

    def clean_up(self):
        async def work(context):
            archive = await context.writer(context.settings.archive_url)
            deletion = _Deletion(self, context, Archive(archive), ENGINE_RUN in self._model.held)
            verdicts = await deletion.delete({ENGINE_RUN: ENGINE_RUN}, Terms(cutoff=_ENDED), archive)
            self._world.counts.update(f"a run stays: {reason}" for reason in verdicts.kept.values())

        if self.rows and not (process := self._pick("collector")).busy:
            return process.start(work)
        return None

    def delete(self, held_at_first):
        world, model = self._world, self._model
        marks = marks_in_lines(b"".join(row.body for row in self.rows))
        if not (marks <= world.archive.marks(with_rotten=True) or ENGINE_RUN in model.may_erase):
            raise Broken("lost", f"the engine's rows {sorted(marks)} went, and the archive lacks some")
        if held_at_first and ENGINE_RUN in model.held:
            raise Broken("held", "the engine's rows went under a hold")
        if model.powerless is world.home:
            raise Broken("powerless", "an installation that was taken over from cleaned up")
        world.note("engine", "cleaned up")
        self.rows = []


class _Deletion(RowDeletion):
    def __init__(self, engine, context, archive, held_at_first):
        super().__init__(_ORIGIN.source, "the engine", context.bus, archive, context.clock)
        self._engine = engine
        self._held_at_first = held_at_first

    async def _find_held(self, execution_ids):
        return await find_held(self._archive, self._source, execution_ids)

    _plan = None

    async def _delete(self, held, terms, audit, ids):
        await asyncio.sleep(0.1)  # The transaction waits for its locks, and the run may change meanwhile.
        rows = list(self._engine.rows)
        evidence = RunEvidence(
            held[ENGINE_RUN], digest_of(rows), lossy=False, old_enough=True, needed=None, referred_to=False
        )
        if reason := judge_run(evidence):
            return Judged({}, {ENGINE_RUN: reason})
        judged = Judged({ENGINE_RUN: SimpleNamespace(addresses={"steps": rows}, size_bytes=0)}, {})
        self._engine.delete(self._held_at_first)
        await self._audit(audit, judged, held, ids)
        return judged
