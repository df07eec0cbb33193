"""What must be true, worked out from what was sent and decided. It uses none of the product's logic."""

import json
from collections import defaultdict
from contextlib import contextmanager
from copy import deepcopy
from functools import partial

from tests.soak.simulation.ages import DAY, arrival_of, youngest_start
from tests.soak.simulation.bad_lines import BadLines, numbers_in
from tests.soak.simulation.places import holds_records, marks_in, marks_in_lines, records_in
from tests.soak.simulation.processes import OWNER
from tests.soak.simulation.references import References
from tests.soak.simulation.rules import Broken

FOR_EVER = 2**63
_CLOSING = "ebbtide.closed"
"""The expirer's own event, which no caller is owed."""
_FROM_FACTS = ("live_parts", "released_parts", "_floors", "_sealed", "_crowded")
_CLOCK_TOLERANCE = DAY // 96
_STAMPS = ("global_sequence", "received_at")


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
        self.references = References(world)
        self.bad_lines = BadLines(world)
        self.may_erase = set()
        self.held = set()
        self.ruined = set()
        """Executions that rot or an operator took something from. A read may fail, but not be wrong."""
        self.rotted = set()
        """Those of them whose only copy rotted, perhaps between a proof and its deletion."""
        self.powerless = None
        """The installation that may destroy nothing in the stores that two of them share."""
        self.in_the_past = False
        """NATS was put back and is not yet restored. Whether the api then refuses is tested elsewhere."""
        self.set_back = 0
        """How far the clock of NATS and the stores has jumped back in all."""
        self._taken = set()
        """The events of which an operator took the last copy away."""
        self._past_the_gate = set()
        """Those taken from the archive after they left the live parts. No replica is owed them."""
        self._entries_taken = set()
        self._arrivals = {}
        self._reused = set()
        """The events that a NATS which was put back has numbered below an earlier expiry."""
        self._audit_keys = defaultdict(set)
        self._decided_at = {}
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
        trail, archived, quarantined = self._trail(), world.archive.marks(), self.bad_lines.quarantined()
        yield
        in_parts = frozenset().union(*(self._part_marks[name] for name in self.live_parts))
        self._past_the_gate |= archived - world.archive.marks() - in_parts
        self._entries_taken |= trail - self._trail()
        self._taken = self._all_owed().keys() - self._marks_anywhere()
        self.bad_lines.excuse_what_is_gone(quarantined)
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

    def announced(self):
        """A copy of all that it knows from facts."""
        return deepcopy({name: getattr(self, name) for name in (*_FROM_FACTS, "removed")})

    def _go_back_to(self, announced):
        for name in _FROM_FACTS:
            setattr(self, name, deepcopy(announced[name]))

    @contextmanager
    def losing(self, announced):
        """NATS, and perhaps the node's disk, go back or go. Every event that some store still has is owed."""
        world = self._world
        yield
        self._go_back_to(announced)
        self._forget_removals(but_for=announced["removed"])
        trail, numbered = self._trail(), self._outside_the_archive()
        anywhere = world.archive.archived_marks() | {mark for _, mark in numbered}
        for key, events in self.stored.items():
            through = max((n for n in self.removed[key] if self._audit_keys[key, n] & trail), default=0)
            # The archive keeps no repeat.
            firsts = {mark_of(event): n for n, event in reversed(events) if n > through}
            kept = [
                (n, event)
                for n, event in events
                if n <= through
                or (n, mark := mark_of(event)) in numbered
                or (mark in anywhere and firsts[mark] == n)
            ]
            world.counts["events that went with the node"] += len(events) - len(kept)
            events[:] = kept
        # What would have healed these may have gone.
        self.ruined.update(*(world.archive.owners_of(key) for key in world.archive.rotten))
        self.rotted |= self.ruined
        # A restore can't tell a pack that was never finished from one that has lost its index.
        in_parts = {mark for _, mark in numbered} - self.marks_in_tail()
        self.ruined.update(
            key for key, mark in world.archive.in_packs_without_an_index() if mark not in in_parts
        )
        self._past_the_gate |= anywhere - self.marks_in_tail()
        self.bad_lines.excuse_what_is_gone()

    def _unnoted(self):
        """The sequence and the mark of each event that is only in a hot part which no fact or note names."""
        world, hot = self._world, self._world.hot
        elsewhere = self.marks_in_tail().union(*(each.marks() for each in (world.archive, *world.replicas)))
        elsewhere = elsewhere.union(*(self._part_marks[name] for name in self.live_parts))
        keys = {shard: f"notes/sealed-{shard}.json" for shard in self._shards.values()}
        noted = {n: json.loads(hot.objects[key])["message"] for n, key in keys.items() if hot.is_good(key)}
        return {
            (sequence, mark_of(event))
            for key, events in self.stored.items()
            for sequence, event in events
            if sequence // 1024 > noted.get(self._shards[key], 0) and mark_of(event) not in elsewhere
        }

    @contextmanager
    def until_a_rewind_shows(self):
        """None does if it took only such events. Call what this yields to give them up."""
        unnoted = self._unnoted()
        self._taken = {mark for _, mark in unnoted}

        def give_up():
            for events in self.stored.values():
                events[:] = [(n, event) for n, event in events if (n, mark_of(event)) not in unnoted]

        yield give_up
        self._taken = set()

    def _outside_the_archive(self):
        """The sequence and the mark of each event in a tail or a part."""
        world = self._world
        in_tails = (
            (message.sequence * 1024 + index, mark)
            for tail in world.home.tails
            for message in tail.messages.values()
            for index, line in enumerate(message.data.splitlines())
            for mark in marks_in_lines(line)
        )
        in_parts = (
            (record["global_sequence"], mark_of(record))
            for place in (world.hot, *world.replicas)
            for name in place.objects
            if name.startswith("parts/")
            for record in records_in(name, place.objects[name])
            if record["event_type"] != _CLOSING
        )
        return {*in_tails, *in_parts}

    def _forget_removals(self, but_for):
        """Those of which no audit trail knows. One that was forgotten may be stored yet, from the views."""
        trail = self._trail()
        for key, removals in self.removed.items():
            stored = {n for (owner, n), keys in self._audit_keys.items() if owner == key and keys & trail}
            removals[1:] = sorted(stored | {each for each in removals[1:] if each in but_for[key]})
            self.seen_removed[key] = min(self.seen_removed[key], removals[-1])

    @contextmanager
    def restoring(self):
        """A restore announces the parts anew, renumbers some events, and knows only the audit trail.

        Call what it yields before each attempt.
        """
        world, before = self._world, self.announced()

        # Nothing says that their segments are all, so they may come back marked incomplete.
        self.ruined |= world.archive.without_a_sound_manifest()

        def forget_facts():
            for name in _FROM_FACTS:
                getattr(self, name).clear()

        try:
            yield forget_facts
        except Exception:
            self._go_back_to(before)
            raise
        self._forget_removals(but_for=defaultdict(list))
        self.seen_removed.update({key: removals[-1] for key, removals in self.removed.items()})
        renumbered = defaultdict(list)
        for name in sorted(self.live_parts & world.hot.objects.keys()):
            for record in records_in(name, world.hot.objects[name]):
                sequence = record["global_sequence"]
                if record["event_type"] != _CLOSING and (sequence, mark_of(record)) not in self._arrivals:
                    renumbered[mark_of(record), arrival_of(record)].append(sequence)
        for key, events in self.stored.items():
            # From the last: of an event and its repeat in one message, the archive may have the first.
            for index, (sequence, event) in reversed(list(enumerate(events))):
                place, through = (sequence, mark_of(event)), self.removed[key][-1]
                arrival, reused = self._arrivals[place], place in self._reused
                if numbers := renumbered[mark_of(event), arrival]:
                    new = numbers.pop()
                    # Once NATS's clock has gone back, an event may seem to have come after its expiry.
                    seems_later = arrival > self._decided_at.get((key, through), arrival)
                    if sequence <= through < new and not (reused or seems_later):
                        raise Broken(
                            "came back", f"a restore gave the removed {sequence} of {key} the number {new}"
                        )
                    events[index], self._arrivals[new, mark_of(event)] = (new, event), arrival
                    world.counts["renumbered"] += 1
                    if any(key in world.archive.owners_of(each) for each in world.archive.rotten):
                        self.ruined.add(key)  # Under its new number, the record can't heal the old.
                elif reused and sequence <= through < FOR_EVER:
                    raise Broken(
                        "lost", f"{sequence} of {key} came after its expiry, and was taken for expired"
                    )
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
        if self.in_the_past:
            return
        count, seen = as_of or self.so_far(key)
        records = [record for record in records if record["event_type"] != _CLOSING]
        sequences = [record["global_sequence"] for record in records]
        if sequences != sorted(set(sequences)):
            raise Broken("out of order", f"{key} reads {sequences}")
        sent = self.stored[key]
        for record in records:
            if (record["global_sequence"], {k: v for k, v in record.items() if k not in _STAMPS}) not in sent:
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
        raise Broken(
            "lost", f"{key} reads {sequences} of {[n for n, _ in sent]}, with removals {self.removed[key]}"
        )

    def so_far(self, key):
        return len(self.stored[key]), self.seen_removed[key]

    def owed(self, key):
        return self._owed(key, self.removed[key][-1])

    def is_erased(self, key):
        return self.removed[key][-1] == FOR_EVER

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
            if numbers_in(line):
                self.bad_lines.appended(line)
                continue
            event = json.loads(line)
            if event["event_type"] == _CLOSING:
                continue
            key, sequence = event["execution_id"], message.sequence * 1024 + index
            self.stored[key].append((sequence, event))
            self._arrivals[sequence, mark_of(event)] = message.time
            self._shards[key] = shard
            if sequence <= self.removed[key][-1] < FOR_EVER:
                self._reused.add((sequence, mark_of(event)))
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
        self.bad_lines.check(self.is_erased)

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
            for fact in self._committed(message, int(shard)):
                self.references.check_expired(self, fact["execution_id"])

    def _announced(self, name):
        self.live_parts.add(name)
        copies = (place.objects[name] for place in self._world.buckets.values() if name in place.objects)
        self._part_marks[name] = frozenset().union(*(marks_in(name, data) for data in copies))

    def _committed(self, message, shard):
        """Return its expiries."""
        commit = json.loads(message.data)
        for decision in commit["decisions"]:
            ((what, fact),) = decision.items()
            self._decided(what, fact, shard, commit.get("audit_key"))
        return [each["execution_expired"] for each in commit["decisions"] if "execution_expired" in each]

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
            self._decided_at[key, through] = self._world.now()
            if key in self.held:
                raise Broken("held", f"{key} was removed under a hold")
            if not (key in self.may_erase if through == FOR_EVER else self._may_expire(key, through)):
                raise Broken("unasked", f"nothing called for {what} of {key}")
            if through != FOR_EVER:
                self._check_age(key, earlier, through)
            else:
                self.bad_lines.erased(key)

    def _check_age(self, key, earlier, through):
        firsts = set(self._owed(key, earlier).values())
        history = [
            (event, self._arrivals[sequence, mark_of(event)], sequence in firsts)
            for sequence, event in self.stored[key]
            if earlier < sequence <= through
        ]
        if OWNER.get() and OWNER.get().installation is self._world.other:
            # A partial restore may have missed some, and it can go only by what it has.
            archived = self._world.archive.marks(with_rotten=True)
            history = [each for each in history if mark_of(each[0]) in archived]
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
