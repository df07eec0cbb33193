"""CPU for an event's whole life: ours to a pruned pack, the peer's to an export and a vacuum."""

import os
import time
from collections import Counter
from contextlib import contextmanager
from itertools import islice, repeat, takewhile

import msgspec
import psycopg
import zstandard

from tests.bench.peer import ours
from tests.bench.peer.events import Events
from tests.bench.peer.filling import PROMPT, wait_until_pruned
from tests.bench.peer.ingesting import BATCH, MARK, ROUNDS, marked
from tests.bench.peer.report import compared
from tests.bench.peer.table import copy_data, copy_in, create_table, peer_database, row_count
from tests.bench.peer.usage import cpu_seconds

_LOADS = (("800 bytes", 800, 100_000), ("4 KB", 4096, 25_000))
_EXPORT = (
    "COPY (SELECT row_to_json(events) FROM events ORDER BY execution_id, global_sequence) TO STDOUT "
    "(FORMAT csv, QUOTE e'\\x01', DELIMITER e'\\x02')"  # JSON lines: no character is escaped again.
)


def measure(folder, scale):
    with (
        ours.durable_system(
            folder / "ebbtide", ["--archive", "--prune"], archive_layout="packed", **PROMPT
        ) as up,
        peer_database(folder) as url,
    ):
        executions = 0
        for name, size, count in _LOADS:
            source = Events(size, prefix=f"{MARK}-{size}")
            events = [*islice(source, int(count * scale)), *source.endings()]
            batches = [events[start : start + BATCH] for start in range(0, len(events), BATCH)]
            lines = list(map(msgspec.json.Encoder().encode_lines, batches))
            copies, mine, theirs = list(map(copy_data, batches)), [], []
            for mark in (f"{n:03}" for n in range(ROUNDS)):
                executions += sum("outcome" in event for event in events)
                mine.append(our_life(up, [marked(each, mark) for each in lines], len(events), executions))
                theirs.append(_peer_life(url, [marked(each, mark) for each in copies], len(events), folder))
            details = {
                "events_a_round": len(events),
                "our_cpu_microseconds_an_event": _mean(mine, len(events)),
                "peer_cpu_microseconds_an_event": _mean(theirs, len(events)),
            }
            totals = ([spent.total() * 1e6 / len(events) for spent in side] for side in (mine, theirs))
            yield compared(
                f"CPU for an event's whole life, {name}", "µs", *totals, at_most=1, details=details
            )


def our_life(up, bodies, events, executions):
    """Every service and NATS. The archiver waits until all is sealed, as it would for `RETENTION_HOURS`."""
    ours.pause(up, "archiver", True)
    health = up.endpoints["metrics"]["archiver"].replace("/metrics", "/healthz")
    up.wait_for(lambda: "paused" in up.api.get(health).json()["halted"], what="the archiver's pass to end")
    pids = up.endpoints["pids"]
    before = {name: cpu_seconds(pid) for name, pid in pids.items()}
    assert ours.post_batches(up, bodies, 4) == events
    ours.seal(up)
    ours.settle(up, events)
    ours.pause(up, "archiver", False)
    up.wait_for(lambda: not any(up.data_dir.glob("hot/parts/*")), 300, "the parts to go")
    wait_until_pruned(up, executions)
    return Counter({name: cpu_seconds(pid) - before[name] for name, pid in pids.items()})


def _peer_life(url, copies, events, folder):
    """Every process of the server, and the program that writes the export. As with us, not the producer."""
    spent = Counter()
    with psycopg.connect(url, autocommit=True) as connection:
        # A worker that has exited can't be asked for its CPU time.
        connection.execute("SET max_parallel_workers_per_gather = 0")
        connection.execute("SET max_parallel_maintenance_workers = 0")
        connection.execute("SET work_mem = '256MB'")
        create_table(connection)
        connection.execute(
            "ALTER TABLE events SET (autovacuum_enabled = off, toast.autovacuum_enabled = off)"
        )
        pids = [
            pid
            for (pid,) in connection.execute(
                "SELECT pid FROM pg_stat_activity WHERE backend_type <> 'autovacuum worker'"
            )
        ]

        @contextmanager
        def step(name):
            before = sum(map(cpu_seconds, pids))
            yield
            spent[name] = sum(map(cpu_seconds, pids)) - before

        with step("insert"):
            for data in copies:
                copy_in(connection, data)
            connection.execute("CHECKPOINT")  # One would come long before the rows are old.
        with step("export"):
            started = time.process_time()
            assert _export(connection, folder / "export.jsonl.zst") == events
            spent["exporter"] = time.process_time() - started
        with step("delete"):
            assert connection.execute("DELETE FROM events").rowcount == events
        with step("vacuum"):
            connection.execute("VACUUM events")
        assert row_count(connection) == 0
        connection.execute("CHECKPOINT")
    return spent


def _export(connection, path):
    """Write compressed JSON lines, grouped by execution, and return their count. Nothing is read back."""
    link, compress, count = connection.pgconn, zstandard.ZstdCompressor(level=3).compress, 0
    link.exec_(_EXPORT.encode())
    rows = (data for _, data in takewhile(lambda row: row[0] > 0, map(link.get_copy_data, repeat(0))))
    with path.open("wb") as file:
        while some := list(islice(rows, BATCH)):
            file.write(compress(b"".join(some)))
            count += len(some)
        file.flush()
        os.fsync(file.fileno())
    while link.get_result() is not None:
        pass
    return count


def _mean(rounds, events):
    total = sum(rounds, Counter())
    return {name: round(used * 1e6 / events / len(rounds), 1) for name, used in total.most_common()}
