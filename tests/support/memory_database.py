"""What the stand-ins for an engine's database share: rows, locks, and transactions that can be undone."""

import json
from contextlib import asynccontextmanager

from ebbtide.archive.keys import CLEAN_UPS_PREFIX
from ebbtide.domain.records import make_record
from ebbtide.domain.times import format_time
from ebbtide.engines.database import Locked
from tests.support.scene import START


class MemoryDatabase:
    name, schema = "the engine's database", "public"

    def __init__(self):
        self.rows = {}
        """By address, the key of the row's run and the row."""
        self.in_use = set()
        """The addresses that the engine has locked."""
        self.undeletable = set()
        self.lock_timeouts = []
        """One for each transaction that could change something."""
        self._locked = None

    @property
    def left(self):
        """A run's key for each of its rows."""
        return "".join(sorted(key for key, _ in self.rows.values()))

    @asynccontextmanager
    async def reading(self):
        yield self

    @asynccontextmanager
    async def changing(self, lock_timeout_seconds):
        self.lock_timeouts.append(lock_timeout_seconds)
        before, self._locked = dict(self.rows), set()
        try:
            yield self
        except BaseException:
            self.rows = before
            raise
        finally:
            self._locked = None

    def lock(self, addresses):
        assert self._locked is not None, "a read-only transaction can lock no row"
        if self.in_use.intersection(addresses):
            raise Locked("the engine has the right of way")
        self._locked.update(addresses)

    def remove(self, addresses):
        assert self._locked.issuperset(addresses), "the address of a row that is not locked may be another's"
        return len([self.rows.pop(address) for address in addresses if address not in self.undeletable])


def as_records(events, first=1):
    received_at = format_time(START).encode()
    return [make_record(event, sequence, received_at) for sequence, event in enumerate(events, first)]


def clean_up_entries(archive):
    """Return the lines of each entry."""
    entries = (data for key, data in archive.objects.items() if key.startswith(CLEAN_UPS_PREFIX))
    return [[json.loads(line) for line in data.splitlines()] for data in entries]
