"""One seed's streams, stores, views, clock and processes."""

import asyncio
import hashlib
import json
from collections import Counter
from contextvars import Context
from random import Random

from ebbtide.admin.initialise import stores_of
from ebbtide.bus.bus import Bus, Limits
from ebbtide.bus.lifecycle import Lifecycle
from ebbtide.bus.names import Names
from ebbtide.config.settings import load_settings
from ebbtide.domain.times import SECOND, parse_time
from ebbtide.history.reader import HistoryReader
from ebbtide.parts.shelf import Shelf
from ebbtide.stores.handles import WriteHandle
from ebbtide.stores.retry import Retry
from tests.soak.simulation.faults import Rates
from tests.soak.simulation.installation import Installation
from tests.soak.simulation.places import Place
from tests.soak.simulation.processes import POLICY_FILE, UNMEASURED
from tests.soak.simulation.sizes import Size
from tests.soak.simulation.views import LinkedViews

_CHANGES = ("append", "purge", "create", "replace", "delete", "rot")
_START = parse_time("2030-01-01T00:00:00Z")


def draw_settings(random):
    replicas = random.choice(([], ["far"], ["far"], ["node"], ["far", "node"]))
    given = {
        "shard_count": random.choice((1, 1, 1, 2)),
        "database_url": "sqlite:///unused",
        "hot_url": "s3://hot?domain=node",
        "archive_url": f"s3://archive?domain={random.choice(('node', 'cloud', 'cloud'))}",
        "snapshot_url": "s3://snapshots?domain=node",
        "replica_urls": ",".join(f"s3://replica-{domain}?domain={domain}" for domain in replicas),
        "archive_enabled": True,
        "prune_enabled": True,
        "expire_enabled": True,
        "policy_file": POLICY_FILE,
        "retention_hours": 1,
        "seal_max_records": random.choice((3, 8, 1000)),
        "seal_max_age_secs": 0.001,
        "tail_max_bytes": random.choice((4000, 2**20, 2**20)),
        "archive_max_per_pass": random.choice((1, 200, 200)),
        "archive_concurrency": random.choice((1, 4)),
        "archive_compression": random.choice(("none", "gzip", "zstd")),
        "prune_grace_secs": random.choice((0.001, 0.001, 60)),
        "hot_target_bytes": random.choice(("", "", 1, 1500)),
        "lifecycle_keep_hours": random.choice((0.0001, 720)),
    }
    return {f"EBBTIDE_{name.upper()}": str(value) for name, value in given.items()}


class World:
    def __init__(self, seed, layout, show=None):
        self.layout = layout
        self.size = Size(seed)
        self.random = Random(seed)
        self.given = draw_settings(self.random)
        settings = load_settings(self.given)
        # Two copies without leases are the worst that lapsed leases can do: both work on everything.
        self.copies, leasing = self.random.choice(((1, False), (1, False), (2, False), (2, False), (2, True)))
        self.rates = Rates()
        self.jitter = True
        self.stopped = False
        """The operator is stopping the services, so none is started."""
        self.offset = 0
        self.clock_error = 0
        """By how much every service's clock is off."""
        self.counts = Counter()
        self.failure = None
        self.names = Names(settings.log)
        self.home = Installation(self, settings, leasing=leasing)
        self.other = None
        self.home.workers.on_append.append(self._count_holders)
        self._holders = {}
        self.buckets = {}
        self.on_delete = []
        for _, url in stores_of(settings):
            self.add_place(url.bucket)
        self.travelling = {}
        self.changes = 0
        self._show = show
        if show:
            self.home.lifecycle.on_append.append(lambda message: show(f"{'':23}{message.data.decode()}"))
        self._trace = hashlib.sha256()
        self._loop = asyncio.get_running_loop()

    @property
    def places(self):
        """Those that the settings name now."""
        return {url.bucket: self.buckets[url.bucket] for _, url in stores_of(self.home.settings)}

    @property
    def hot(self):
        return self.buckets[self.home.settings.hot_url.bucket]

    @property
    def archive(self):
        return self.buckets[self.home.settings.archive_url.bucket]

    @property
    def replicas(self):
        return [self.buckets[url.bucket] for url in self.home.settings.replica_urls]

    def add_place(self, name):
        place = self.buckets[name] = Place(name, self.now)
        place.backend.on_delete.append(lambda gone: [listener(place, gone) for listener in self.on_delete])
        return place

    def now(self):
        return _START + int(self._loop.time() * SECOND) + self.offset

    def note(self, who, what, *more, detail=""):
        line = f"{self._loop.time():9.3f} {who:12} {what} {' '.join(map(str, more))}"
        self._trace.update(line.encode())
        self.counts[what] += 1
        self.changes += what.startswith("mistake") or (what in _CHANGES and ".leases." not in line)
        if self._show:
            self._show(f"{line} {detail}")

    @property
    def digest(self):
        """Of everything that happened, and when."""
        return self._trace.hexdigest()[:16]

    def fail(self, error):
        self.note("simulation", "FAILURE", detail=repr(error))
        self.failure = self.failure or error

    def processes(self):
        return [p for each in (self.home, self.other) if each for p in each.processes.values()]

    def in_flight(self, request):
        task = Context().run(asyncio.create_task, request)
        self.travelling[task] = None
        task.add_done_callback(self.travelling.pop)

    def is_quiet(self, *services):
        """None of these is in the middle of anything, and no request is on its way."""
        return not self.travelling and not any(p.busy for p in self.processes() if p.service in services)

    def observer(self):
        """The real read path, with no cache yet, and with no fault or delay between it and the stores."""
        home, settings = self.home, self.home.settings
        facts = Lifecycle(home.lifecycle, self.names, self, len(home.tails))
        bus = Bus(self.names, home.identity, Limits(2**23), home.tails, facts, None)
        shelf = Shelf(self.direct(settings.hot_url), [self.direct(url) for url in settings.replica_urls])
        views = LinkedViews(None, home.database)
        return HistoryReader(bus, views, shelf, self.direct(settings.archive_url))

    def _count_holders(self, message):
        holders = set(json.loads(message.data))
        lapsed = self._holders.get(message.subject, holders) - holders
        self.counts["slept through its lease"] += sum(self.home.processes[name].alive for name in lapsed)
        self._holders[message.subject] = holders

    def direct(self, url):
        return WriteHandle(url, self.buckets[url.bucket].backend, UNMEASURED, Retry())
