"""One run: start everything, strike it under load, let it drain, and hold it to the ledger."""

import json
import re
import shutil
import time
from collections import Counter
from contextlib import ExitStack
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from tempfile import TemporaryDirectory

from tests.soak.crashes.crew import Crew
from tests.soak.crashes.faults import Faults
from tests.soak.crashes.ledger import Ledger, Wrong
from tests.soak.crashes.load import NEVER_ENDS, Load
from tests.soak.crashes.remains import files, holders, objects, rows
from tests.soak.crashes.targets import targets_of
from tests.support.folders import memory_will_do
from tests.support.postgres import local_server
from tests.support.proxy import FaultProxy
from tests.support.s3 import S3Server, local_minio, only_dummy_credentials
from tests.support.system import System

LAYOUTS = ("per-execution", "packed", "repacked")
_OLD_EXECUTIONS = 8
SETTINGS = {
    "expire_enabled": True,
    "seal_max_records": 40,
    "seal_max_age_secs": 2,
    "seal_tick_secs": 0.25,
    "archive_interval_secs": 2,
    "archive_concurrency": 8,
    "prune_interval_secs": 2,
    "prune_grace_secs": 0.2,
    "snapshot_interval_secs": 10,
    "lifecycle_keep_hours": 0.005,
}


@dataclass(frozen=True)
class Report:
    seed: int
    seconds: float
    kills: Counter
    stops: Counter
    counts: Counter

    def __str__(self):
        def each(counter):
            return ", ".join(f"{name} {count}" for name, count in sorted(counter.items()))

        return (
            f"Seed {self.seed} passed in {self.seconds:.0f} s: {self.kills.total()} SIGKILLs "
            f"({each(self.kills)}); {self.stops.total()} stops ({each(self.stops)}); {each(self.counts)}."
        )


class Run:
    """The seed fixes the order of the faults. Where they land is up to the machine, so no run repeats."""

    deadline_seconds = 180

    def __init__(self, folder, seed, shards=1, layout=LAYOUTS[0]):
        self._folder = folder
        self._seed = seed
        self._shards = shards
        self._layout = layout
        self._ledger = Ledger()
        self._floors = [0] * shards
        self._erasures = 0

    def go(self, kills, pause_seconds, long_stops=True):
        """Raises AssertionError, or returns a Report."""
        began = time.monotonic()
        with ExitStack() as stack:
            servers = self._start(stack)
            self._crew = stack.enter_context(Crew())
            if self._layout == "repacked":
                self._make_old_archive()
            targets, packed = targets_of(self._up, *servers), self._layout != "per-execution"
            faults = Faults(
                targets, self._proxy, self._crew, self._wait_for, self._seed, self._journal, packed
            )
            self._load = Load(self._up, self._ledger, self._crew, self._seed, faults.kills)
            self._load.start()
            while left := kills - faults.kills.total():
                self._await_progress()
                if self._layout == "repacked":
                    self._load.keep_repacking()
                faults.deal_round(left, pause_seconds, long_stops)
            self._proxy.heal()
            self._journal("the faults have ended")
            self._wait_for(self._load.finish, "the last requests to be acknowledged")
            self._check()
            merges = len(re.findall(r"replaced \d+ packs by \S+, for a merge", self._up.logs))
            self._journal("all is checked")
        counts = self._load.counts
        counts["executions"] = len(self._ledger.entries())
        counts["merges"] = merges
        counts["store faults"] = len(faults.spoiled)
        counts["unplanned exits"] = len(re.findall(r"exited with \d+; starting it again", self._up.logs))
        return Report(self._seed, time.monotonic() - began, faults.kills, faults.stops, counts)

    def _start(self, stack):
        stack.enter_context(only_dummy_credentials())
        # MinIO syncs several files for each object, and a killed process loses nothing by a cache.
        buckets = Path(stack.enter_context(TemporaryDirectory(dir="/dev/shm" if memory_will_do() else None)))

        @stack.push
        def keep_evidence(failure, *_):
            if failure:
                shutil.copytree(buckets, self._folder / "minio")

        minio = stack.enter_context(local_minio(buckets))
        self._postgres = stack.enter_context(local_server())
        self._postgres.start()
        self._proxy = stack.enter_context(FaultProxy(minio.endpoint))
        self._s3 = S3Server(minio.endpoint, is_real=True)
        self._archive, self._replica = self._s3.new_url("archive"), self._s3.new_url("replica")
        settings = SETTINGS | {
            "shard_count": self._shards,
            "database_url": self._postgres.new_url(),
            "archive_url": self._proxy.route(self._archive) + "&domain=one",
            "replica_urls": self._proxy.route(self._replica) + "&domain=another",
            "archive_compression": ("none", "gzip", "zstd")[self._seed % 3],
            "archive_layout": "packed" if self._layout == "packed" else "per-execution",
        }
        self._up = System(self._folder / "data", ["--archive", "--prune"], settings)
        stack.callback(self._up.close)
        self._up.start()
        return minio, self._postgres

    def _make_old_archive(self):
        Load(self._up, self._ledger, self._crew, self._seed, Counter()).fill(_OLD_EXECUTIONS)
        self._drain()
        self._up.stop()
        self._up.settings["archive_layout"] = "packed"
        self._up.start()

    def _await_progress(self):
        """Faults that never let anything be archived or erased would prove little."""
        sizes = []

        def grown():
            if status := self._status():
                sizes.append(status["archive"]["bytes"])
            # An erasure shrinks it meanwhile.
            return sizes and sizes[-1] > min(sizes)

        self._wait_for(grown, "archiving", 0.5)
        self._wait_for(lambda: self._load.counts["erasures"] > self._erasures, "an erasure")
        self._erasures = self._load.counts["erasures"]

    def _check(self):
        self._drain()
        self._read_everything()
        self._check_layout()
        if self._s3.client.list_objects_v2(
            Bucket=self._archive.split("/")[2], Prefix=f"archive/execution_id={NEVER_ENDS}/"
        )["KeyCount"]:
            raise Wrong("an execution was archived before it ended")
        # Once this one ends too, nothing has a reason to stay hot.
        ending = self._load.end(NEVER_ENDS)
        self._wait_for(lambda: not ending.is_alive(), "the last event to be acknowledged")
        self._drain()
        self._await_none(lambda: list(self._folder.glob("data/hot/parts/*")), "the hot parts to go")
        self._read_everything()
        self._await_none(self._remains, "the erased to be in no store")
        entries = self._ledger.entries()
        held = {hold["target"] for hold in self._up.api.get("/api/holds").json()["holds"]}
        if lost := {key for key in entries if entries[key].held} - held:
            raise Wrong(f"the holds on {lost} are lost")
        self._journal("the stores are searched")
        verified = self._up.cli("verify", "--json", check=False, timeout=900)
        if verified.returncode or not json.loads(verified.stdout)["objects"]:
            raise Wrong(f"`ebbtide verify` says: {verified.stdout}{verified.stderr}")

    def _check_layout(self):
        if self._layout != "per-execution":
            if old := [name for name, _ in objects(self._s3.client, self._archive) if "/date=" in name]:
                raise Wrong(f"these are not in packs: {old}")
            if self._up.api.get(f"/api/archive/executions/{NEVER_ENDS}").status_code != 404:
                raise Wrong("an execution was packed before it ended")

    def _drain(self):
        kept = [entry for entry in self._ledger.entries().values() if not entry.erased]
        ended = sum(entry.ended for entry in kept)
        wanted = {
            ("executions", "total"): len(kept),
            ("executions", "archived"): ended,
            ("executions", "running"): len(kept) - ended,
            ("tail", "messages"): 0,
            ("tail", "quarantined_lines"): 0,
            ("archive", "due_executions"): 0,
            ("archive", "failing_executions"): 0,
            ("expiry", "pending_removals"): 0,
            ("durability", "unreplicated_records"): 0,
        }

        def undone():
            if not (status := self._status()):
                return ["no status"]
            off = [f"{a}.{b} is {status[a][b]}, not {n}" for (a, b), n in wanted.items() if status[a][b] != n]
            return off and [*off, *status["problems"], *status["expiry"]["removals"]]

        self._await_none(undone, "the system to drain")
        self._journal("drained")

    def _read_everything(self):
        for execution_id in self._ledger.entries():
            self._wait_for(lambda key=execution_id: self._load.read(key, 10_000), f"a read of {execution_id}")

    def _remains(self):
        entries = self._ledger.entries()
        archived = holders(objects(self._s3.client, self._archive))
        if lost := {key for key in entries if not entries[key].erased} - set(archived):
            raise Wrong(f"the bucket has no events of {lost}")
        others = holders(*self._other_stores())
        return [
            (key, names)
            for found in (archived, others)
            for key, names in found.items()
            if entries[key].erased
        ]

    def _other_stores(self):
        up = self._up
        return objects(self._s3.client, self._replica), files(up.data_dir), rows(up.settings["database_url"])

    def _status(self):
        response = self._up.api.get("/api/status")
        if response.status_code != 200:
            return None
        floors = response.json()["floor"]["shards"]
        if any(now < before for now, before in zip(floors, self._floors, strict=True)):
            raise Wrong(f"the floors fell from {self._floors} to {floors}")
        self._floors = floors
        return response.json()

    def _await_none(self, find, what):
        left = []

        def none():
            if (found := list(find())) != left and found:
                self._journal(f"waiting for {what}: {found!s:.2000}")
            left[:] = found
            return not left

        try:
            self._wait_for(none, what, 0.5)
        except AssertionError as error:
            error.add_note(f"Left: {left}")
            raise

    def _wait_for(self, condition, what, rest_seconds=0):
        def checked():
            self._crew.check()
            return condition() or time.sleep(rest_seconds)

        return self._up.wait_for(checked, self.deadline_seconds, what)

    def _journal(self, line):
        with (self._folder / "faults.log").open("a") as journal:
            journal.write(f"{datetime.now(UTC):%H:%M:%S.%f} {line}\n")
