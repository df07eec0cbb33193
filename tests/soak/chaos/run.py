"""One run: three NATS nodes and MinIO behind relays, struck in bursts, and held to the ledger."""

import itertools
import os
import re
import shutil
import time
from collections import Counter
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from urllib.parse import urlsplit

from tests.soak.chaos.disks import Disk
from tests.soak.chaos.nemesis import Nemesis, Site
from tests.soak.chaos.relays import Relays
from tests.soak.crashes.crew import Crew
from tests.soak.crashes.load import Load
from tests.soak.crashes.remains import files, objects
from tests.soak.crashes.run import SETTINGS, Run
from tests.soak.crashes.targets import Server, Supervised
from tests.support.nats import NatsCluster
from tests.support.s3 import S3Server, local_minio, only_dummy_credentials
from tests.support.system import System

_BURST = 40
_BURSTS_AN_ERASURE = 8
_FAULTS_AN_EXECUTION = 13


class _Load(Load):
    # The expirer works off each command, even one that was given up on, so repeats would crowd out new ones.
    command_seconds = (30, 60)
    plain_erasures = 4


class Chaos(Run):
    # In a cluster an erasure is complete only once NATS's own log has let go, which takes minutes.
    deadline_seconds = 900

    def __init__(self, folder, seed, shards, layout, planted=False):
        super().__init__(folder, seed, shards, layout)
        self._planted = planted

    def go(self, faults, pause_seconds):
        """Raises AssertionError, or returns what was done."""
        began = time.monotonic()
        with ExitStack() as stack:
            site = self._start(stack)
            self._crew = stack.enter_context(Crew())
            nemesis, pace = Nemesis(site, self._crew, self._seed, self._journal), Counter()
            self._load = _Load(self._up, self._ledger, self._crew, self._seed, pace)
            self._load.start()
            bursts = itertools.count(1)
            while (left := faults - nemesis.dealt.total()) > 0:
                pace["executions"] += _BURST // _FAULTS_AN_EXECUTION
                nemesis.deal(min(left, _BURST), pause_seconds)
                self._wait_for(lambda: nemesis.is_quiet, "the faults to end")
                self._await_recovery(thoroughly=next(bursts) % _BURSTS_AN_ERASURE == 0)
            self._journal("the faults have ended")
            self._wait_for(self._load.finish, "the last requests to be acknowledged")
            self._check()
            self._journal("all is checked")
        counts = self._load.counts
        counts["executions"] = len(self._ledger.entries())
        counts["unplanned exits"] = len(re.findall(r"exited with \d+; starting it again", self._up.logs))
        return time.monotonic() - began, nemesis.dealt, counts

    def _await_recovery(self, thoroughly):
        """Faults that never let anything through would prove little."""
        counts = self._load.counts
        for what in ("events", "reads"):
            self._wait_for(partial(lambda what, was: counts[what] > was, what, counts[what]), f"more {what}")
        if thoroughly:
            self._wait_for(lambda: counts["erasures"] > self._erasures, "an erasure")
            self._erasures = counts["erasures"]
        self._journal(f"it works again: {dict(counts)}")

    def _start(self, stack):
        folder = self._folder
        stack.enter_context(only_dummy_credentials())
        relays = stack.enter_context(Relays())
        routes = {}

        def route(caller, called, port):
            routes[caller, called] = relays.before(port)
            return routes[caller, called].port

        self._cluster = cluster = NatsCluster(folder, route)
        places = {name: server.data_dir / "jetstream" for name, server in cluster.servers.items()}
        disks = {}
        for name, path in (places | {"minio": folder / "minio/data", "hot": folder / "data"}).items():
            disks[name] = Disk(path)
            stack.push(partial(_put_away, disks[name]))
        stack.enter_context(cluster)
        minio = stack.enter_context(local_minio(folder / "minio"))
        doors = {name: relays.before(server.port) for name, server in cluster.servers.items()}
        nats_url = ",".join(f"nats://127.0.0.1:{door.port}" for door in doors.values())

        def through_door(name, url):
            doors[name] = doors.get(name) or relays.before(urlsplit(url.rpartition("=")[2]).port)
            return re.sub(r"\d+$", str(doors[name].port), url)

        self._s3 = S3Server(minio.endpoint, is_real=True)
        self._archive, self._replica = self._s3.new_url("archive"), self._s3.new_url("replica")
        settings = SETTINGS | cluster.settings
        settings |= {
            "nats_url": nats_url,
            "shard_count": self._shards,
            "archive_url": through_door("minio", self._archive) + "&domain=one",
            "replica_urls": through_door("minio", self._replica) + "&domain=another",
            "archive_layout": self._layout,
        }
        if self._planted:
            settings["PYTHONPATH"] = Path(__file__).with_name("planted")
        self._up = up = System(folder / "data", ["--archive", "--prune"], settings)
        stack.callback(up.close)
        up.start(self.deadline_seconds)
        for name, client in (("api", up.api), ("ingest", up.ingest)):
            client.base_url = through_door(name, up.endpoints[name])
        processes = {name: Supervised(up, name) for name in sorted(up.endpoints["pids"])}
        processes["minio"] = Server(minio.send, minio.kill, minio.start)
        for name, node in cluster.servers.items():
            processes[name] = Server(
                lambda number, node=node: os.kill(node.pid, number), node.kill, node.start
            )
        return Site(list(cluster.servers), routes, doors, processes, disks)

    def _other_stores(self):
        nodes = (files(server.data_dir) for server in self._cluster.servers.values())
        return objects(self._s3.client, self._replica), files(self._up.data_dir), *nodes


def _put_away(disk, failure, *_):
    if failure:
        shutil.copytree(disk.path, disk.path.with_suffix(".kept"), ignore_dangling_symlinks=True)
    disk.unmount()
