"""Events a second, in batches and one by one, with both sides syncing before they acknowledge."""

import gc
import time
from collections import Counter
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from itertools import count, islice

import msgspec
import psycopg

from tests.bench.peer import ours
from tests.bench.peer.committing import copy_batches, insert_singly
from tests.bench.peer.events import Events
from tests.bench.peer.report import Row, compared
from tests.bench.peer.table import copy_data, create_table, peer_database, row_count, values_of
from tests.bench.peer.usage import cpu_seconds, peak_megabytes

BATCH = 500
CALLERS = 256
ROUNDS = 5
_CONNECTIONS = 4
# Each round writes its own number over this, so that its executions are new ones.
MARK = "@@@"


@dataclass(frozen=True)
class Load:
    name: str
    size: int
    batched: int
    single: int
    batched_goal: float
    single_goal: float


LOADS = (Load("800 bytes", 800, 150_000, 40_000, 1.5, 4), Load("4 KB", 4096, 40_000, 20_000, 1.1, 2.5))


@dataclass
class Timing:
    events: int
    seconds: float = 0
    cpu_seconds: Counter = field(default_factory=Counter)

    @property
    def rate(self):
        return self.events / self.seconds


def measure(folder, scale):
    # Under lasting load the sealer never waits for its tick. A short round would begin with up to 1 s of it.
    with ours.durable_system(folder / "ebbtide", seal_tick_secs=0.2) as system, peer_database(folder) as url:
        contest = Contest(system, url)
        for load in LOADS:
            events = list(islice(Events(load.size, prefix=MARK), max(int(load.batched * scale), BATCH)))
            yield contest.in_batches(load, events)
            yield contest.one_by_one(load, events[: max(int(load.single * scale), BATCH)])
        peaks = {name: round(peak_megabytes(pid)) for name, pid in system.endpoints["pids"].items()}
        largest = max(peak for name, peak in peaks.items() if name != "nats")
        yield Row("Peak memory of the largest service under ingest", "MB", largest, None, None, 300, peaks)


class Contest:
    """The sides take turns, and each is idle again before the other starts."""

    def __init__(self, system, url):
        self._system, self._url = system, url
        self._marks = (f"{n:03}" for n in count())
        self._sent = 0

    def in_batches(self, load, events):
        batches = [events[start : start + BATCH] for start in range(0, len(events), BATCH)]
        lines, copies = list(map(msgspec.json.Encoder().encode_lines, batches)), list(map(copy_data, batches))

        def our_round(mark):
            bodies = [marked(body, mark) for body in lines]
            with self._our_turn(len(events)) as timing:
                assert ours.post_batches(self._system, bodies, _CONNECTIONS) == len(events)
                ours.seal(self._system)
            return timing

        def peer_round(mark, connections, share=1):
            data = [marked(body, mark) for body in copies[: max(len(copies) // share, 1)]]
            with self._peer_turn(sum(map(len, batches[: len(data)])), connections) as (timing, opened):
                copy_batches(opened, data)
            return timing

        name = f"Ingest in batches of {BATCH} until sealed, {load.name}"
        return self._compare(name, load.batched_goal, our_round, peer_round, (2, 4, 8))

    def one_by_one(self, load, events):
        rows = [[value and value.encode() for value in values_of(event)] for event in events]

        def our_round(mark):
            named = [e | {"execution_id": e["execution_id"].replace(MARK, mark)} for e in events]
            with self._our_turn(len(events)) as timing:
                ours.append_singly(self._system, named, CALLERS)
            return timing

        def peer_round(mark, connections, share=1):
            data = [[marked(row[0], mark), *row[1:]] for row in rows[: len(rows) // share]]
            with self._peer_turn(len(data), connections) as (timing, opened):
                insert_singly(opened, data)
            return timing

        name = f"Single appends from {CALLERS} callers, {load.name}"
        return self._compare(name, load.single_goal, our_round, peer_round, (16, 64, CALLERS))

    def _compare(self, name, goal, our_round, peer_round, connection_counts):
        trials = {n: peer_round(next(self._marks), n, share=2).rate for n in connection_counts}
        best = max(trials, key=trials.get)
        rounds = [(our_round(mark), peer_round(mark, best)) for mark in islice(self._marks, ROUNDS)]
        mine, theirs = zip(*rounds, strict=True)
        details = {
            "events_a_round": mine[0].events,
            "peer_connections": best,
            "peer_trials_by_connections": {n: round(rate) for n, rate in trials.items()},
            "our_cpu_microseconds_an_event": _cpu_microseconds(mine),
            "peer_cpu_microseconds_an_event": _cpu_microseconds(theirs),
        }
        rates = ([timing.rate for timing in side] for side in (mine, theirs))
        return compared(name, "events/s", *rates, at_least=goal, details=details)

    @contextmanager
    def _our_turn(self, events):
        """The CPU time includes the work that is left when the clock stops."""
        pids = {name: [pid] for name, pid in self._system.endpoints["pids"].items()}
        timing = Timing(events)
        with _counting_cpu(timing, pids):
            with _timed(timing):
                yield timing
            ours.seal(self._system)
            self._sent += events
            ours.settle(self._system, self._sent)

    @contextmanager
    def _peer_turn(self, events, connections):
        with ExitStack() as stack:
            opened = [
                stack.enter_context(psycopg.connect(self._url, autocommit=True)) for _ in range(connections)
            ]
            timing = Timing(events)
            with _counting_cpu(timing, {"backends": [c.info.backend_pid for c in opened]}), _timed(timing):
                yield timing, opened
            assert row_count(opened[0]) == events
            # Off its clock: no vacuum or write-back is left for our turn, and its log's files are reused.
            create_table(opened[0])
            opened[0].execute("CHECKPOINT")


def marked(data, mark):
    return data.replace(MARK.encode(), mark.encode())


@contextmanager
def _timed(timing):
    gc.freeze()  # A real producer would not hold all its events at once, for the collector to walk.
    started, used = time.perf_counter(), time.process_time()
    yield
    timing.seconds = time.perf_counter() - started
    timing.cpu_seconds["producer"] = time.process_time() - used
    gc.unfreeze()


@contextmanager
def _counting_cpu(timing, pids):
    before = {name: sum(map(cpu_seconds, some)) for name, some in pids.items()}
    yield
    timing.cpu_seconds.update({name: sum(map(cpu_seconds, pids[name])) - before[name] for name in pids})


def _cpu_microseconds(timings):
    seconds = sum((timing.cpu_seconds for timing in timings), Counter())
    events = sum(timing.events for timing in timings)
    return {name: round(used * 1e6 / events, 1) for name, used in seconds.most_common()}
