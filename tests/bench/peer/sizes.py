"""Bytes on the hot volume for each event, against the table with its indexes and TOAST."""

import json
import sqlite3
import sys
from contextlib import closing
from itertools import islice

import msgspec
import psycopg

from ebbtide.importers.files.options import ImportOptions
from ebbtide.importers.files.staged_file import stage
from tests.bench.peer import ours
from tests.bench.peer.events import Events
from tests.bench.peer.ingesting import ROUNDS
from tests.bench.peer.report import Row, compared
from tests.bench.peer.table import (
    copy_data,
    copy_in,
    create_table,
    peer_database,
    row_count,
    table_bytes,
)
from tests.unit.importers.test_real_files import DATA, NEEDED

_BATCH = 500
_GENERATED = (("800 bytes", 800, 50_000, 1 / 5), ("4 KB", 4096, 12_000, 1 / 3))
_HELPDESK = ImportOptions(
    columns={"execution_id": "CaseID", "event_type": "ActivityID", "time": "CompleteTimestamp"},
    endings=(("6", "completed"),),
)


def measure(folder, scale, data=DATA):
    with (
        ours.durable_system(folder / "ebbtide") as system,
        peer_database(folder) as url,
        psycopg.connect(url, autocommit=True) as connection,
    ):
        scales = Scales(system, connection)
        for name, size, count, goal in _GENERATED:
            count, runs = max(int(count * scale), _BATCH), []
            for seed in range(ROUNDS):
                events = islice(Events(size, seed, prefix=f"s{size}"), count)
                runs.append(scales.weigh(name, list(map(msgspec.json.encode, events)), goal))
            sides = [run.ours for run in runs], [run.peer for run in runs]
            yield compared(runs[0].measure, "bytes", *sides, at_most=goal, details=runs[0].details)
        if not data.is_dir():
            print(f"skipped: the size of real event logs, since {data} is absent", file=sys.stderr)
            return
        yield scales.weigh("real CSV log", imported(data, "*/*.csv"), None)
        yield scales.weigh("real JSON logs", imported(data, "*/*.json*"), None)


class Scales:
    """Our figure is what the hot store grew by. Neither side's write-ahead log, our tail, is counted."""

    def __init__(self, system, connection):
        self._system, self._connection = system, connection
        self._sent = 0

    def weigh(self, name, lines, goal):
        count = len(lines)
        batches = batches_of(lines)
        before = self._our_bytes()
        assert ours.post_batches(self._system, list(map(b"\n".join, batches)), 1) == count
        ours.seal(self._system)
        self._sent += count
        ours.settle(self._system, self._sent)
        hot, views = (after - was for after, was in zip(self._our_bytes(), before, strict=True))
        peer = peer_bytes(self._connection, lines)
        details = {
            "events": count,
            "json_bytes_an_event": round(sum(map(len, lines)) / count),
            "views_add_bytes_an_event": round(views / count, 1),
            "ratio_with_views": round((hot + views) / count / min(peer.values()), 3),
            "peer_by_compression": {method: round(size) for method, size in peer.items()},
        }
        measure = f"Hot size of an event, {name}"
        return Row(measure, "bytes", hot / count, min(peer.values()), at_most=goal, details=details)

    def _our_bytes(self):
        data_dir = self._system.data_dir
        hot = sum(path.stat().st_size for path in (data_dir / "hot").rglob("*") if path.is_file())
        return hot, views_bytes(data_dir)


def views_bytes(data_dir):
    """By pages, since the file itself grows only at a checkpoint."""
    with closing(sqlite3.connect(f"{(data_dir / 'views.db').as_uri()}?mode=ro", uri=True)) as views:
        return views.execute(
            "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
        ).fetchone()[0]


def batches_of(lines):
    return [lines[start : start + _BATCH] for start in range(0, len(lines), _BATCH)]


def peer_bytes(connection, lines):
    """The table's bytes for each event, by compression."""
    copies, sizes = [copy_data(map(json.loads, batch)) for batch in batches_of(lines)], {}
    for compression in ("pglz", "lz4"):
        create_table(connection, compression)
        empty = table_bytes(connection)
        for data in copies:
            copy_in(connection, data)
        assert row_count(connection) == len(lines)
        sizes[compression] = (table_bytes(connection) - empty) / len(lines)
    return sizes


def imported(data, pattern):
    """The events that `ebbtide import` would send."""
    lines = []
    for path in sorted(data.glob(pattern)):
        name = path.relative_to(data).as_posix()
        options = _HELPDESK if path.suffix == ".csv" else NEEDED.get(name, ImportOptions())
        with stage(str(path), options) as staged:
            lines += [line for batch in staged.batches for line in batch.lines.splitlines()]
    return lines
