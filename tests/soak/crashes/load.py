"""A steady, light load: producers, operators who hold and erase, and readers."""

import asyncio
import itertools
import json
import subprocess
import threading
from collections import Counter
from contextlib import suppress
from random import Random

import httpx
import nats.errors

from ebbtide.bus.commands import CommandFailed, send_command
from ebbtide.config.settings import load_settings
from ebbtide.domain.errors import EbbtideError, UsageError
from tests.soak.crashes.ledger import Wrong
from tests.soak.crashes.remains import marker
from tests.support.rig import LONG_AGO

NEVER_ENDS = "never-ends"
# Shorter than the longest stop, so that a request which was given up on can still arrive.
_PATIENCE_SECONDS = 5
_SEND_EVERY_SECONDS = 0.7
_READ_EVERY_SECONDS = 0.5
_GOVERN_EVERY_SECONDS = 1
_LATE_EVERY_TURNS = 8
_EXECUTIONS_A_KILL = 0.7
_RETRY_SECONDS = 0.2


class Load:
    command_seconds = (_PATIENCE_SECONDS, 30)
    """How long an operator waits for an answer at first, and at most."""
    plain_erasures = 1
    """Before each hold."""

    def __init__(self, up, ledger, crew, seed, kills):
        self.counts = Counter()
        self._up = up
        self._ledger = ledger
        self._crew = crew
        self._seed = seed
        self._kills = kills
        self._settings = load_settings({"EBBTIDE_NATS_URL": up.nats_url})
        self._finishing = threading.Event()
        self._counting = threading.Lock()

    def start(self):
        self._writers = [
            self._crew.start(work, name) for work in (self._produce, self._govern) for name in "ab"
        ]
        for name in "ab":
            self._crew.start(self._keep_reading, name)

    def finish(self):
        """True once all that was begun is acknowledged. The readers go on."""
        self._finishing.set()
        return not any(thread.is_alive() for thread in self._writers)

    def end(self, execution_id):
        return self._crew.start(self._send, self._next(execution_id, 1, "completed"))

    def read(self, execution_id, limit=None):
        """Judge one read, by pages or else as a stream. Return whether it was an answer, and no error."""
        owed, records = self._ledger.owed(execution_id), []
        url = f"/api/executions/{execution_id}/events"
        try:
            status = self._pages(url, limit, records) if limit else self._stream(url, records)
        except httpx.TransportError:
            status = 503
        self._ledger.judge(owed, status, records)
        self._count("reads" if status < 500 else "failed reads")
        return status < 500

    def _pages(self, url, limit, records):
        after = 0
        while after is not None:
            response = self._up.api.get(url, params={"after": after, "limit": limit})
            if response.status_code != 200:
                return response.status_code
            page = response.json()
            records += page["records"]
            after = page["next"]
        return 200

    def _stream(self, url, records):
        with self._up.api.stream("GET", url, headers={"Accept": "application/x-ndjson"}) as response:
            for line in response.iter_lines() if response.status_code == 200 else ():
                records.append(json.loads(line))
            return response.status_code

    def _keep_reading(self, name):
        random = Random(f"{self._seed} reader {name}")
        while True:
            self._crew.rest(_READ_EVERY_SECONDS)
            entries = self._ledger.entries()
            # The newest are the ones on their way between tiers.
            newest, erased = list(entries)[-15:], [key for key in entries if entries[key].may_be_erased]
            endless = [NEVER_ENDS] if NEVER_ENDS in entries else []
            if some := random.choices([newest, list(entries), erased[-3:], endless], [5, 2, 2, 1])[0]:
                chosen = random.choice(some)
                self.read(chosen, random.choice([None, 1000, len(entries[chosen].events) // 2 + 1]))

    def _produce(self, name):
        random = Random(f"{self._seed} producer {name}")
        number = 0
        for turn in itertools.count(1):
            events = self._next(f"{name}{number}", random.randint(1, 4))
            if number and turn % _LATE_EVERY_TURNS == 0:
                events += self._next(f"{name}{random.randrange(number)}", 1)
                self._count("late events")
            if name == "a":
                events += self._next(NEVER_ENDS, 1)
            self._send(events)
            finishing = self._finishing.is_set() and self.counts["late events"]
            # By the kills and not by the clock, so that a slow machine is not left with more to do.
            if finishing or number < 3 + _EXECUTIONS_A_KILL * self._kills.total():
                self._send(self._next(f"{name}{number}", 2, random.choice(["completed", "failed"])))
                number += 1
            if finishing:
                break
            self._crew.rest(_SEND_EVERY_SECONDS)

    def _govern(self, name):
        """Erase, hold, or hold and then erase, one producer's executions in turn."""
        random = Random(f"{self._seed} operator {name}")
        plain = [(self._erase,)] * self.plain_erasures
        steps = [*plain, (self._hold,), *plain, (self._hold, self._erase)]
        turns = itertools.cycle(steps if name == "a" else steps[::-1])
        while not self._finishing.is_set():
            own = {k: e for k, e in self._ledger.entries().items() if k[0] == name and e.acknowledged}
            free = [key for key, entry in own.items() if not (entry.held or entry.may_be_erased)]
            # Most are left alone, to be read back in the end.
            if len(own) > 1 and 3 * len(free) > 2 * len(own):
                chosen = random.choice(free[-random.choice([2, 8, len(free)]) :])
                for step in next(turns):
                    step(chosen)
            self._crew.rest(_GOVERN_EVERY_SECONDS)

    def keep_repacking(self):
        """Run `ebbtide repack` until one run gets through and leaves nothing. Faults end the others."""

        def repack():
            while True:
                with suppress(subprocess.TimeoutExpired):
                    done = self._up.cli("repack", "--yes", "--json", check=False, timeout=60)
                    self._count("repacks" if done.returncode == 0 else "broken repacks")
                    if done.returncode == 0 and not json.loads(done.stdout)["left"]:
                        return
                self._crew.rest(_GOVERN_EVERY_SECONDS)

        self._writers.append(self._crew.start(repack))

    def fill(self, count):
        """Executions that are over before the faults begin. The operators erase and hold some of them too."""
        for number in range(count):
            self._send(self._next(f"{'ab'[number % 2]}-old{number}", 3, "completed"))

    def _hold(self, execution_id):
        self._command("hold-place", on="execution", target=execution_id)
        self._ledger[execution_id].held = True
        if self._command("erase", "not_allowed", execution_id=execution_id):
            raise Wrong(f"{execution_id} was erased under a hold")
        self._count("holds")

    def _erase(self, execution_id):
        entry = self._ledger[execution_id]
        entry.may_be_erased = True
        # A hold that was asked for twice may be placed again after its release.
        while not self._command("erase", "not_allowed", execution_id=execution_id):
            if not entry.held:
                raise Wrong(f"{execution_id} is held, and nobody placed a hold")
            self._command("hold-release", "not_found", on="execution", target=execution_id)
        entry.erased, entry.held = True, False
        self._count("erasures")
        # A producer that replays its log must not bring it back.
        self._post(entry.events[: entry.acknowledged])

    def _command(self, name, refusal=None, **request):
        """Ask until it is done (True), or refused with that code (False)."""
        request |= {"reason": "a test", "by": "the load"}
        patience, (first, most) = 0, self.command_seconds
        while True:
            # Longer each time, or on a slow machine each repeat would queue behind the last.
            patience = min(patience + first, most)
            try:
                asyncio.run(send_command(self._settings, name, request, patience))
                return True
            except UsageError:
                raise
            except CommandFailed as error:
                if error.code == refusal:
                    return False
                if error.code in ("not_found", "not_allowed", "erased", "expired"):
                    raise Wrong(f"{name} {request} is refused: {error}") from None
            except (EbbtideError, nats.errors.Error, OSError):
                pass
            self._crew.rest(2 * _RETRY_SECONDS)

    def _next(self, execution_id, count, outcome=None):
        entry = self._ledger.entries().get(execution_id)
        first = len(entry.events) if entry else 0
        events = [
            {
                "execution_id": execution_id,
                "event_type": "step",
                "event_id": str(number),
                "time": LONG_AGO,
                "body": {"marker": marker(execution_id), "n": number},
            }
            for number in range(first, first + count)
        ]
        if outcome:
            events[-1]["outcome"] = outcome
        return events

    def _send(self, events):
        self._ledger.offer(events)
        self._post(events)
        self._ledger.acknowledge(events)
        self._count("events", len(events))

    def _post(self, events):
        while True:
            with suppress(httpx.TransportError):
                response = self._up.ingest.post("/api/events", json=events, timeout=_PATIENCE_SECONDS)
                if response.status_code == 200 and response.json() == {"accepted": len(events)}:
                    return
                if response.status_code != 503:
                    raise Wrong(f"ingest answers {response.status_code}: {response.text}")
            self._count("requests resent")
            self._crew.rest(_RETRY_SECONDS)

    def _count(self, what, number=1):
        with self._counting:
            self.counts[what] += number
