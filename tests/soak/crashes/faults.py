"""Dealing out kills, stops and a store's misbehaviour, several at a time."""

import signal
import time
from collections import Counter
from random import Random

from tests.support import proxy as bad

_AT_ONCE = 4
# Past every time-out of a request, so that a process wakes to find its work done by another attempt.
_LONG_STOP_SECONDS = 16
_STORE_FAULTS = (
    (bad.throttle, {}),
    (bad.refuse(500, "InternalError"), {}),
    (bad.drop, {}),
    (bad.drop_answer, {"method": "PUT"}),
    (bad.drop_answer, {"method": "DELETE"}),
    (bad.cut_body, {"method": "GET"}),
    (bad.ignore_range, {"method": "GET"}),
    (bad.delay(5), {"method": "PUT"}),
    (bad.discard, {"method": "PUT", "containing": "/events-"}),
    (bad.discard, {"method": "PUT", "containing": "/parts/"}),
    (bad.corrupt, {"method": "PUT", "containing": "/events-"}),
    (bad.corrupt, {"method": "PUT", "containing": "/parts/"}),
)
_PACK_FAULTS = tuple(
    (fault, {"method": "PUT", "containing": half})
    for fault in (bad.discard, bad.corrupt)
    for half in ("/packs/events/", "/packs/executions/")
)


class Faults:
    def __init__(self, targets, proxy, crew, wait_for, seed, journal, packed):
        self.kills, self.stops = Counter(dict.fromkeys(targets, 0)), Counter()
        self.spoiled = []
        self._targets = targets
        self._proxy = proxy
        self._crew = crew
        self._wait_for = wait_for
        self._random = Random(f"{seed} faults")
        self._journal = journal
        self._strikes = {}
        self._store_faults = _STORE_FAULTS + (_PACK_FAULTS if packed else ())

    def deal_round(self, most_kills, pause_seconds, long_stops):
        """Kill each target once, in a random order, with stops between. Return when all are back."""
        random, names = self._random, list(self._targets)
        for name in random.sample(names, min(most_kills, len(names))):
            self._misbehave(*random.choice(self._store_faults), times=random.randint(1, 3))
            if random.random() < 0.5:
                long = random.random() < 0.1 and long_stops
                self._strike(
                    random.choice(names), _LONG_STOP_SECONDS if long else random.uniform(0.2, 2), None
                )
            time.sleep(random.uniform(0, 2 * pause_seconds))
            # Stopped first, it dies with requests in its sockets that others believe are under way.
            self._strike(name, random.choice([0, 0, 0, 0.5]), random.uniform(0, 0.5))
        self._wait_for(lambda: not self._out(), "every process to be back")
        self._proxy.requests.clear()

    def _out(self):
        return {name for name, thread in self._strikes.items() if thread.is_alive()}

    def _strike(self, name, stop_seconds, down_seconds):
        """`down_seconds` is None for a stop without a kill."""
        self._wait_for(lambda: name not in (out := self._out()) and len(out) < _AT_ONCE, f"a turn for {name}")
        self._wait_for(self._targets[name].is_up, f"{name} to be up")
        self._strikes[name] = self._crew.start(self._carry_out, name, stop_seconds, down_seconds)

    def _carry_out(self, name, stop_seconds, down_seconds):
        target = self._targets[name]
        if stop_seconds:
            target.send(signal.SIGSTOP)
            self._journal(f"SIGSTOP {name} for {stop_seconds:.1f} s")
            time.sleep(stop_seconds)
        if down_seconds is None:
            target.send(signal.SIGCONT)
            self.stops[name] += 1
            return
        target.kill()
        self.kills[name] += 1
        self._journal(f"SIGKILL {name}")
        time.sleep(down_seconds)
        target.start()
        while not target.is_up():
            self._crew.rest(0.1)
        self._journal(f"{name} is back")

    def _misbehave(self, fault, which, times):
        def counted(request, forward):
            self.spoiled.append(request.target)
            self._journal(f"{fault.__qualname__.partition('.')[0]}: {request.method} {request.target}")
            return fault(request, forward)

        self._proxy.inject(counted, times=times, **which)
