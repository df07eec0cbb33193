"""One seed's streams, stores, views, clock and processes."""

import asyncio
import hashlib
import json
from collections import Counter
from contextvars import Context
from random import Random

from ebbtide.admin.initialise import stores_of
from ebbtide.bus.bus import Bus, Limits, describe_identity
from ebbtide.bus.lifecycle import Lifecycle
from ebbtide.bus.names import Names
from ebbtide.config.settings import load_settings
from ebbtide.domain.identity import Identity
from ebbtide.domain.times import SECOND, parse_time
from ebbtide.history.reader import HistoryReader
from ebbtide.markers.marker import claim_store
from ebbtide.parts.shelf import Shelf
from ebbtide.stores.handles import WriteHandle
from ebbtide.stores.retry import Retry
from ebbtide.views.reset import reset
from tests.soak.simulation.faults import Rates
from tests.soak.simulation.memory import MemoryStream
from tests.soak.simulation.places import Place
from tests.soak.simulation.processes import POLICY_FILE, UNMEASURED, Process
from tests.soak.simulation.views import Database, LinkedViews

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
    def __init__(self, seed, show=None):
        self.random = Random(seed)
        self.given = draw_settings(self.random)
        self.settings = load_settings(self.given)
        # Two copies without leases are the worst that lapsed leases can do: both work on everything.
        self.copies, self.leasing = self.random.choice(
            ((1, False), (1, False), (2, False), (2, False), (2, True))
        )
        self.news = asyncio.Event()
        self.rates = Rates()
        self.jitter = True
        self.offset = 0
        self.counts = Counter()
        self.failure = None
        self.names = Names("sim")
        self.identity = Identity("1" * 16, self.settings.shard_count, "2" * 16)
        self.tails = [
            MemoryStream(self.names.tail_stream(shard), self.now, self.settings.tail_max_bytes)
            for shard in range(self.settings.shard_count)
        ]
        self.lifecycle = MemoryStream("lifecycle", self.now, metadata=describe_identity(self.identity))
        self.workers = MemoryStream("workers", self.now)
        self.workers.on_append.append(self._count_holders)
        self._holders = {}
        self.places = {url.bucket: Place(url.bucket, self.now) for _, url in stores_of(self.settings)}
        self.hot, self.archive = self.places["hot"], self.places["archive"]
        self.replicas = [self.places[url.bucket] for url in self.settings.replica_urls]
        self.database = Database()
        self.processes = {}
        self.travelling = {}
        self.changes = 0
        self._show = show
        self._trace = hashlib.sha256()
        self._loop = asyncio.get_running_loop()

    async def set_up(self):
        for role, url in stores_of(self.settings):
            await claim_store(self._direct(url), role, self.identity, self.random)
        self.database.ask(reset, self.identity, 0)

    def now(self):
        return _START + int(self._loop.time() * SECOND) + self.offset

    def note(self, who, what, *more, detail=""):
        line = f"{self._loop.time():9.3f} {who:12} {what} {' '.join(map(str, more))}"
        self._trace.update(line.encode())
        self.counts[what] += 1
        self.changes += (
            what in ("append", "purge", "create", "replace", "delete", "rot") and ".leases." not in line
        )
        if self._show:
            self._show(f"{line} {detail}")

    @property
    def digest(self):
        """Of everything that happened, and when."""
        return self._trace.hexdigest()[:16]

    def fail(self, error):
        self.note("simulation", "FAILURE", detail=repr(error))
        self.failure = self.failure or error

    def process(self, service, copy=0):
        """One that was killed is started again, with nothing in its memory."""
        name = f"{service}-{copy}"
        if name not in self.processes or not self.processes[name].alive:
            self.processes[name] = Process(self, service, name)
        return self.processes[name]

    def in_flight(self, request):
        task = Context().run(asyncio.create_task, request)
        self.travelling[task] = None
        task.add_done_callback(self.travelling.pop)

    def is_quiet(self, *services):
        """None of these is in the middle of anything, and no request is on its way."""
        return not self.travelling and not any(
            p.busy for p in self.processes.values() if p.service in services
        )

    def observer(self):
        """The real read path, with no cache yet, and with no fault or delay between it and the stores."""
        settings = self.settings
        facts = Lifecycle(self.lifecycle, self.names, self, len(self.tails))
        bus = Bus(self.names, self.identity, Limits(2**23), self.tails, facts, None)
        shelf = Shelf(self._direct(settings.hot_url), [self._direct(url) for url in settings.replica_urls])
        views = LinkedViews(None, self.database)
        return HistoryReader(bus, views, shelf, self._direct(settings.archive_url))

    def _count_holders(self, message):
        holders = set(json.loads(message.data))
        lapsed = self._holders.get(message.subject, holders) - holders
        self.counts["slept through its lease"] += sum(self.processes[name].alive for name in lapsed)
        self._holders[message.subject] = holders

    def _direct(self, url):
        return WriteHandle(url, self.places[url.bucket].backend, UNMEASURED, Retry())
