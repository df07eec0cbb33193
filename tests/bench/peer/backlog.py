"""A running log whose archive is a MinIO that answers 77 ms late, and backlogs for archivers to drain."""

import signal
import time
from contextlib import closing, contextmanager
from itertools import count

from tests.bench.peer.events import Events, line_of
from tests.bench.peer.ours import pause
from tests.bench.peer.relay import delaying
from tests.bench.peer.usage import cpu_seconds
from tests.support.copies import more_copies
from tests.support.s3 import S3Server, local_minio, only_dummy_credentials
from tests.support.system import System

LATENCY_SECONDS = 0.077


class Backlogs:
    def __init__(self, up, start, relay, server):
        self.up, self.start, self.relay, self.server = up, start, relay, server
        self.executions = 0
        self._rounds = count()

    def drain(self, executions, archivers=1, **settings):
        """Return executions a second, from the moment that the paused archivers are let go."""
        up = self.up
        pause(up, "archiver", True)
        copies = [self.start("archiver", archive_enabled=True, **settings) for _ in range(archivers)]
        self._load(executions)
        for copy in copies:
            copy.ready()
        requests = self.relay.for_executions
        before = requests.value
        pause(up, "archiver", False)
        started = time.monotonic()
        while requests.value - before < 4 * executions:
            assert time.monotonic() < started + 600, "the backlog does not drain"
            time.sleep(0.01)
        up.wait_for(lambda: sum(c.metric("archive_total", outcome="archived") for c in copies) == executions)
        seconds = time.monotonic() - started
        assert requests.value - before == 4 * executions, "some execution was archived twice"
        for copy in copies:
            copy.process.send(signal.SIGTERM)
            copy.process.wait(60)
        return executions / seconds

    def clear(self, executions, steps):
        """Let the system's own paused archiver go, and wait until no part's file is left."""
        up, pids = self.up, self.up.endpoints["pids"]
        pause(up, "archiver", True)
        # In a backlog, no pack waits to fill.
        overdue_at = time.monotonic() + up.settings["archive_interval_secs"] + 1
        self._load(executions, steps=steps)
        up.wait_for(lambda: time.monotonic() > overdue_at and not self.status()["tail"]["messages"])
        before, cpu = self.relay.requests, {name: cpu_seconds(pid) for name, pid in pids.items()}
        started = time.monotonic()
        pause(up, "archiver", False)
        up.wait_for(lambda: not any(up.data_dir.glob("hot/parts/*")), 900, "the parts to go")
        spent = {"seconds": time.monotonic() - started, "requests": self.relay.requests - before}
        spent["cpu_seconds"] = {name: cpu_seconds(pid) - cpu[name] for name, pid in pids.items()}
        assert self.status()["executions"]["archived"] == self.executions
        return spent

    def status(self):
        return self.up.api.get("/api/status").json()

    def _load(self, executions, **shape):
        round_ = next(self._rounds)
        for first in range(0, executions, 100):
            seed, prefix = round_ * 10**6 + first, f"r{round_}-{first}"
            events = Events(800, seed, min(100, executions - first), prefix, **shape)
            body = b"\n".join(map(line_of, events.endings()))
            self.up.ingest.post("/api/events", content=body).raise_for_status()
        self.executions += executions
        self.up.cli("seal")
        self.up.wait_for(lambda: self.status()["executions"]["total"] == self.executions)


@contextmanager
def backlogs(folder, flags=(), **settings):
    with (
        only_dummy_credentials(),
        local_minio(folder) as minio,
        delaying(minio.endpoint, LATENCY_SECONDS) as relay,
    ):
        server = S3Server(minio.endpoint, is_real=True)
        url = server.new_url().replace(minio.endpoint, relay.endpoint)
        with (
            closing(System(folder / "ebbtide", flags, settings | {"archive_url": url}).start()) as up,
            more_copies(up) as start,
        ):
            yield Backlogs(up, start, relay, server)
