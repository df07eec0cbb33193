"""A copy of a service: its real worker, built on links that the simulation can cut."""

import asyncio
from contextlib import AsyncExitStack, nullcontext
from contextvars import ContextVar, copy_context
from functools import partial
from pathlib import Path
from random import Random

from ebbtide.bus.appender import Appender
from ebbtide.bus.bus import Bus, Limits
from ebbtide.bus.leases import Leases
from ebbtide.bus.lifecycle import Lifecycle
from ebbtide.domain.errors import EbbtideError, Halted
from ebbtide.history.reader import HistoryReader
from ebbtide.parts.shelf import Shelf
from ebbtide.policy.file import PolicyFile
from ebbtide.runtime.context import Context
from ebbtide.runtime.service import find_service
from ebbtide.stores.handles import ReadHandle, WriteHandle
from ebbtide.stores.retry import Retry
from ebbtide.telemetry.activity import Stage
from tests.soak.simulation.faults import Link, LinkedBackend, LinkedStream
from tests.soak.simulation.views import LinkedViews

POLICY_FILE = Path(__file__).with_name("policy.yaml")
OWNER = ContextVar("owner", default=None)


class Unmeasured:
    """Stands for the metrics, which would take a third of the time."""

    def __getattr__(self, name):
        setattr(self, name, self)
        return self

    def __call__(self, *args, **kwargs):
        return self

    def __enter__(self):
        pass

    def __exit__(self, *error):
        pass


UNMEASURED = Unmeasured()


class SimulatedContext(Context):
    policy = PolicyFile(POLICY_FILE)
    world = installation = link = None

    def stage(self, name, total=0):
        return nullcontext(Stage(name, total, 0))

    async def reader(self, url):
        return self._open(ReadHandle, url)

    async def writer(self, url):
        return self._open(WriteHandle, url)

    async def make_root(self, url):
        pass

    def _open_views(self, writable, guard):
        return LinkedViews(self.link, self.installation.database, writable, guard)

    def _open(self, handle, url):
        backend = LinkedBackend(self.link, self.world.buckets[url.bucket])
        return handle(url, backend, UNMEASURED, Retry(max_attempts=2, random=self.random.random))


class Process:
    def __init__(self, world, installation, service, name):
        self.installation, self.service, self.name = installation, service, name
        self.alive = True
        self.skew = 0
        self.tasks = {}
        self.passing = set()
        self._world = world
        self._awake = asyncio.Event()
        self._awake.set()
        self._building = asyncio.Lock()
        self._worker = self._keeping = None
        link = Link(world, self)
        facts = LinkedStream(link, installation.lifecycle, redelivers=True)
        bus = Bus(
            world.names,
            installation.identity,
            Limits(8 * 1024 * 1024),
            [LinkedStream(link, tail) for tail in installation.tails],
            Lifecycle(facts, world.names, self, len(installation.tails)),
            LinkedStream(link, installation.workers),
        )
        random = Random(world.random.getrandbits(32))
        self.context = SimulatedContext(
            world.layout.applied_to(installation.settings), bus, UNMEASURED, self, random, AsyncExitStack()
        )
        self.context.installation = installation
        self.context.world, self.context.link, self.context.leases = world, link, Leases(name)

    def now(self):
        return self._world.now() + self._world.clock_error + self.skew

    @property
    def paused(self):
        return not self._awake.is_set()

    @property
    def busy(self):
        return any(task is not self._keeping for task in self.tasks)

    def pause(self):
        self._awake.clear()

    def resume(self):
        self._awake.set()

    def kill(self):
        self.alive = False
        for task in list(self.tasks):
            task.cancel()

    async def runs(self):
        """Once it is dead, not even a `finally` gets any further."""
        if self.alive and self.paused:
            await self._awake.wait()
        if not self.alive:
            raise asyncio.CancelledError

    def start(self, work):
        """Run `await work(worker)` in this process. An error of ours is an answer; any other is a bug."""

        async def run():
            try:
                return await work(await self._built())
            except EbbtideError as error:
                self._world.note(self.name, "failed", error.code, detail=str(error))
                self._world.counts[f"halt: {error.code}"] += isinstance(error, Halted)
                self.installation.halts.add(error.code)
            except Exception as error:
                self._world.fail(error)

        context = copy_context()
        context.run(OWNER.set, self)
        return context.run(asyncio.create_task, run())

    def start_pass(self, chore=None):
        if chore in self.passing:
            return None

        async def run_pass(worker):
            worker = worker if chore is None else worker.chores[chore]
            for _ in range(20):
                if not (outcome := await worker.run_pass()).again:
                    break
            return outcome

        self.passing.add(chore)
        task = self.start(run_pass)
        task.add_done_callback(lambda _: self.passing.discard(chore))
        return task

    async def _built(self):
        async with self._building:
            if self._worker is None:
                build = _WITHOUT_HTTP.get(self.service) or find_service(self.service).build
                self._worker = await build(self.context)
                if self.installation.leasing and getattr(self._worker, "lease_count", None) is not None:
                    await self._join_leases()
        return self._worker

    async def _join_leases(self):
        leases, bus = self.context.leases, self.context.bus
        await leases.join(bus.workers, bus.names.leases(self.service, "all"), self._worker.lease_count)
        self._keeping = asyncio.create_task(leases.keep(self.installation.news.set))


def own_task(loop, coroutine, **options):
    """A task belongs to the process that made it, and dies with it."""
    task = asyncio.Task(coroutine, loop=loop, **options)
    if process := OWNER.get():
        process.tasks[task] = None
        task.add_done_callback(process.tasks.pop)
    return task


async def _appenders(context):
    bus = context.bus
    return [Appender(partial(tail.append, bus.names.events(n)), 400) for n, tail in enumerate(bus.tails)]


async def _reader(context):
    shelf = Shelf(await context.reader(context.hot_url), await context.replica_readers())
    archive = await context.reader(context.settings.archive_url)
    return HistoryReader(context.bus, context.views(), shelf, archive)


async def _itself(context):
    return context


_WITHOUT_HTTP = {"ingest": _appenders, "api": _reader, "collector": _itself}
