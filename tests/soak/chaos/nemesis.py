"""Dealing out faults that overlap. Each is counted only once it has happened."""

import signal
import time
from collections import Counter
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from itertools import permutations
from random import Random
from threading import Lock

from tests.soak.chaos.relays import BACK, OUT

KINDS = {"partition": 6, "reset": 6, "pause": 4, "kill": 3, "full disk": 1}
"""With their weights."""
_AT_ONCE = 8
# Past an election and a request's time-out.
_LONG_SECONDS = (8, 14)
_SHORT_SECONDS = (0.3, 3)
_SHARE_OF_LONG = 0.12
_RESET_WITHIN_SECONDS = 3


@dataclass
class Site:
    """All that can be struck."""

    nodes: list
    routes: dict
    """The relay by which one NATS node dials another, for each such pair."""
    doors: dict
    """The relay by which clients reach each node, MinIO, ingest and the api."""
    processes: dict
    disks: dict


class Nemesis:
    def __init__(self, site, crew, seed, journal, kinds=KINDS):
        self.dealt = Counter()
        self._site = site
        self._crew = crew
        self._random = Random(f"{seed} nemesis")
        self._journal = journal
        self._kinds = kinds
        self._under_way = []
        self._turns = {name: Lock() for name in (*site.processes, *site.disks, "a disk of NATS")}
        self._counting = Lock()

    @property
    def is_quiet(self):
        self._under_way = [thread for thread in self._under_way if thread.is_alive()]
        return not self._under_way

    def deal(self, count, pause_seconds):
        """Begin this many. One whose target is in another's hands is dropped."""
        for _ in range(count):
            while not self.is_quiet and len(self._under_way) >= _AT_ONCE:
                time.sleep(0.05)
            self._crew.check()
            random = Random(self._random.random())
            (kind,) = random.choices(list(self._kinds), list(self._kinds.values()))
            seconds = random.uniform(*(_LONG_SECONDS if random.random() < _SHARE_OF_LONG else _SHORT_SECONDS))
            fault = getattr(self, f"_{kind.replace(' ', '_')}")
            self._under_way.append(self._crew.start(fault, random, seconds))
            time.sleep(random.uniform(0, 2 * pause_seconds))

    def _partition(self, random, seconds):
        site = self._site
        one, other, third = random.sample(site.nodes, 3)
        alone = [pair for pair in permutations(site.nodes, 2) if one in pair]
        shapes = {
            f"{one} from its peers": (alone, []),
            f"{one} from everyone": (alone, [one]),
            f"{one} from its clients": ([], [one]),
            f"{one} from {other}": ([(one, other), (other, one)], []),
            f"{one} can't be heard by its peers": ([(one, other), (one, third)], []),
            f"{one} can't hear its peers": ([(other, one), (third, one)], []),
            "each node from the others": (list(permutations(site.nodes, 2)), []),
            "MinIO from everyone": ([], ["minio"]),
        }
        shape = random.choice(list(shapes))
        with ExitStack() as stack:
            for sender, receiver in shapes[shape][0]:
                # Either of the two may have dialled.
                stack.enter_context(site.routes[sender, receiver].stalled(OUT))
                stack.enter_context(site.routes[receiver, sender].stalled(BACK))
            for name in shapes[shape][1]:
                stack.enter_context(site.doors[name].stalled())
            self._note("partition", f"{shape}, for {seconds:.1f} s")
            time.sleep(seconds)

    def _reset(self, random, seconds):
        relays = self._site.doors if random.random() < 0.8 else self._site.routes
        name, way, share = random.choice(list(relays)), random.choice([OUT, BACK]), random.choice([0, 0.5, 1])
        if relays[name].reset_next(way, share, _RESET_WITHIN_SECONDS):
            self._note("reset", f"{name}, {way}, after {share:.0%} of a write")

    def _pause(self, random, seconds):
        name = self._process(random)
        target = self._site.processes[name]
        with self._turn(name) as ours:
            if ours and target.is_up():
                target.send(signal.SIGSTOP)
                self._note("pause", f"{name}, for {seconds:.1f} s")
                time.sleep(seconds)
                target.send(signal.SIGCONT)

    def _kill(self, random, seconds):
        name = self._process(random)
        target = self._site.processes[name]
        with self._turn(name) as ours:
            if ours and target.is_up():
                target.kill()
                self._note("kill", name)
                time.sleep(seconds if name in self._site.nodes else 0)
                target.start()
                while not target.is_up():
                    self._crew.rest(0.1)

    def _full_disk(self, random, seconds):
        name = random.choice([random.choice(self._site.nodes), "minio", "hot"])
        is_node = name in self._site.nodes
        with self._turn(name, *["a disk of NATS"] * is_node) as ours:
            if not ours:
                return
            with self._site.disks[name].ballast() as fill:
                fill()
                self._note("full disk", f"{name}, for {seconds + 1:.1f} s")
                for _ in range(round((seconds + 1) / 0.1)):
                    time.sleep(0.1)
                    fill()
            if is_node:
                # As the manual says, since NATS may not recover by itself.
                self._site.processes[name].kill()
                self._site.processes[name].start()

    def _process(self, random):
        site = self._site
        return random.choice(site.nodes if random.random() < 0.4 else list(site.processes))

    @contextmanager
    def _turn(self, *names):
        with ExitStack() as stack:
            ours = True
            for lock in map(self._turns.get, names):
                if ours := ours and lock.acquire(blocking=False):
                    stack.callback(lock.release)
            yield ours

    def _note(self, kind, detail):
        with self._counting:
            self.dealt[kind] += 1
        self._journal(f"{kind}: {detail}")
