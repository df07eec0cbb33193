"""Producers, readers and operators: what they ask, and what the model learns from the answers."""

import asyncio
import json
from collections import Counter
from contextlib import aclosing
from itertools import count

from ebbtide.domain.errors import EbbtideError
from ebbtide.domain.events import shard_of
from ebbtide.domain.times import format_time
from ebbtide.history.reader import Reading
from ebbtide.views.trail import logged_entries
from ebbtide_ingest.body import lines_by_shard
from tests.soak.simulation.model import FOR_EVER

NO_HISTORY = ("not_found", "erased", "expired")
_LONG_AGO = "2020-01-01T00:00:00Z"
_TIMES = (_LONG_AGO, _LONG_AGO, _LONG_AGO, "2019-06-01T00:00:00Z", "2099-01-01T00:00:00Z", None)
_UNSET = ("1970-01-01T00:00:00Z", "0001-01-01T00:00:00Z")
_SIGNED = {"reason": "simulated", "by": "operator"}


async def read_history(reader, key, between=None):
    records = []
    try:
        async with aclosing(reader.read(Reading(key))) as batches:
            async for batch in batches:
                records += [json.loads(record.line) for record in batch]
                if between:
                    await between()
    except EbbtideError as error:
        if records or error.code not in NO_HISTORY:
            raise
    return records


class Callers:
    def __init__(self, world, model, pick):
        self._world = world
        self._model = model
        self._pick = pick
        self._random = world.random
        self._size = world.size
        self._sent = []
        self.new_mark = count().__next__
        self._releases = Counter()
        self._releasing = {key: [] for key in world.size.all_keys}

    def event(self, key, ends):
        mark = self.new_mark()
        event = {
            "execution_id": key,
            "labels": {"customer": key},
            "event_type": "step",
            "workflow": self._size.workflows[key],
            "body": {"mark": mark},
        } | self._model.references.draw(key)
        optional = {
            # Few ids, so that different events share one.
            "event_id": self._random.choice((None, "same", str(mark), str(mark))),
            "time": self._random.choice(_TIMES),
            "outcome": self._random.choice(("completed", "failed")) if ends else None,
        }
        self._sent.append(event | {name: value for name, value in optional.items() if value})
        return self._sent[-1]

    def append(self, events=None):
        """Any execution may get more at any time, so many events are late."""
        if events is None:
            some = self._random.choices(self._size.keys, k=self._random.choice((1, 1, 2, 3)))
            keys = self._random.choices(some, k=self._random.randint(1, max(4, len(self._size.keys))))
            events = [self.event(key, self._random.random() < 0.5) for key in keys]

        async def send(appenders):
            body = json.dumps(events).encode()
            for shard, lines in lines_by_shard(body.replace(b": ", b":"), len(appenders), 2**20).items():
                await appenders[shard].append(lines)
            self._model.acknowledged(events)
            self._world.counts["acknowledged"] += len(events)
            return True

        return self._pick("ingest").start(send)

    def publish_straight(self):
        """One message to NATS, past ingest: bad lines, and sometimes an event among them."""
        world, key = self._world, self._random.choice(self._size.keys)
        lines = [self._model.bad_lines.make(key) for _ in range(self._random.randint(1, 2))]
        if self._random.random() < 0.6:
            event = self.event(key, self._random.random() < 0.5)
            lines.insert(self._random.randint(0, 2), json.dumps(event, separators=(",", ":")).encode())
        shard = shard_of(key, len(world.home.tails))
        process = self._pick("ingest")
        tail = process.context.bus.tails[shard]
        process.start(lambda _: tail.append(world.names.events(shard), b"\n".join(lines)))

    def drop_a_bad_line(self):
        def listed(answer):
            if answer["entries"]:
                entry = self._random.choice(answer["entries"])
                self._model.bad_lines.may_go(entry)
                self.command("pruner", "quarantine-remove", {"key": entry["key"], "ids": [entry["id"]]})

        self.command("pruner", "quarantine-list", then=listed)

    def send_again(self):
        if with_ids := [event for event in self._sent if "event_id" in event]:
            self.append(self._random.choices(with_ids, k=2))

    def run_again(self):
        """An id that has ended is used for a new run, which ends today, long ago or at no time."""
        stored = self._model.stored
        if ended := [
            key for key in self._size.short_lived if any("outcome" in event for _, event in stored[key])
        ]:
            key, today = self._random.choice(ended), format_time(self._world.now())
            start, end = self.event(key, False), self.event(key, True)
            start["time"] = self._random.choice((today, _LONG_AGO))
            end["time"] = self._random.choice((today, _LONG_AGO, *_UNSET))
            self._world.note("operator", "id run again", key)
            self.append([start, end])

    def read_slowly(self):
        key = self._random.choice(self._size.keys)

        async def read(reader):
            as_of = self._model.so_far(key)
            records = await read_history(reader, key, lambda: asyncio.sleep(self._random.choice((0, 1))))
            self._model.check_history(key, records, as_of)
            self._world.counts["slow reads"] += 1

        self._pick("api").start(read)

    def command(self, service, name, request=None, then=None):
        async def ask(worker):
            answer = await worker.commands()[name](request or {})
            if then:
                then(answer)
            return answer

        self._world.note("operator", name, request or "")
        return self._pick(service).start(ask)

    def hold(self):
        key = self._random.choice(self._size.governed)
        releases = self._releases[key] if all(task.done() for task in self._releasing[key]) else None

        def confirmed(answer):
            other = self._world.other
            if other and other.process("expirer").busy:
                return  # The other installation may have read the holds already.
            if releases == self._releases[key]:  # A release that overlapped it may have come second.
                self._model.held.add(key)

        self.command("expirer", "hold-place", {"on": "execution", "target": key} | _SIGNED, confirmed)

    def release(self, key=None):
        if key or self._model.held:
            key = key or self._random.choice(sorted(self._model.held))
            self._model.held.discard(key)
            self._releases[key] += 1
            request = {"on": "execution", "target": key} | _SIGNED
            self._releasing[key].append(self.command("expirer", "hold-release", request))

    def erase(self):
        key = self._random.choice(self._size.governed)
        self._model.may_erase.add(key)

        def confirmed(answer):
            self._model.seen_removed[key] = FOR_EVER

        self.command("expirer", "erase", {"execution_id": key} | _SIGNED, confirmed)

    def expire(self):
        digest = self._pick("expirer").context.policy.read().digest
        self.command("expirer", "policy-confirm", {"digest": digest, "at_most": 100, "by": "operator"})

    def compact(self):
        self.command("pruner", "compact")

    def rebuild_views(self):
        self.command("projector", "rebuild-views")

    async def repair(self):
        """What the runbook has an operator do after a store has damaged something."""
        self._world.counts["repairs"] += 1
        for place in self._world.places.values():
            await place.drop_damaged_marker()
        await self.command("sealer", "seal", {"force": True})
        await self.command("archiver", "verify-archive", {"repair": True})
        after = "" if self._world.layout.has_packs else None
        while after is not None:
            page = await self.command("archiver", "verify-packs", {"repair": True, "after": after})
            after = page and page["next"]
        await self._world.archive.drop_unreadable_packs()
        await self.command("archiver", "verify-audit", {"repair": True})
        archive, logged = self._world.archive, self._world.home.database.ask(logged_entries, "", 10**6)
        unknown = [key for key in archive.objects if key.startswith("audit/") and key not in logged]
        await archive.backend.delete([key for key in unknown if not archive.is_good(key)])
        await self.command("archiver", "verify-tombstones", {"repair": True})
        await self.command("projector", "verify-snapshots", {"repair": True})
        for place in (self._world.hot, *self._world.replicas):
            strays = [key for key in place.objects if key.startswith("parts/") and not place.is_good(key)]
            await place.backend.delete([key for key in strays if key not in self._model.live_parts])
        await self.command("replicator", "verify-parts", {"repair": True})
