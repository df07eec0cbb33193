"""Reading one history over HTTP, hot and from a local archive, against PostgreSQL's indexed query."""

import json
import time
from collections import defaultdict
from contextlib import closing
from itertools import islice
from random import Random
from statistics import mean, median, quantiles

import psycopg

from tests.bench.peer import table
from tests.bench.peer.caller import Caller
from tests.bench.peer.events import Events
from tests.bench.peer.filling import send, wait_until_pruned, wait_until_sealed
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
    system = System(folder / "ebbtide", [], {"prune_grace_secs": 0.1, "prune_interval_secs": 5})
    with table.peer_database(folder) as url, psycopg.connect(url, autocommit=True) as peer, closing(system):
        table.copy_in(peer, table.copy_data(events))
        peer.execute("VACUUM ANALYZE events")
        peer.pgconn.prepare(b"history", table.HISTORY.replace("%s", "$1").encode())
        send(system.start(), events)
        wait_until_sealed(system, len(histories))
        yield _compare("hot", system, peer, histories, scale)
        system.stop()
        system.flags = ["--archive", "--prune"]
        wait_until_pruned(system.start(), len(histories))
        yield _compare("archive", system, peer, histories, scale)
        system.stop()


def _compare(source, system, peer, histories, scale):
    """The sides take turns on the same random executions. Neither parses its answers on the clock."""
    random, ids, pid = Random(1), list(histories), system.pid("api")
    ours, theirs = [], []
    with closing(Caller(system.endpoints["api"])) as api:

        def read_ours(execution_id):
            return api.get(f"/api/executions/{execution_id}/events")

        def read_theirs(execution_id):
            return peer.pgconn.exec_prepared(b"history", [execution_id.encode()])

        for execution_id in random.choices(ids, k=_READS_IN_A_TURN * 2):
            read_ours(execution_id)
            read_theirs(execution_id)
        before = {each: cpu_seconds(each) for each in (pid, peer.info.backend_pid)}
        for _ in range(max(int(_READS * scale) // _READS_IN_A_TURN, 4)):
            turn = random.choices(ids, k=_READS_IN_A_TURN)
            answers = zip(turn, _timed(read_ours, turn, ours), _timed(read_theirs, turn, theirs), strict=True)
            for execution_id, page, rows in answers:
                _check_page(json.loads(page), source, histories[execution_id])
                _check_rows(rows, histories[execution_id])
        cpu, peer_cpu = (cpu_seconds(each) - seconds for each, seconds in before.items())
    return Row(
        "Reading a history " + ("from parts" if source == "hot" else "from a local archive"),
        "ms at p50",
        median(ours),
        median(theirs),
        at_most=4,
        details={
            "p99_ms": quantiles(ours, n=100)[98],
            "peer_p99_ms": quantiles(theirs, n=100)[98],
            "reads": len(ours),
            "executions": len(ids),
            "events_in_a_history": mean(map(len, histories.values())),
            "api_cpu_ms_a_read": cpu * 1000 / len(ours),
            "peer_cpu_ms_a_read": peer_cpu * 1000 / len(theirs),
            "api_peak_mb": peak_megabytes(pid),
        },
    )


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
