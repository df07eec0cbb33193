"""What an operator does by mistake, and then to mend it. Each runs up to its `yield`, and later the rest."""

import asyncio
from contextlib import asynccontextmanager
from functools import partial
from math import inf
from unittest.mock import patch

from ebbtide.admin.restore import Refused
from ebbtide.config.settings import load_settings
from ebbtide.domain.times import DAY
from ebbtide.views.governance import find_removals, read_holds
from tests.soak.simulation.faults import Rates
from tests.soak.simulation.installation import Installation

WORKERS = ("sealer", "replicator", "archiver", "pruner", "expirer")
_SIGNED = {"reason": "simulated", "by": "another operator"}


class Mistakes:
    def __init__(self, world, model, callers):
        self._world = world
        self._home = world.home
        self._model = model
        self._callers = callers
        self._random = world.random
        self._backups = {}
        self._views_backup = self._streams_backup = self._announced_backup = None
        self.made = None
        self.reads_may_fail = False
        self.meanwhile = None
        """What else happens at each step, while the mistake lasts."""

    def draw(self, wanted=""):
        """Return the name of a mistake, and a context that makes it and mends it."""
        world = self._world
        stores = {"hot": world.hot, "archive": world.archive, "snapshots": world.places["snapshots"]}
        stores |= {"replica": self._random.choice(world.replicas)} if world.replicas else {}
        mistakes = {
            **{f"{role} put back": partial(self._put_back, place) for role, place in stores.items()},
            **{f"{role} URL mistyped": partial(self._change_url, place) for role, place in stores.items()},
            "archive URL of an old copy": partial(self._change_url, world.archive, self._old_copy),
            "archive URL of a partial copy": partial(self._change_url, world.archive, self._partial_copy),
            "views put back": self._put_views_back,
            "NATS put back": partial(self._rewind, with_the_disk=False),
            "node put back": partial(self._rewind, with_the_disk=True),
            "NATS lost": partial(self._lose, with_the_disk=False),
            "node lost": partial(self._lose, with_the_disk=True),
            "second installation": partial(self._restore_beside, read_only=False),
            "read-only drill": partial(self._restore_beside, read_only=True),
            "clock step": self._step_clock,
        }
        names = [name for name in mistakes if wanted in name] or list(mistakes)
        weights = [
            3 if name in ("second installation", "clock step", "node put back") else 1 for name in names
        ]
        (name,) = self._random.choices(names, weights)
        return name, mistakes[name]()

    def back_up(self):
        self._backups = {place: place.copy() for place in self._world.places.values()}
        self._views_backup = self._home.database.copy()
        self._streams_backup = {stream: stream.copy() for stream in self._home.streams}
        self._announced_backup = self._model.announced()

    async def follow_the_halts(self):
        """Run the command that a halt names, if the mistake that was made can have called for it."""
        halts, made = self._home.halts, self.made or ""
        if "archive_behind" in halts and made.startswith("archive"):
            self._world.note("operator", "init --new-archive")
            await self._home.initialise(new_archive=True)
        if "stream_gap" in halts and made.startswith("snapshots"):
            await self._stop()
            await self._home.lifecycle.delete()
            await self._restore()
        halts.clear()
        # Two installations can place a hold and decide a removal at the same instant.
        held = {hold.target: hold.placed_at for hold in self._home.database.ask(read_holds).all}
        for key, removal in self._home.database.ask(find_removals, self._world.size.all_keys).items():
            if (
                made == "second installation"
                and removal.remaining
                and held.get(key, inf) <= removal.decided_at
            ):
                self._callers.release(key)

    @asynccontextmanager
    async def _put_back(self, place):
        await self._stop(idle_too=self._random.random() < 0.5)
        self.reads_may_fail = True
        with self._model.operator_acts():
            place.put_back(self._backups[place])
        yield

    @asynccontextmanager
    async def _put_views_back(self):
        await self._stop()
        self.reads_may_fail = True
        self._home.database.put_back(self._views_backup)
        self._home.news.set()
        yield

    @asynccontextmanager
    async def _rewind(self, with_the_disk):
        """The services start on the older data, and producers go on, until the operator restores."""
        await self._stop()
        self.reads_may_fail = True
        with self._model.losing(self._announced_backup):
            for stream, copy in self._streams_backup.items():
                stream.put_back(copy)
            if with_the_disk:
                self._home.database.put_back(self._views_backup)
                for place in self._on_the_node():
                    place.put_back(self._backups[place])
        self._model.in_the_past = True
        with self._model.until_a_rewind_shows() as give_up_the_unnoted:
            yield
            await self._stop()
            await self._mend_notes()
            try:
                await self._restore()
            except Refused as refusal:
                if "its streams are in order" not in str(refusal):
                    raise
                self._world.counts["rewinds that nothing shows"] += 1
                give_up_the_unnoted()
        self._model.in_the_past = False

    @asynccontextmanager
    async def _lose(self, with_the_disk):
        await self._stop()
        await self._mend_notes()
        self.reads_may_fail = True
        with self._model.losing(self._model.announced()):
            for stream in self._home.streams:
                stream.put_back(({}, 0))
                await stream.delete()
            if with_the_disk:
                self._home.database.empty()
                for place in self._on_the_node():
                    place.put_back({})
        await self._restore()
        yield

    def _on_the_node(self):
        """Not the archive, or a restore would often have nothing to start from."""
        return [place for name, place in self._world.places.items() if name not in ("archive", "replica-far")]

    @asynccontextmanager
    async def _change_url(self, right, contents=dict):
        world = self._world
        await self._stop()
        self.reads_may_fail = True
        wrong, settings = world.add_place(f"{right.name}-2"), self._home.settings
        wrong.put_back(at_first := contents())
        given = {
            name: value.replace(f"//{right.name}?", f"//{wrong.name}?") for name, value in world.given.items()
        }
        with self._model.operator_acts():
            self._home.settings = load_settings(given)
        yield
        await self._stop()
        with self._model.operator_acts():
            if wrong in world.replicas:  # It may hold the only copy of an evicted part, so both stay.
                kept = [url for url in self._home.settings.replica_urls if url.bucket == wrong.name]
                settings = settings.with_changes(replica_urls=(*settings.replica_urls, *kept))
            elif wrong is world.archive:
                right.take_changes(wrong, since=at_first)
            self._home.settings = settings

    def _old_copy(self):
        return self._backups[self._world.archive]

    def _partial_copy(self):
        archive = self._world.archive
        left_out = archive.objects_of(self._random.choice(archive.executions() or "a"))
        return {key: each for key, each in archive.copy().items() if key not in left_out}

    @asynccontextmanager
    async def _step_clock(self):
        """The services' clock. Those of NATS and the stores stay true."""
        self._world.clock_error = self._random.choice((2, 730, 730, -730)) * DAY
        self.meanwhile = lambda: self._random.random() < 0.2 and self._callers.expire()
        yield
        self._world.clock_error, self.meanwhile = 0, None

    @asynccontextmanager
    async def _restore_beside(self, read_only):
        """Another node is restored from the replicas and the archive, and runs every worker on them."""
        world, home = self._world, self._home
        await self._stop(idle_too=False)
        hot = load_settings(world.given | {"EBBTIDE_HOT_URL": "s3://second-hot?domain=second"}).hot_url
        world.add_place(hot.bucket)
        other = world.other = Installation(world, home.settings.with_changes(hot_url=hot), "second-")
        self._model.watch_decisions_of(other)
        await other.restore(read_only=read_only)
        self._model.powerless = other if read_only else home
        self.reads_may_fail = not read_only
        self.meanwhile = partial(self._work_beside, other)
        projecting = asyncio.create_task(self._project(other))
        yield
        projecting.cancel()
        self.meanwhile = None
        await self._stop(idle_too=not read_only)
        other.stop()
        if not read_only:
            await self._mend_notes()
            await self._restore()
        self._model.powerless = None

    def _work_beside(self, other):
        expirer, draw = other.process("expirer"), self._random.random()
        key = self._random.choice(sorted(self._model.held) or self._world.size.short_lived)
        if draw < 0.55:
            other.process(self._random.choice(WORKERS)).start_pass()
        elif draw < 0.75:
            self._callers.hold()
        elif draw < 0.85:
            self._model.may_erase.add(key)
            expirer.start(lambda worker: worker.commands()["erase"]({"execution_id": key} | _SIGNED))
        else:
            request = {"digest": expirer.context.policy.read().digest, "at_most": 100, "by": "bo"}
            expirer.start(lambda worker: worker.commands()["policy-confirm"](request))

    async def _project(self, other):
        while True:
            await other.news.wait()
            other.news.clear()
            await asyncio.sleep(0.015)
            task = other.process("projector").start_pass()
            if task:
                await asyncio.wait([task], timeout=1)
            if not (task and task.done() and not task.cancelled() and task.result()):
                asyncio.get_running_loop().call_later(0.3, other.news.set)

    async def _mend_notes(self):
        """A restore refuses a note of the last seal that the store has garbled, and names this command."""
        world = self._world
        if any(key.startswith("notes/sealed-") and not world.hot.is_good(key) for key in world.hot.objects):
            with patch.object(world, "rates", Rates()), patch.object(world.hot, "down", False):
                await self._callers.command("sealer", "seal", {"force": True})
            await self._stop()

    async def _restore(self):
        self._world.note("operator", "restore")
        with self._model.restoring() as forget_facts:
            forget_facts()
            if await self._home.restore_killed_after(self._random.choice((*range(16), *[10**6] * 24))):
                self._world.counts["restores cut short"] += 1
                forget_facts()
                await self._home.restore()
        self._home.news.set()

    async def _stop(self, idle_too=True):
        """A mistake never falls between a proof and its deletion, where nothing could notice it."""
        world = self._world
        world.stopped = True
        while True:
            for process in world.processes():
                if idle_too or process.busy or process.paused:
                    process.kill()
            await asyncio.sleep(0.01)
            if not world.travelling and not any(process.busy for process in world.processes()):
                break
        world.stopped = False
        self._home.news.set()
