"""What can go wrong at each call that a process makes, and the stand-ins through which it makes them."""

import asyncio
from dataclasses import dataclass
from functools import partial

from ebbtide.bus.stream import BusError
from ebbtide.domain.errors import EbbtideError
from ebbtide.stores.backend import Transient
from ebbtide.stores.base import Stored, StoreDenied
from tests.soak.simulation.memory import MemoryBackend


@dataclass
class Rates:
    """Chances for each read. A change or a deletion fails more often, since more hangs on it."""

    crash: float = 0
    pause: float = 0
    refusal: float = 0
    lost_answer: float = 0
    late_arrival: float = 0
    redelivery: float = 0
    lie: float = 0

    @classmethod
    def draw(cls, random):
        """Each seed leaves some kinds out, so that the others get further."""
        return cls(*(random.choice((0, 0, 0.002, 0.008)) for _ in cls.__dataclass_fields__))


_WEIGHTS = {"append": 6, "create": 6, "replace": 6, "delete": 20, "delete_if": 20, "purge": 20}
GARBLED = b"\xffgarbled"


class Link:
    """A process's way to the world. Nothing that it does has an effect, except through `call`."""

    def __init__(self, world, process):
        self._world = world
        self._process = process
        self.random = world.random

    def strikes(self, kind, method):
        rate = getattr(self._world.rates, kind)
        if rate and self.random.random() < rate * _WEIGHTS.get(method, 1):
            self._world.note(self._process.name, kind)
            return True
        return False

    async def call(self, what, effect, error):
        method = what[0]
        changes = method in _WEIGHTS
        await self._gap(method)
        if self.strikes("refusal", method):
            raise error(f"{method} was refused")
        if changes and self.strikes("late_arrival", method):
            self.later(what, effect)
            raise error(f"{method} timed out")
        if changes:
            self._world.note(self._process.name, *what)
        try:
            answer = await effect()
        finally:
            await self._gap(method)
        if changes and self.strikes("lost_answer", method):
            raise error(f"{method} was not answered")
        return answer

    def later(self, what, effect):
        """The request is on its way, whatever becomes of its sender."""

        async def arrive():
            await asyncio.sleep(self._world.random.choice((0.01, 0.3, 5)))
            self._world.note("network", *what)
            try:
                await effect()
            except EbbtideError as refusal:
                self._world.note("network", refusal.code)

        self._world.in_flight(arrive())

    async def _gap(self, method):
        process, random = self._process, self._world.random
        if self.strikes("crash", method):
            process.kill()
        elif self.strikes("pause", method):
            process.pause()
        if process.alive and self._world.jitter and random.random() < 0.3:
            await asyncio.sleep(random.random() * 0.004)
        await process.runs()


class LinkedStream:
    def __init__(self, link, stream, redelivers=False):
        self._link = link
        self._stream = stream
        self._redelivers = redelivers
        self.name = stream.name

    @property
    def epoch(self):
        return self._stream.epoch

    async def append(self, subject, data, headers=None, follows=None):
        effect = partial(self._stream.append, subject, data, headers, follows)
        sequence = await self._link.call(("append", subject), effect, BusError)
        if self._redelivers and self._link.strikes("redelivery", "append"):
            self._link.later(("append", subject), effect)
        return sequence

    async def purge(self, below, subject=None):
        effect = partial(self._stream.purge, below, subject)
        await self._link.call(("purge", subject or self.name, below), effect, BusError)

    def _reopened_as(self, kind):
        return self

    def __getattr__(self, read):
        def call(*args, **options):
            return self._link.call((read,), partial(getattr(self._stream, read), *args, **options), BusError)

        return call


def garble(data):
    return data[: len(data) // 2] + GARBLED


class LinkedBackend(MemoryBackend):
    """A store that fails, and lies: it keeps nothing or other bytes, deletes nothing, or reads wrongly."""

    def __init__(self, link, place):
        self._link = link
        self._place = place

    async def get(self, key):
        stored = await self._call("get", key)
        if stored and self._link.strikes("lie", "get"):
            return Stored(garble(stored.data), stored.version)
        return stored

    async def get_range(self, key, start, length):
        data = await self._call("get_range", key, start, length)
        return data[::-1] if data and self._link.strikes("lie", "get") else data

    async def size(self, key):
        return await self._call("size", key)

    async def page(self, prefix, after):
        return await self._call("page", prefix, after)

    async def create(self, key, data):
        return await self._put("create", key, data)

    async def replace(self, key, data, version):
        return await self._put("replace", key, data, version)

    async def delete(self, keys):
        if not self._link.strikes("lie", "delete"):
            await self._call("delete", list(keys))

    async def delete_if(self, key, version):
        if not self._link.strikes("lie", "delete"):
            await self._call("delete_if", key, version)

    async def _put(self, method, key, data, *version):
        if self._link.strikes("lie", method):
            if self._link.random.random() < 0.5:
                return True
            data = garble(data)
        return await self._call(method, key, data, *version)

    async def _call(self, method, key, *args):
        async def effect():
            if self._place.down:
                raise StoreDenied(f"{self._place.name} is down")
            return await getattr(self._place.backend, method)(key, *args)

        return await self._link.call((method, self._place.name, key), effect, Transient)
