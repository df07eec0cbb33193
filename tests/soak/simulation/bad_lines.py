"""Lines that are published straight to NATS and are no events. They stay until they are dropped or erased."""

import json
import re

from tests.soak.simulation.rules import Broken

_NUMBER = re.compile(rb"junk-(\d+)-")
_SHAPES = (
    'junk-{number}- {{"execution_id":"{key}", cut short',
    '{{"execution_id":"{key}","event_type":"junk-{number}-","outcome":"no such outcome"}}',
    '{{"execution_id":"{key}","body":"junk-{number}-"}}',
)


def numbers_in(data):
    return set(map(int, _NUMBER.findall(data)))


class BadLines:
    def __init__(self, world):
        self._world = world
        self._owners = []
        self._kept = set()
        """Those that a tail took, and that nobody has asked to drop."""
        self._erased = set()

    def make(self, key):
        self._owners.append(key)
        return self._world.random.choice(_SHAPES).format(key=key, number=len(self._owners) - 1).encode()

    def appended(self, data):
        self._kept |= numbers_in(data)

    def may_go(self, entry):
        self._kept -= numbers_in(json.dumps(entry).encode())

    def erased(self, key):
        self._erased |= {number for number in self._kept if self._owners[number] == key}

    def excuse_what_is_gone(self, quarantined_before=frozenset()):
        """Quarantine is on the hot store alone, so it goes with that. A sealed line is not filed again."""
        self._kept &= self._anywhere()
        self._kept -= quarantined_before - self.quarantined()

    def quarantined(self):
        files = (data for key, data in self._world.hot.objects.items() if key.startswith("quarantine/"))
        return set().union(*map(numbers_in, files))

    def check(self, is_erased):
        lost = sorted(
            n for n in self._kept and self._kept - self._anywhere() if not is_erased(self._owners[n])
        )
        if lost:
            raise Broken("lost", f"neither the tail nor quarantine holds the bad lines {lost}")

    def left_of_erased(self, is_erased):
        return sorted(n for n in self._erased & self._anywhere() if is_erased(self._owners[n]))

    def _anywhere(self):
        messages = (message.data for tail in self._world.home.tails for message in tail.messages.values())
        return self.quarantined().union(*map(numbers_in, messages))
