"""What must be true, worked out from what was sent and decided. It uses none of the product's logic."""

import json
from collections import defaultdict
from contextlib import contextmanager
from functools import partial

from tests.soak.simulation.ages import DAY, arrival_of, youngest_start
from tests.soak.simulation.places import holds_records, marks_in, marks_in_lines, records_in
from tests.soak.simulation.processes import OWNER

FOR_EVER = 2**63
_CLOSING = "ebbtide.closed"
"""The expirer's own event, which no caller is owed."""
_CLOCK_TOLERANCE = DAY // 96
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
        """Executions that rot or an operator took something from. A read may fail, but not be wrong."""
        self.rotted = set()
        """Those of them whose only copy rotted, perhaps between a proof and its deletion."""
        self.powerless = None
        """The installation that may destroy nothing in the stores that two of them share."""
        self.set_back = 0
        """How far the clock of NATS and the stores has jumped back in all."""
        self._taken = set()
        """The events of which an operator took the last copy away."""
        self._past_the_gate = set()
        """Those taken from the archive after they left the live parts. No replica is owed them."""
        self._entries_taken = set()
        self._arrivals = {}
        self._audit_keys = defaultdict(set)
        self._part_marks = {}
        self.live_parts = set()
        self.released_parts = set()
        self._floors = defaultdict(int)
        self._sealed = defaultdict(int)
        self._shards = {}
        self._crowded = set()
        for shard, tail in enumerate(world.home.tails):
            tail.on_append.append(partial(self._appended, shard))
            tail.on_purge.append(partial(self._watch, self._trimmed, shard))
        world.home.lifecycle.on_append.append(partial(self._watch, self._published))
        world.on_delete.append(partial(self._watch, self._deleted))

    def watch_decisions_of(self, other):
        def published(message):
            if ".commits.governance." in message.subject and not other.administering:
                if other is self.powerless:
                    raise Broken("powerless", f"a drill decided {message.data}")
                self._world.counts["decisions of a second installation"] += 1
                self._committed(message, 0)

        other.lifecycle.on_append.append(partial(self._watch, published))

    @contextmanager
    def operator_acts(self):
        """What the act itself takes away is excused. Whatever it leaves must go on being kept."""
        world = self._world
        before = {key: world.archive.copy_of(key) for key in list(self.stored)}
        trail, archived = self._trail(), world.archive.marks()
        yield
        in_parts = frozenset().union(*(self._part_marks[name] for name in self.live_parts))
        self._past_the_gate |= archived - world.archive.marks() - in_parts
        self._entries_taken |= trail - self._trail()
        self._taken = self._all_owed().keys() - self._marks_anywhere()
        for key, objects in before.items():
            healable = self.removed[key] == [0] and self.is_all_hot(key)
            if objects != world.archive.copy_of(key) and not healable:
                self.ruined.add(key)
        for name in sorted(self.live_parts):
            held = any(place.is_good(name) for place in (world.hot, *world.replicas))
            # Only a part that the sealer made can be made again from the tail.
            if not (held or ("-seal-" in name and self._part_marks[name] <= self.marks_in_tail())):
                self.ruined.update(
                    key
                    for key, events in self.stored.items()
                    if any(mark_of(e) in self._part_marks[name] for _, e in events)
                )

    @contextmanager
    def restoring(self):
        """A restore announces the parts anew, renumbers some events, and knows only the audit trail."""
        world = self._world
        for each in (self.live_parts, self.released_parts, self._floors, self._sealed, self._crowded):
            each.clear()
        trail = self._trail()
        for key, removals in self.removed.items():
            removals[1:] = [each for each in removals[1:] if self._audit_keys[key, each] & trail]
            self.seen_removed[key] = removals[-1]
        yield
        renumbered = defaultdict(list)
        for name in sorted(self.live_parts & world.hot.objects.keys()):
            for record in records_in(name, world.hot.objects[name]):
                key, sequence = record["execution_id"], record["global_sequence"]
                if record["event_type"] != _CLOSING and (key, sequence) not in self._arrivals:
                    renumbered[mark_of(record), arrival_of(record)].append(sequence)
        for key, events in self.stored.items():
            for index, (sequence, event) in enumerate(events):
                arrival = self._arrivals[key, sequence]
                if numbers := renumbered[mark_of(event), arrival]:
                    new = numbers.pop(0)
                    if sequence <= self.removed[key][-1] < new:
                        raise Broken(
                            "came back", f"a restore gave the removed {sequence} of {key} the number {new}"
                        )
                    events[index], self._arrivals[key, new] = (new, event), arrival
                    world.counts["renumbered"] += 1
            events.sort(key=lambda each: each[0])
        self._accept_what_rotted()
        self._check_some_copy()

    def _accept_what_rotted(self):
        """Once neither file of an only pack can be read, nothing tells a restore whose events it held."""
        lost = self._world.archive.marks_in_unreadable_packs() - self._marks_anywhere()
        for key in self.rotted:
            if gone := [each for each in self.stored[key] if mark_of(each[1]) in lost]:
                self.stored[key] = [each for each in self.stored[key] if each not in gone]
                self._world.counts["given up by a partial restore"] += 1

    def excuse_lost_entries(self):
        """An expiry can't be carried out once an operator has taken the only copy of its audit entry."""
        lost = self._entries_taken - self._trail()
        self.ruined.update(
            key for (key, through), keys in self._audit_keys.items() if through != FOR_EVER and keys & lost
        )

    def _trail(self):
        return set().union(*(place.audit_keys() for place in (self._world.archive, *self._world.replicas)))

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
                # What a second installation removes, the first may serve until it is restored.
                if self.powerless is not self._world.home:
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
        messages = (message for tail in self._world.home.tails for message in tail.messages.values())
        return frozenset().union(*(marks_in_lines(message.data) for message in messages))

    def is_all_hot(self, key):
        """Every record of the execution is unsealed, or in a live part."""
        records = (
            record
            for place in (self._world.hot, *self._world.replicas)
            for name in self.live_parts & place.objects.keys()
            for record in records_in(name, place.objects[name])
        )
        held = {r["global_sequence"] for r in records if r["execution_id"] == key}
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
            self._arrivals[event["execution_id"], message.sequence * 1024 + index] = message.time
            self._shards[event["execution_id"]] = shard
        tail = self._world.home.tails[shard]
        if 2 * sum(len(each.data) for each in tail.messages.values()) > tail.max_bytes:
            self._crowded.update((shard, sequence) for sequence in tail.messages)

    def _trimmed(self, shard, messages):
        world = self._world
        if world.home.administering:
            return
        self._check_some_copy()
        trimmed = (marks_in_lines(m.data) for m in messages if (shard, m.sequence) not in self._crowded)
        exposed = (frozenset().union(*trimmed) & self._all_owed().keys()) - world.archive.marks(
            with_rotten=True
        )
        for replica in world.replicas:
            if lacking := exposed - replica.marks(with_rotten=True) - self._past_the_gate:
                raise Broken("trimmed early", f"{replica.name} lacks the events {sorted(lacking)}")

    def _deleted(self, place, gone):
        process, world = OWNER.get(), self._world
        if world.home.administering:
            return
        shared = place is world.archive or place in world.replicas
        if shared and process and process.installation is self.powerless and any(map(holds_records, gone)):
            raise Broken("powerless", f"{process.name} deleted {sorted(gone)} from {place.name}")
        if place is self._world.hot and (kept := gone.keys() & self.live_parts - self.released_parts):
            raise Broken("deleted before its fact", sorted(kept))
        self._check_some_copy()

    def _marks_anywhere(self):
        return self.marks_in_tail().union(*(place.marks() for place in self._world.places.values()))

    def _check_some_copy(self):
        held = self._marks_anywhere() | self._taken
        if lost := {
            mark: key for mark, key in self._all_owed().items() if mark not in held and key not in self.rotted
        }:
            raise Broken("lost", f"no store holds the events {lost}")

    def _published(self, message):
        _, kind, name, shard = message.subject.split(".")
        self._world.counts[name] += 1
        if name == "PartSealed":
            fact = json.loads(message.data)
            self._announced("parts/" + fact["part"]["name"])
            self._sealed[int(shard)] = int(fact["sealed_through"])
        elif kind == "commits" and (
            name == "parts" or (name == "governance" and not self._world.home.administering)
        ):
            self._committed(message, int(shard))

    def _announced(self, name):
        self.live_parts.add(name)
        copies = (place.objects[name] for place in self._world.buckets.values() if name in place.objects)
        self._part_marks[name] = frozenset().union(*(marks_in(name, data) for data in copies))

    def _committed(self, message, shard):
        commit = json.loads(message.data)
        for decision in commit["decisions"]:
            ((what, fact),) = decision.items()
            self._decided(what, fact, shard, commit.get("audit_key"))

    def _decided(self, what, fact, shard, audit_key):
        key = fact.get("execution_id")
        if what == "floor_advanced":
            self._floor_moved(shard, int(fact["sequence"]))
        elif what == "part_pruned":
            self.live_parts.discard("parts/" + fact["part"])
        elif what == "part_evicted":
            self.released_parts.add("parts/" + fact["part"])
        elif what == "parts_compacted":
            self.live_parts -= {"parts/" + name for name in fact["inputs"]}
            self._announced("parts/" + fact["output"]["name"])
        elif what in ("execution_erased", "execution_expired"):
            through = int(fact.get("through", FOR_EVER))
            earlier = self.removed[key][-1]
            self.removed[key].append(max(through, earlier))
            self._audit_keys[key, max(through, earlier)].add(audit_key)
            if key in self.held:
                raise Broken("held", f"{key} was removed under a hold")
            if not (key in self.may_erase if through == FOR_EVER else self._may_expire(key, through)):
                raise Broken("unasked", f"nothing called for {what} of {key}")
            if through != FOR_EVER:
                self._check_age(key, earlier, through)

    def _check_age(self, key, earlier, through):
        firsts = set(self._owed(key, earlier).values())
        history = [
            (event, self._arrivals[key, sequence], sequence in firsts)
            for sequence, event in self.stored[key]
            if earlier < sequence <= through
        ]
        age = self._world.now() + self.set_back - youngest_start(history)
        if age < DAY - _CLOCK_TOLERANCE:
            raise Broken("early", f"{key} expired at an age of {age / DAY:.2f} days")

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
