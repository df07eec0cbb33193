"""Reading one history over HTTP, from parts and from each layout of the archive, against PostgreSQL."""

import json
import shutil
import time
from collections import defaultdict
from contextlib import ExitStack, closing
from functools import partial
from itertools import islice
from random import Random
from statistics import mean, median, quantiles

import psycopg

from tests.bench.peer import table
from tests.bench.peer.caller import Caller
from tests.bench.peer.events import Events
from tests.bench.peer.filling import LAYOUTS, PROMPT, send, wait_until_pruned, wait_until_sealed
from tests.bench.peer.report import Row
from tests.bench.peer.usage import cpu_seconds, peak_megabytes
from tests.support.system import System

# 100 MB, which is four times what the api caches. The peer's buffers hold all of it.
_EVENTS = 120_000
_READS = 3000
_READS_IN_A_TURN = 50
_STAMPS = ("global_sequence", "received_at")


def measure(folder, scale):
    source = Events(800)
    events = [*islice(source, int(_EVENTS * scale)), *source.endings()]
    histories = defaultdict(list)
    for event in events:
        histories[event["execution_id"]].append(event)
    plain, packed = (System(folder / each, [], PROMPT | {"archive_layout": each}) for each in LAYOUTS)
    with (
        table.peer_database(folder) as url,
        psycopg.connect(url, autocommit=True) as peer,
        closing(plain),
        closing(packed),
    ):
        table.copy_in(peer, table.copy_data(events))
        peer.execute("VACUUM ANALYZE events")
        peer.pgconn.prepare(b"history", table.HISTORY.replace("%s", "$1").encode())
        send(plain.start(), events)
        wait_until_sealed(plain, len(histories))
        yield from _compare("hot", {"parts": plain}, peer, histories, scale)
        plain.stop()
        shutil.copytree(plain.data_dir, packed.data_dir)
        for system in (plain, packed):
            system.flags = ["--archive", "--prune"]
            wait_until_pruned(system.start(), len(histories))
        systems = {"a local archive": plain, "local packs": packed}
        from_objects, from_packs = _compare("archive", systems, peer, histories, scale)
        yield from (from_objects, from_packs)
        title = "Reading a history, packs against per-execution"
        yield Row(title, "ms at p50", from_packs.ours, from_objects.ours, at_most=1.5)
        requests = from_packs.details["store_requests_a_read"]
        yield Row("Reading a history from packs", "store requests", requests, at_most=1)


def _compare(source, systems, peer, histories, scale):
    """The sides take turns on the same random executions. None parses its answers on the clock."""
    random, ids = Random(1), list(histories)
    ours, theirs = {name: [] for name in systems}, []
    with ExitStack() as stack:
        apis = {name: stack.enter_context(closing(Caller(s.endpoints["api"]))) for name, s in systems.items()}

        def read_ours(api, execution_id):
            return api.get(f"/api/executions/{execution_id}/events")

        def read_theirs(execution_id):
            return peer.pgconn.exec_prepared(b"history", [execution_id.encode()])

        for execution_id in random.choices(ids, k=_READS_IN_A_TURN * 2):
            read_theirs(execution_id)
            for api in apis.values():
                read_ours(api, execution_id)
        before = {name: _used(system) for name, system in systems.items()}
        for _ in range(max(int(_READS * scale) // _READS_IN_A_TURN, 4)):
            turn = random.choices(ids, k=_READS_IN_A_TURN)
            for name, api in apis.items():
                pages = _timed(partial(read_ours, api), turn, ours[name])
                for execution_id, page in zip(turn, pages, strict=True):
                    _check_page(json.loads(page), source, histories[execution_id])
            for execution_id, rows in zip(turn, _timed(read_theirs, turn, theirs), strict=True):
                _check_rows(rows, histories[execution_id])
    for name, system in systems.items():
        details = {
            f"{key}_a_read": (now - before[name][key]) / len(theirs) for key, now in _used(system).items()
        }
        details |= {
            "p99_ms": quantiles(ours[name], n=100)[98],
            "peer_p99_ms": quantiles(theirs, n=100)[98],
            "reads": len(theirs),
            "executions": len(ids),
            "events_in_a_history": mean(map(len, histories.values())),
            "api_peak_mb": peak_megabytes(system.pid("api")),
        }
        times = median(ours[name]), median(theirs)
        yield Row(f"Reading a history from {name}", "ms at p50", *times, at_most=4, details=details)


def _used(system):
    return {
        "api_cpu_ms": cpu_seconds(system.pid("api")) * 1000,
        "store_requests": system.metric("api", "store_request_seconds_count"),
        "store_bytes": system.metric("api", "store_bytes_read_total"),
    }


def _timed(read, ids, milliseconds):
    answers = []
    for execution_id in ids:
        began = time.perf_counter()
        answers.append(read(execution_id))
        milliseconds.append((time.perf_counter() - began) * 1000)
    return answers


def _check_page(page, source, events):
    assert (page["source"], page["next"]) == (source, None)
    assert [{k: v for k, v in record.items() if k not in _STAMPS} for record in page["records"]] == events


def _check_rows(rows, events):
    bodies = [json.loads(rows.get_value(row, rows.nfields - 1)) for row in range(rows.ntuples)]
    assert bodies == [event["body"] for event in events]
