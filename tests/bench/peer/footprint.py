"""What is left once everything is archived and pruned, in each layout, against the table."""

import json
import sqlite3
import sys
from contextlib import closing
from itertools import islice

import psycopg

from tests.bench.peer import ours
from tests.bench.peer.events import Events, line_of
from tests.bench.peer.filling import LAYOUTS, PROMPT, wait_until_pruned, wait_until_sealed
from tests.bench.peer.report import Row
from tests.bench.peer.sizes import batches_of, imported, peer_bytes
from tests.bench.peer.table import peer_database
from tests.support.system import System
from tests.unit.importers.test_real_files import DATA


def measure(folder, scale, data=DATA):
    source = Events(800)
    generated = [*islice(source, int(40_000 * scale)), *source.endings()]
    logs = [("800 bytes", list(map(line_of, generated)), 1 / 6, None)]
    if data.is_dir():
        logs.append(("real CSV log", imported(data, "*/*.csv"), 1 / 3, 100))
    else:
        print(f"skipped: the archive of a real event log, since {data} is absent", file=sys.stderr)
    with peer_database(folder) as url, psycopg.connect(url, autocommit=True) as connection:
        for number, (name, lines, most_bytes, most_objects) in enumerate(logs):
            table = min(peer_bytes(connection, lines).values())
            plain, packed = (_left(folder / f"{layout}-{number}", layout, lines) for layout in LAYOUTS)
            details = {"events": len(lines), "packed": packed, "per_execution": plain}
            for layout, left, goal in (("Packed", packed, most_bytes), ("Per-execution", plain, None)):
                size = left["bytes"] / len(lines)
                yield Row(
                    f"{layout} archive against the table, {name}", "bytes an event", size, table, None, goal
                )
            yield Row(
                f"Packed archive, {name}", "objects", packed["objects"], None, None, most_objects, details
            )
            yield Row(f"Per-execution archive, {name}", "objects", plain["objects"])
            yield Row(f"Views with packs, {name}", "bytes an execution", packed["views_each"], at_most=350)
            yield Row(f"Views without packs, {name}", "bytes an execution", plain["views_each"])


def _left(data_dir, layout, lines):
    executions = len({json.loads(line)["execution_id"] for line in lines})
    with closing(System(data_dir, [], PROMPT | {"archive_layout": layout}).start()) as system:
        empty = _views_bytes(data_dir)
        assert ours.post_batches(system, list(map(b"\n".join, batches_of(lines))), 1) == len(lines)
        wait_until_sealed(system, executions)
        system.stop()
        system.flags = ["--archive", "--prune"]
        wait_until_pruned(system.start(), executions)
        system.stop()
    sizes = [path.stat().st_size for path in (data_dir / "archive").rglob("*") if path.is_file()]
    views_each = (_views_bytes(data_dir) - empty) / executions
    return {"executions": executions, "bytes": sum(sizes), "objects": len(sizes), "views_each": views_each}


def _views_bytes(data_dir):
    """The pages in use. Those that the hot rows gave up are taken by the next executions."""
    query = """SELECT (page_count - freelist_count) * page_size
        FROM pragma_page_count, pragma_freelist_count, pragma_page_size"""
    with closing(sqlite3.connect(f"{(data_dir / 'views.db').as_uri()}?mode=ro", uri=True)) as views:
        return views.execute(query).fetchone()[0]
