"""One node's own streams, views and processes, and the real `restore` and `init` run against them."""

import asyncio
from contextlib import ExitStack, asynccontextmanager, contextmanager, nullcontext
from types import SimpleNamespace
from unittest.mock import patch

from ebbtide.admin import initialise, restore
from ebbtide.bus import bus
from ebbtide.bus.connection import ApiError
from ebbtide.deletion import streams
from tests.soak.simulation.memory import MemoryStream
from tests.soak.simulation.processes import Process
from tests.soak.simulation.views import Database, LinkedViews

_NO_STREAM = 10059


class _Killed(BaseException):
    pass


class MemoryNats:
    """As much of a connection as setting streams up needs. A stream keeps its listeners when made anew."""

    client = SimpleNamespace(max_payload=8 * 1024 * 1024)

    def __init__(self, now):
        self._now = now
        self._streams = {}
        self._configs = {}

    def stream(self, name):
        if name not in self._streams:
            self._streams[name] = MemoryStream(name, self._now)
            self._streams[name].exists = False
        return self._streams[name]

    async def api(self, operation, config=None):
        _, verb, name = operation.split(".")
        stream = self.stream(name)
        if verb != "INFO":
            self._configs[name] = config
            stream.configure(config.get("max_bytes", -1), config.get("metadata", {}))
        elif not stream.exists:
            raise ApiError(_NO_STREAM, "stream not found")
        return {"config": self._configs[name], "state": {"bytes": (await stream.state()).size_bytes}}


class Installation:
    def __init__(self, world, settings, prefix="", leasing=False):
        self.settings = settings
        self.leasing = leasing
        self.nats = nats = MemoryNats(world.now)
        self.tails = [nats.stream(world.names.tail_stream(n)) for n in range(settings.shard_count)]
        self.lifecycle = nats.stream(world.names.lifecycle_stream)
        self.workers = nats.stream(world.names.workers_stream)
        self.database = Database(prefix)
        self.identity = None
        self.processes = {}
        self.halts = set()
        """The code of each error that a process has answered with."""
        self.news = asyncio.Event()
        self.lifecycle.on_append.append(lambda message: self.news.set())
        self.administering = False
        self._prefix = prefix
        self._world = world

    @property
    def streams(self):
        return [*self.tails, self.lifecycle, self.workers]

    def process(self, service, copy=0):
        """One that was killed is started again, with nothing in its memory."""
        name = f"{self._prefix}{service}-{copy}"
        if name not in self.processes or not self.processes[name].alive:
            self.processes[name] = Process(self._world, self, service, name)
        return self.processes[name]

    def stop(self):
        for process in self.processes.values():
            process.kill()

    async def initialise(self, **flags):
        with self._administered():
            await initialise.initialise(self.settings, **flags)
        self.identity = await bus.read_identity(self.lifecycle, self.settings)

    async def restore(self, **flags):
        with self._administered():
            report = await restore.restore(self.settings, accept_partial=True, **flags)
        self.identity = await bus.read_identity(self.lifecycle, self.settings)
        self.halts.clear()
        return report

    async def restore_killed_after(self, changes):
        """Restore, and return whether that took more than so many changes, and was killed."""
        left = iter(range(changes))

        def count(_):
            if next(left, None) is None:
                raise _Killed

        places = self._world.buckets.values()
        lists = [self.lifecycle.on_append, *(place.backend.on_write for place in places)]
        lists += [place.backend.on_delete for place in places]
        for each in lists:
            each.append(count)
        try:
            await self.restore()
        except _Killed:
            return True
        finally:
            for each in lists:
                each.remove(count)
        return False

    @contextmanager
    def _administered(self):
        """These commands take no context, so what they would open is swapped. No fault strikes them."""
        world = self._world

        @asynccontextmanager
        async def connected(*args, **options):
            yield self.nats

        stand_ins = {
            "connected": connected,
            "JetStream": MemoryNats.stream,
            "open_writer": lambda url, *args, **options: nullcontext(world.direct(url)),
            "Views": lambda url, writable=False: LinkedViews(None, self.database, writable),
            "SystemClock": lambda: world,
            "SystemRandom": lambda: world.random,
        }
        with ExitStack() as swapped:
            for module in (initialise, restore, bus, streams):
                for name in stand_ins.keys() & vars(module).keys():
                    swapped.enter_context(patch.object(module, name, stand_ins[name]))
            swapped.enter_context(patch.object(self, "administering", True))
            yield
