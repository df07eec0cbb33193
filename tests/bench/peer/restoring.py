"""The store requests of `restore` and `verify` for a million packed executions."""

import asyncio
import json
import subprocess
import time
from contextlib import closing
from random import Random

from ebbtide.archive.packs.builder import PackBuilder
from ebbtide.config.urls import parse_store_url
from ebbtide.domain.events import Event
from ebbtide.domain.identity import Identity
from ebbtide.domain.packs import CUT_EXECUTIONS, PackRow
from ebbtide.domain.records import Received, make_record
from ebbtide.domain.times import parse_time
from ebbtide.markers.marker import claim_store, mark_packed
from ebbtide.stores.factory import open_writer
from ebbtide.telemetry.metrics import Metrics
from tests.bench.peer.ours import status
from tests.bench.peer.relay import delaying
from tests.bench.peer.report import Row
from tests.bench.peer.sizes import views_bytes
from tests.bench.peer.usage import peak_megabytes
from tests.support.rig import LONG_AGO
from tests.support.s3 import S3Server, local_minio, only_dummy_credentials
from tests.support.system import EBBTIDE, System, environment

_PACKS = 100
_PATIENCE_SECONDS = 3600


def measure(folder, scale):
    packs = max(round(_PACKS * scale), 1)
    executions, data_dir = packs * CUT_EXECUTIONS, folder / "ebbtide"
    with only_dummy_credentials(), local_minio(folder) as minio, delaying(minio.endpoint, 0) as relay:
        url = S3Server(minio.endpoint, is_real=True).new_url()
        asyncio.run(_write_packs(url, packs))
        settings = {"archive_url": url.replace(minio.endpoint, relay.endpoint), "archive_layout": "packed"}

        def counted(name, run):
            before, began = relay.requests, time.monotonic()
            run()
            requests = relay.requests - before
            details = {"packs": packs, "a_pack": requests / packs, "seconds": time.monotonic() - began}
            title = f"`{name}` of {executions:,} executions in {packs} packs"
            return Row(title, "store requests", requests, details=details)

        restore = [*EBBTIDE, "restore", "--data-dir", data_dir, "--accept-partial"]
        yield counted(
            "restore", lambda: subprocess.run(restore, env=environment(settings), check=True, stdout=2)
        )
        with closing(System(data_dir, ["--archive"], settings).start(_PATIENCE_SECONDS)) as system:
            system.wait_for(lambda: status(system)["executions"]["archived"] == executions, _PATIENCE_SECONDS)
            yield counted("verify", lambda: _verify(system, packs))
            [record] = system.api.get(f"/api/executions/{_id(executions)}/events").json()["records"]
            assert record["global_sequence"] == executions
            peaks = {name: peak_megabytes(pid) for name, pid in system.endpoints["pids"].items()}
            system.stop()
    nats = peaks.pop("nats")
    yield Row(
        "Largest service after both", "peak MB", max(peaks.values()), None, None, 400, peaks | {"nats": nats}
    )
    yield Row("Views after both", "bytes an execution", views_bytes(data_dir) / executions)


def _verify(system, packs):
    found = json.loads(system.cli("verify", "--json", timeout=_PATIENCE_SECONDS).stdout)
    assert found["objects"] >= 2 * packs and not found["findings"], found


def _id(number):
    return f"run-{number:09d}"


async def _write_packs(url, packs):
    """Each execution is one event: neither command's requests depend on what a pack holds."""
    random, identity, at = Random(0), Identity("0123456789abcdef", 1), parse_time(LONG_AGO)
    async with open_writer(parse_store_url(url), Metrics("bench").stores) as store:
        await claim_store(store, "archive", identity, random)
        await mark_packed(store, identity)
        for first in range(1, packs * CUT_EXECUTIONS, CUT_EXECUTIONS):
            builder = PackBuilder()
            for n in range(first, first + CUT_EXECUTIONS):
                event = Event(_id(n), "done", time=LONG_AGO, outcome="completed", workflow="orders")
                row = PackRow(execution_id=_id(n), after=0, covered_through=n, last=True, archived_at=at)
                builder.add(row, [(make_record(event, n, LONG_AGO.encode()), Received(event, n, at))])
            await builder.put(store, random)
