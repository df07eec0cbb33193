"""`make bench-table`: a PostgreSQL table into a real `ebbtide up`, and the importer's memory and rate."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from functools import partial
from itertools import chain, islice
from pathlib import Path

import psycopg

from ebbtide.client.ingest import Ingest
from ebbtide.importers.files.options import ImportOptions
from ebbtide.importers.table.catalog import describe_table
from ebbtide.importers.table.database import Database
from ebbtide.importers.table.mapper import TableMapper
from ebbtide.importers.table.scanner import every_row
from tests.support.postgres import best_server
from tests.support.system import EBBTIDE, System, environment

MEMORY_LIMIT_BYTES = 300_000_000
LEAST_RATIO = 0.5
STEPS = 100
BATCH = 500
SAMPLE_ROWS = 500_000
_MAXRSS_UNIT_BYTES = 1 if sys.platform == "darwin" else 1024


def fill(url: str, rows: int) -> None:
    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute(
            f"""
            CREATE TABLE events AS SELECT n::bigint AS id, 'run-' || n / {STEPS} AS execution_id,
                CASE WHEN (n + 1) % {STEPS} = 0 THEN 'finish' ELSE 'step' END AS event_type,
                timestamptz '2024-01-01Z' + n * interval '1.001 ms' AS created_at,
                jsonb_build_object('rows', n, 'output', md5(n::text)) AS payload
            FROM generate_series(0, {rows - 1}) n;
            ALTER TABLE events ADD PRIMARY KEY (id)
            """
        )
        connection.execute("VACUUM ANALYZE events")


def run_importer(system: System, url: str, state: str) -> tuple[float, float, int]:
    """Return its seconds, its seconds of CPU and its peak bytes."""
    addresses = {f"{name}_url": system.endpoints[name] for name in ("api", "ingest", "nats")}
    options = ["--table", "events", "--cursor-column", "id", "--completed-on", "finish"]
    env, started = environment(addresses) | {"XDG_STATE_HOME": state}, time.monotonic()
    with subprocess.Popen([*EBBTIDE, "import", url, *options], env=env) as importer:
        _, status, usage = os.wait4(importer.pid, 0)
    if status:
        sys.exit(f"The import failed.\n{system.logs[-4000:]}")
    return time.monotonic() - started, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * _MAXRSS_UNIT_BYTES


def encoded_sample(url: str) -> list[bytes]:
    with closing(Database(url, 0, print)) as database:
        table = database.read(partial(describe_table, name="events", cursor_name="id", id_name=None))
        mapper = TableMapper(table, ImportOptions(endings=(("finish", "completed"),)), sys.exit)
        rows = islice(chain.from_iterable(every_row(database, table)), SAMPLE_ROWS)
        lines = [line for _, line in map(mapper, rows)]
    return [b"\n".join(lines[at : at + BATCH]) + b"\n" for at in range(0, len(lines), BATCH)]


def http_rate(system: System, batches: list[bytes]) -> float:
    with Ingest(system.endpoints["ingest"], None) as ingest:
        started = time.monotonic()
        return sum(map(ingest.append, batches)) / (time.monotonic() - started)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=5_000_000)
    rows = parser.parse_args().rows
    with tempfile.TemporaryDirectory() as folder, best_server() as server:
        server.start()
        fill(url := server.new_url(), rows)
        # The importer goes first, since a child's peak counts the memory of the process that forked it.
        with closing(System(Path(folder, "table"), (), {})) as system:
            seconds, cpu_seconds, peak_bytes = run_importer(system.start(), url, folder)
            system.wait_for(
                lambda: system.api.get("/api/status").json()["executions"]["total"] == -(-rows // STEPS),
                timeout=300,
                what="every execution to be sealed",
            )
            system.stop()
        batches = encoded_sample(url)
        # Another log, in which these events are not repeats.
        with closing(System(Path(folder, "http"), (), {})) as system:
            direct = http_rate(system.start(), batches)
            system.stop()
    rate = rows / seconds
    print(f"The importer: {rows:,} rows in {seconds:.1f} s, {rate:,.0f} a second")
    print(f"Its CPU, with its start: {cpu_seconds / rows * 1e6:.1f} µs a row")
    print(f"Its peak memory: {peak_bytes / 1e6:.0f} MB")
    print(f"Ingest over HTTP, in batches of {BATCH}: {direct:,.0f} events a second")
    print(f"The ratio: {rate / direct:.2f}")
    if peak_bytes >= MEMORY_LIMIT_BYTES:
        sys.exit("The importer took too much memory.")
    if rate < direct * LEAST_RATIO:
        sys.exit("The importer ran at less than half of ingest's rate.")


if __name__ == "__main__":
    main()
