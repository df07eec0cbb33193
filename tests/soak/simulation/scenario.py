"""One seed: a storm of steps and faults, then a calm in which the system must drain."""

import asyncio
import logging
from contextvars import Context
from functools import partial
from itertools import count
from types import SimpleNamespace
from unittest.mock import patch

from ebbtide.archive import tombstones
from ebbtide.bus.leases import LAPSE_SECONDS, RENEW_SECONDS
from ebbtide.domain.errors import EbbtideError
from ebbtide.domain.times import DAY, HOUR
from ebbtide.views.governance import summarise_pending
from tests.soak.simulation import tables
from tests.soak.simulation.callers import Callers, read_history
from tests.soak.simulation.engine import Engine
from tests.soak.simulation.faults import Rates
from tests.soak.simulation.layouts import Layout
from tests.soak.simulation.loop import VirtualLoop
from tests.soak.simulation.mishaps import Mishaps
from tests.soak.simulation.mistakes import WORKERS, Mistakes
from tests.soak.simulation.model import Model
from tests.soak.simulation.packing import Packing
from tests.soak.simulation.processes import own_task
from tests.soak.simulation.rules import Broken
from tests.soak.simulation.world import World

_CLEANSER = ("projector", -1)
_COLD_STEPS = 10
_WITHOUT_A_MISTAKE = 0.3
_CALM_ROUNDS = 14
_LONGEST_SECONDS = 3600


class Scenario:
    def __init__(self, world):
        self._world = world
        self._random = random = world.random
        self._model = Model(world)
        self._callers = callers = Callers(world, self._model, self._pick)
        mishaps = Mishaps(world, self._model)
        self._mistakes = Mistakes(world, self._model, callers)
        self._packing = Packing(world, callers, mishaps, self._passes) if world.layout.has_packs else None
        self._turn = 0
        self._checked = None
        self._ages_in_the_calm = random.random() < 0.4
        self._stale = False
        self._news = world.home.news
        always = {
            callers.append: random.choice((3, 7)),
            self._next_pass: 22,
            self._any_pass: 5,
            self._resume: 3,
            mishaps.jump: 2,
        }
        sometimes = {
            callers.send_again: 2,
            callers.run_again: 1.5,
            callers.publish_straight: 1.5,
            callers.drop_a_bad_line: 0.5,
            callers.read_slowly: 2,
            callers.hold: 2,
            callers.release: 0.5,
            callers.erase: 1.5,
            callers.expire: 2,
            callers.compact: 1.5,
            callers.rebuild_views: 0.3,
            self._chore: 1.5,
            self._stall_views: 1.5,
            mishaps.kill: 1,
            mishaps.pause: 1.5,
            mishaps.skew: 0.7,
            mishaps.outage: 0.7,
            mishaps.reconnect: 0.5,
            mishaps.lose_views: 0.3,
            mishaps.rot_a_part: 2,
            mishaps.rot_the_archive: 1,
        }
        self._best_before = {"pruner": mishaps.rot_the_archive, "expirer": callers.expire}
        self._steps = always | {step: weight for step, weight in sometimes.items() if random.random() < 0.55}
        self._engine = engine = Engine(world, self._model, callers, self._pick)
        if world.size.has_an_engine:
            self._steps |= {engine.change: 1.5, engine.collect: 0.5, engine.clean_up: 4}

    async def play(self, wanted):
        await self._world.home.initialise()
        asyncio.create_task(self._project())  # noqa: RUF006 - The loop's end cancels it.
        random, mistakes, size = self._random, self._mistakes, self._world.size
        self._world.rates = Rates.draw(random)
        self._callers.append([self._callers.event(key, key != "d") for key in size.keys + "ab"])
        if size.has_an_engine:
            self._engine.change()
        if random.random() < _WITHOUT_A_MISTAKE and not wanted:
            await self._storm(size.steps)
        else:
            name, mistake = mistakes.draw(wanted)
            others = size.steps - size.mistake_steps
            before, between = random.randint(1, others * 3 // 5), random.randint(2, others * 3 // 5)
            await self._storm(before)
            mistakes.back_up()
            await self._storm(between)
            # A decision that the backup lacks, and that is still being carried out, has most to lose.
            if decide := random.choice((None, None, self._callers.erase, self._callers.hold)):
                decide()
                await asyncio.sleep(0.5)
            mistakes.made = name
            self._world.note("operator", f"mistake: {name}")
            async with mistake:
                await self._check()
                await self._storm(size.mistake_steps)
                self._world.note("operator", "mends it")
            await self._storm(others - before - between)
        await self._drain()
        if self._packing and not self._model.ruined:
            await self._storm_on_the_archive()
            await self._drain()
        if self._world.counts["ExecutionExpired"] and not self._model.ruined and random.random() < 0.3:
            await self._storm_a_month_later()
            await self._drain()

    async def _storm_a_month_later(self):
        """Tombstones are dropped now, while their ids are used again and holds are released."""
        world, callers = self._world, self._callers
        world.offset += 31 * DAY
        world.note("clock", "a month later")
        world.rates, world.jitter = Rates.draw(self._random), True
        steps = {partial(self._passes, "expirer"): 4, self._next_pass: 3, self._resume: 3}
        await self._storm(_COLD_STEPS, steps | {callers.run_again: 1, callers.release: 2, callers.expire: 1})

    async def _storm_on_the_archive(self):
        """The hot tier is empty now, so it can't make up for a wrong deletion."""
        await self._packing.turn_to_packs()
        await self._check()
        self._world.rates, self._world.jitter = Rates.draw(self._random), True
        callers = self._callers
        steps = {partial(self._passes, "expirer"): 4, self._resume: 3, callers.read_slowly: 2}
        await self._storm(_COLD_STEPS, steps | {callers.erase: 1, callers.expire: 1, callers.append: 1})

    async def _storm(self, length, steps=None):
        steps = steps or self._steps
        for step in self._random.choices(list(steps), list(steps.values()), k=length):
            if self._packing:
                self._packing.step()
            step()
            if self._mistakes.meanwhile:
                self._mistakes.meanwhile()
            await asyncio.sleep(
                self._random.choice((0.003, 0.015, 0.2, 0.2, 0.2, 4 if self._world.home.leasing else 1.5))
            )
            await self._check()

    def _pick(self, service):
        return self._world.home.process(service, self._random.randrange(self._world.copies))

    def _next_pass(self):
        service = WORKERS[self._turn % len(WORKERS)]
        self._turn += 1
        if (step := self._best_before.get(service)) in self._steps and self._random.random() < 0.5:
            step()
        self._passes(service)

    def _passes(self, service, chore=None):
        copies = (
            [self._world.home.process(service, n) for n in (0, 1)]
            if self._world.home.leasing
            else [self._pick(service)]
        )
        return [task for process in copies if (task := process.start_pass(chore))]

    def _any_pass(self):
        self._pick(self._random.choice(WORKERS)).start_pass()

    def _chore(self):
        service, chore = self._random.choice((("projector", 0), ("projector", 0), _CLEANSER, ("expirer", 0)))
        self._pick(service).start_pass(chore)

    def _stall_views(self):
        self._stale = True
        self._world.note("views", "stale")

    def _resume(self):
        self._stale = False
        self._news.set()
        if paused := [process for process in self._world.processes() if process.paused]:
            process = self._random.choice(paused)
            self._world.note(process.name, "resume")
            process.resume()

    async def _project(self):
        while True:
            await self._news.wait()
            await asyncio.sleep(0.015)
            self._news.clear()
            if not self._stale and not self._world.stopped:
                if tasks := self._passes("projector"):
                    await asyncio.wait(tasks, timeout=1)
                if not tasks or not all(
                    task.done() and not task.cancelled() and task.result() for task in tasks
                ):
                    asyncio.get_running_loop().call_later(0.3, self._news.set)

    async def _check(self, calm=False):
        world, model = self._world, self._model
        model.references.settle(model)
        state = (world.changes, world.home.database.version, calm)
        if not world.failure and state != self._checked:
            self._checked, reader = state, world.observer()
            for key in world.size.all_keys:
                as_of = model.so_far(key)
                try:
                    model.check_history(key, await read_history(reader, key), as_of)
                    world.counts["reads"] += 1
                except EbbtideError as error:
                    if not self._may_fail(key, error, calm):
                        raise Broken("unreadable", f"{key}: {error.code}: {error}") from None
        if world.failure:
            raise world.failure

    def _may_fail(self, key, error, calm):
        """An error with a name is the right answer while views are rebuilt or a manifest awaits healing."""
        if self._mistakes.reads_may_fail and (key in self._model.ruined or not calm):
            return True
        if error.code == "archive_corrupt":
            damaged = self._world.archive.has_damaged_manifest(key)
            return key in self._model.ruined or (damaged and not calm)
        return error.code == "views_unavailable" and not calm

    async def _drain(self):
        world, model = self._world, self._model
        world.note("simulation", "calm")
        world.rates, self._stale = Rates(), False
        for place in world.buckets.values():
            place.down = False
        for process in world.processes():
            process.resume()
            process.skew = 0
        self._news.set()
        while not world.is_quiet(*WORKERS, "ingest", "collector", "api", "projector"):
            await asyncio.sleep(1)
        world.jitter = False
        if world.home.leasing:
            for service in (*WORKERS, "projector"):
                self._passes(service)
            await asyncio.sleep(LAPSE_SECONDS + 3 * RENEW_SECONDS)
        await self._check()
        unended = [key for key in world.size.all_keys if model.stored[key]]
        mistaken = self._mistakes.reads_may_fail
        for round_ in range(_CALM_ROUNDS):
            if unended and await self._callers.append([self._callers.event(key, True) for key in unended]):
                unended = []
            world.offset += 2 * HOUR if round_ < 4 else DAY
            self._news.set()
            await self._mistakes.follow_the_halts()
            if round_ == 1 and self._ages_in_the_calm:
                world.offset += 2 * DAY
                self._callers.expire()
            damaged = world.counts["rot"] or world.counts["lie"]
            if (damaged and round_ % 4 == 3) or (mistaken and round_ % 2):
                await self._callers.repair()
            for service in WORKERS:
                await asyncio.gather(*self._passes(service))
            await asyncio.gather(*self._passes(*_CLEANSER), *filter(None, [self._engine.clean_up()]))
            await asyncio.sleep(0.1)
            await self._check()
            left = "some executions have not ended" if unended else self._left()
            if left is None and (round_ > 0 or not mistaken):
                world.counts["drained"] += 1
                return await self._check(calm=True)
            if mistaken and round_ == 3:
                model.excuse_lost_entries()
            if model.ruined and round_ == 3:
                world.counts["ruined"] += 1
                return None
        raise Broken("does not drain", left)

    def _left(self):
        world, model = self._world, self._model
        if any(tail.messages for tail in world.home.tails):
            return "the tail is not empty"
        if parts := [key for key in world.hot.objects if key.startswith("parts/")]:
            return f"the hot store holds {parts}"
        if damaged := [key for key in world.size.all_keys if world.archive.has_damaged_manifest(key)]:
            return f"the manifests of {damaged} are damaged"
        archived = world.archive.marks()
        if lacking := [key for key in world.size.all_keys if not model.owed(key).keys() <= archived]:
            return f"the archive lacks events of {lacking}"
        for place in world.places.values():
            if removed := place.traces() & model.removed_marks():
                return f"{place.name} still holds the removed events {sorted(removed)}"
        if lines := model.bad_lines.left_of_erased(model.is_erased):
            return f"quarantine still holds the erased lines {lines}"
        if world.home.database.ask(summarise_pending).count:
            return "a removal is pending"
        return tables.fault_in(world.archive, model.ruined)


class _Unforeseen(logging.Handler):
    """A service that logs a traceback has met a bug, even if it carries on."""

    def __init__(self, world):
        super().__init__(logging.ERROR)
        self._world = world

    def emit(self, record):
        if record.exc_info:
            self._world.fail(record.exc_info[1])


def simulate(seed, mistake="", layout=None, show=None):
    """Return the world as the seed leaves it. Its `failure` is None if all was well."""
    drawn = Layout(seed, layout)

    async def play():
        world = World(seed, drawn, show)
        root = logging.getLogger()
        before = root.handlers, root.level
        root.handlers = [_Unforeseen(world)]
        root.setLevel(logging.ERROR)
        try:
            async with asyncio.timeout(_LONGEST_SECONDS):
                await Scenario(world).play(mistake)
        except Exception as error:
            world.fail(error)
        finally:
            root.handlers = before[0]
            root.setLevel(before[1])
            for process in world.processes():
                process.kill()
        return world

    trials = count()
    same_trial_keys = patch.object(tombstones, "secrets", SimpleNamespace(token_hex=lambda _: next(trials)))
    with drawn.lowered_limits(), same_trial_keys, asyncio.Runner(loop_factory=VirtualLoop) as runner:
        runner.get_loop().set_task_factory(own_task)
        runner.get_loop().set_exception_handler(lambda loop, context: None)
        return runner.run(play(), context=Context())
