"""What must be true, worked out from what was sent and decided. It uses none of the product's logic."""

import json
from collections import defaultdict
from functools import partial

from tests.soak.simulation.places import lines_in, marks_in_lines

FOR_EVER = 2**63
_CLOSING = "ebbtide.closed"
"""The expirer's own event, which no caller is owed."""
_STAMPS = ("global_sequence", "received_at")


class Broken(AssertionError):
    def __init__(self, rule, detail):
        super().__init__(f"{rule}: {detail}")
        self.rule = rule


def mark_of(event):
    return event["body"]["mark"]


class Model:
    def __init__(self, world):
        self._world = world
        self.stored = defaultdict(list)
        """Each execution's events as the tail took them, each after its sequence."""
        self.removed = defaultdict(lambda: [0])
        """Each sequence through which an execution's removal was committed."""
        self.seen_removed = defaultdict(int)
        """The highest of them that a caller has seen take effect."""
        self.may_erase = set()
        self.held = set()
        self.ruined = set()
        """Executions of which the only copy rotted. A read may fail, and must still never be wrong."""
        self.live_parts = set()
        self.released_parts = set()
        self._floors = defaultdict(int)
        self._sealed = defaultdict(int)
        self._shards = {}
        self._crowded = set()
        for shard, tail in enumerate(world.tails):
            tail.on_append.append(partial(self._appended, shard))
            tail.on_purge.append(partial(self._watch, self._trimmed, shard))
        world.lifecycle.on_append.append(partial(self._watch, self._published))
        for place in world.places.values():
            place.backend.on_delete.append(partial(self._watch, self._deleted, place))

    def acknowledged(self, events):
        for key in {event["execution_id"] for event in events}:
            held = (event for _, event in self.stored[key])
            if not all(event in held for event in events if event["execution_id"] == key):
                raise Broken("lost", f"events of {key} were acknowledged, but are not in the tail in order")

    def check_history(self, key, records, as_of=None):
        """`as_of` is what `so_far` gave when a read began; what came later it may have or lack."""
        count, seen = as_of or self.so_far(key)
        records = [record for record in records if record["event_type"] != _CLOSING]
        sequences = [record["global_sequence"] for record in records]
        if sequences != sorted(set(sequences)):
            raise Broken("out of order", f"{key} reads {sequences}")
        sent = dict(self.stored[key])
        for record in records:
            if {k: v for k, v in record.items() if k not in _STAMPS} != sent.get(record["global_sequence"]):
                raise Broken("altered", f"{key} has a record that was never sent: {record}")
        marks = set(map(mark_of, records))
        if len(marks) != len(records):
            raise Broken("doubled", f"{key} reads an event twice: {records}")
        if sequences and sequences[0] <= seen:
            raise Broken("came back", f"{key} reads {sequences}, though it was removed through {seen}")
        upto = max([*sequences, *(sequence for sequence, _ in self.stored[key][:count])], default=0)
        for through in (each for each in self.removed[key] if each >= seen):
            owed = {sequence for sequence in self._owed(key, through).values() if sequence <= upto}
            if owed <= set(sequences) and all(sequence > through for sequence in sequences):
                self.seen_removed[key] = max(self.seen_removed[key], through)
                return
        raise Broken("lost", f"{key} reads {sequences} of {list(sent)}, with removals {self.removed[key]}")

    def so_far(self, key):
        return len(self.stored[key]), self.seen_removed[key]

    def owed(self, key):
        return self._owed(key, self.removed[key][-1])

    def removed_marks(self):
        """Those of which no later repeat may have begun a new history."""
        latest = {
            mark_of(event): sequence <= self.removed[key][-1]
            for key, events in self.stored.items()
            for sequence, event in events
        }
        return {mark for mark, removed in latest.items() if removed}

    def marks_in_tail(self):
        messages = (message for tail in self._world.tails for message in tail.messages.values())
        return frozenset().union(*(marks_in_lines(message.data) for message in messages))

    def is_all_hot(self, key):
        """Every record of the execution is unsealed, or in a live part."""
        lines = (
            line
            for place in (self._world.hot, *self._world.replicas)
            for name in self.live_parts & place.objects.keys()
            for line in lines_in(name, place.objects[name]).splitlines()
        )
        held = {r["global_sequence"] for r in map(json.loads, lines) if r["execution_id"] == key}
        return all(n in held or n // 1024 > self._sealed[self._shards[key]] for n, _ in self.stored[key])

    def _owed(self, key, through):
        """The sequence at which each event must be read. A repeat of a removed one may be, or not."""
        first = {}
        for sequence, event in self.stored[key]:
            first.setdefault(mark_of(event), sequence)
        return {mark: sequence for mark, sequence in first.items() if sequence > through}

    def _all_owed(self):
        return {mark: key for key in list(self.stored) for mark in self.owed(key)}

    def _watch(self, check, *args):
        """These run inside a service's own call, which must not be able to swallow the failure."""
        try:
            check(*args)
        except Broken as broken:
            self._world.fail(broken)

    def _appended(self, shard, message):
        for index, line in enumerate(message.data.strip().splitlines()):
            event = json.loads(line)
            if event["event_type"] == _CLOSING:
                continue
            self.stored[event["execution_id"]].append((message.sequence * 1024 + index, event))
            self._shards[event["execution_id"]] = shard
        tail = self._world.tails[shard]
        if 2 * sum(len(each.data) for each in tail.messages.values()) > tail.max_bytes:
            self._crowded.update((shard, sequence) for sequence in range(message.sequence + 1))

    def _trimmed(self, shard, messages):
        world = self._world
        self._check_some_copy()
        trimmed = (marks_in_lines(m.data) for m in messages if (shard, m.sequence) not in self._crowded)
        exposed = (frozenset().union(*trimmed) & self._all_owed().keys()) - world.archive.marks(
            with_rotten=True
        )
        for replica in world.replicas:
            if lacking := exposed - replica.marks(with_rotten=True):
                raise Broken("trimmed early", f"{replica.name} lacks the events {sorted(lacking)}")

    def _deleted(self, place, gone):
        if place is self._world.hot and (kept := gone.keys() & self.live_parts - self.released_parts):
            raise Broken("deleted before its fact", sorted(kept))
        self._check_some_copy()

    def _check_some_copy(self):
        held = self.marks_in_tail().union(*(place.marks() for place in self._world.places.values()))
        if lost := {
            mark: key for mark, key in self._all_owed().items() if mark not in held and key not in self.ruined
        }:
            raise Broken("lost", f"no store holds the events {lost}")

    def _published(self, message):
        _, kind, name, shard = message.subject.split(".")
        self._world.counts[name] += 1
        if name == "PartSealed":
            fact = json.loads(message.data)
            self.live_parts.add("parts/" + fact["part"]["name"])
            self._sealed[int(shard)] = int(fact["sealed_through"])
        elif kind == "commits":
            for decision in json.loads(message.data)["decisions"]:
                ((what, fact),) = decision.items()
                self._decided(what, fact, int(shard))

    def _decided(self, what, fact, shard):
        key = fact.get("execution_id")
        if what == "floor_advanced":
            self._floor_moved(shard, int(fact["sequence"]))
        elif what == "part_pruned":
            self.live_parts.discard("parts/" + fact["part"])
        elif what == "part_evicted":
            self.released_parts.add("parts/" + fact["part"])
        elif what == "parts_compacted":
            self.live_parts -= {"parts/" + name for name in fact["inputs"]}
            self.live_parts.add("parts/" + fact["output"]["name"])
        elif what in ("execution_erased", "execution_expired"):
            through = int(fact.get("through", FOR_EVER))
            self.removed[key].append(max(through, self.removed[key][-1]))
            if key in self.held:
                raise Broken("held", f"{key} was removed under a hold")
            if not (key in self.may_erase if through == FOR_EVER else self._may_expire(key, through)):
                raise Broken("unasked", f"nothing called for {what} of {key}")

    def _may_expire(self, key, through):
        events = [event for sequence, event in self.stored[key] if sequence <= through]
        return any("outcome" in e for e in events) and all(e["workflow"] == "short" for e in events)

    def _floor_moved(self, shard, floor):
        if floor <= self._floors[shard]:
            raise Broken("floor", f"shard {shard} went from {self._floors[shard]} to {floor}")
        self._floors[shard] = floor
        archived = self._world.archive.marks()
        for key in (key for key, home in self._shards.items() if home == shard and key not in self.ruined):
            if any(sequence < floor and mark not in archived for mark, sequence in self.owed(key).items()):
                raise Broken("floor", f"{floor} is above records of {key} that the archive lacks")
