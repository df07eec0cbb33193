"""Which of an engine's rows a clean-up leaves. tests/services/engines tries the SQL on PostgreSQL."""

import asyncio
import re
from types import SimpleNamespace

import pytest
from psycopg.errors import LockNotAvailable

from ebbtide.archive.interface import Archive
from ebbtide.deletion.source_rows import SourceRows, Terms
from ebbtide.domain.clean_up import Stay
from ebbtide.domain.redaction import Redaction
from ebbtide.domain.runs import Origin, Row, Run, digest_of, events_of, redacted
from ebbtide.domain.times import format_time, to_datetime
from ebbtide.engines.engine import Engine
from ebbtide.engines.preset import Preset, Table
from ebbtide.lifecycle.v1 import facts_pb2 as pb
from ebbtide.stores.base import StoreDenied
from tests.support.memory_database import MemoryDatabase, as_records, clean_up_entries
from tests.support.scene import START, Scene, refused

CUTOFF = START - 100
ROW_BYTES = 10
PRESET = Preset(
    engine="toy",
    versions={"1": "1.0", "2": "2.0"},
    version_query="SELECT version",
    table="runs",
    key="id",
    children=(Table("steps", "t.run = r.id"),),
    foreign_keys={"steps(run) -> runs"},
    name="r.id",
    workflow="r.workflow",
    state="r.state",
    outcomes={"done": "completed"},
    started="r.started",
    ended="r.ended",
    changed="r.ended",
    parents="SELECT parents",
    needs={Stay.WORK_PENDING: "r.pending"},
)


class Database(MemoryDatabase):
    """It is its own connection, and knows each query by its shape. An address is a table and a ctid."""

    def __init__(self):
        super().__init__()
        self.version, self.ended, self.needs, self.side_effects = "1", {}, {}, []
        self.keys = [("steps", ["run"], "runs", ["id"], True), ("runs", ["queue"], "queues", ["id"], False)]
        self.references = []
        """The ctids of a run's own row and of a step that refers to it."""
        self.migrate = lambda: None
        """Called while the lock on the tables is waited for."""

    def add(self, key, table, body):
        ctid = f"(0,{sum(each == table for each, _ in self.rows) + 1})"
        self.rows[table, ctid] = key, Row(table, body)

    async def execute(self, query, values=None):
        found = self._answer(" ".join(query.split()), **values or {})

        async def fetchall():
            return found

        return SimpleNamespace(fetchall=fetchall)

    def _answer(self, query, **values):
        if query == "LOCK TABLE runs, steps IN ROW EXCLUSIVE MODE":
            return self.migrate()
        if query.startswith("WITH gone_"):
            return self._delete(query, values)
        if query.startswith("WITH found"):
            return self._read(query, **values)
        if "keys" in values:
            return self._of_runs(query, **values)
        if "addresses" in values:
            return [pair for pair in self.references if pair[0] in values["addresses"]]
        if query == PRESET.version_query:
            return [(self.version,)]
        if "pg_trigger" in query:
            return [(each,) for each in self.side_effects]
        if "pg_constraint" in query:
            return self.keys
        assert "attgenerated" in query
        return [(table, 1, "id", "text", False, True) for table in ("runs", "steps")]

    def _of_runs(self, query, keys, cutoff=None):
        own = {key: at for at, (key, row) in self.rows.items() if row.table == "runs" and key in keys}
        if query.endswith("FOR UPDATE SKIP LOCKED"):
            return [(key,) for key, address in own.items() if address not in self.in_use]
        if query == PRESET.parents:
            return []
        if cutoff:
            assert cutoff == to_datetime(CUTOFF)
            return [(key, self.needs.get(key)) for key in own]
        return [(key, key, None, "done", None, self.ended[key]) for key in own if key in self.ended]

    def _read(self, query, keys, room):
        table = re.search(r"JOIN (\w+) t", query)[1]
        found = {at: each for at, each in self.rows.items() if at[0] == table and each[0] in keys}
        if "FOR UPDATE" in query:
            self.lock(found)
        return [
            (key, ctid, row.body.decode() if len(row.body) <= room else None, [], None, ROW_BYTES)
            for (_, ctid), (key, row) in found.items()
        ]

    def _delete(self, query, doomed):
        deletes, counts = query.removeprefix("WITH ").split(" SELECT ")
        one = r"gone_(\w+) AS \(DELETE FROM \1 WHERE ctid = ANY\(%\(\1\)s::tid\[\]\) RETURNING 1\)"
        tables = [re.fullmatch(one, each)[1] for each in deletes.split(", ")]
        gone = {table: self.remove([(table, ctid) for ctid in doomed[table]]) for table in tables}
        count = r"\(SELECT count\(\*\) FROM gone_(\w+)\)"
        return [tuple(gone[re.fullmatch(count, each)[1]] for each in counts.split(", "))]


class Log(Scene):
    """Each run has its own row and two steps, has ended just early enough, and is archived."""

    def __init__(self, keys="abc", drop=(), **identity):
        super().__init__(**identity)
        self.keys, self.database = keys, Database()
        self.engine = Engine(
            source="etl",
            database=self.database,
            presets=[PRESET],
            accepted_version=None,
            id_prefix="etl-",
            max_run_bytes=5000,
            redaction=Redaction(drop, ()),
        )
        for key in keys:
            self.database.ended[key] = CUTOFF
            self.database.add(key, "runs", b'{"id":"%b","token":"hush"}' % key.encode())
            for step in range(2):
                self.database.add(key, "steps", b'{"step":%d}' % step)
            self.collect(key)

    def stored(self, key):
        return [redacted(row, self.engine.redaction) for of, row in self.database.rows.values() if of == key]

    def collect(self, key, source="etl"):
        run = Run(f"etl-{key}", f"flow-{key}", "done", "completed", CUTOFF, CUTOFF)
        events = events_of(run, self.stored(key), Origin(source, "toy", "1"))
        return self.archive.put_history(run.execution_id, as_records(events))

    async def clean_up(self, plan=False, **terms):
        deletion = SourceRows(self.engine, self.bus, Archive(self.archive), self)
        nominees = {key: f"etl-{key}" for key in self.keys}
        return await deletion.delete(nominees, Terms(CUTOFF, **terms), None if plan else self.archive)

    async def keeps(self, **kept):
        """The plan and the clean-up agree that these runs stay, whole, and the entry names the others."""
        before = dict(self.database.rows)
        assert (await self.clean_up(plan=True)).kept == kept
        assert (await self.clean_up()).kept == kept
        assert self.database.rows == {at: each for at, each in before.items() if each[0] in kept}
        assert self.audited == [f"etl-{key}" for key in self.keys if key not in kept]

    async def refuses(self, code, naming=None):
        before = dict(self.database.rows)
        with refused(code, naming):
            await self.clean_up()
        assert (self.database.rows, self.audited) == (before, [])

    @property
    def audited(self):
        return [line["execution_id"] for entry in clean_up_entries(self.archive) for line in entry]


async def test_the_nominees_rows_go_as_planned_and_one_entry_tells_of_them():
    log = Log()
    log.keys = "ac"
    digests = {key: digest_of(log.stored(key)) for key in log.keys}
    plan = await log.clean_up(plan=True)
    assert (log.database.left, log.database.lock_timeouts, log.audited) == ("aaabbbccc", [], [])

    done = await log.clean_up(lock_timeout_seconds=3)
    assert (log.database.left, log.database.lock_timeouts) == ("bbb", [3])
    assert done == plan
    assert (done.runs, done.rows, done.size_bytes, done.kept) == (2, 6, 6 * ROW_BYTES, {})
    assert {key: held.digest for key, held in done.held.items()} == digests
    line = {
        "action": "clean_up",
        "source": "etl",
        "by": "collector",
        "reason": "deleted from the engine's database",
        "rows": {"runs": 1, "steps": 2},
        "decided_at": format_time(START),
    }
    lines = [line | {"execution_id": f"etl-{key}", "digest": digests[key]} for key in "ac"]
    assert clean_up_entries(log.archive) == [lines]


async def test_a_run_whose_copy_is_damaged_erased_or_another_sources_stays():
    log = Log("abcd")
    log.archive.objects[log.collect("a").segments[0].data_key] = b"rot"
    log.archive.put_history("etl-b", removed_through=9)
    log.collect("c", source="another")
    await log.keeps(a=Stay.ARCHIVE_UNREADABLE, b=Stay.REMOVED, c=Stay.NOT_ARCHIVED)


async def test_the_database_is_left_alone_if_the_archive_has_none_of_the_runs():
    log = Log("a")
    log.keys = "z"
    verdicts = await log.clean_up()
    assert (verdicts.runs, verdicts.kept, log.database.lock_timeouts) == (0, {"z": Stay.NOT_ARCHIVED}, [])


async def test_a_run_that_has_changed_in_any_way_stays():
    log = Log("abcde")
    log.database.rows["runs", "(0,1)"] = "a", Row("runs", b'{"id":"a","token":"other"}')
    log.database.add("b", "steps", b'{"step":2}')
    log.database.ended["c"] += 1
    del log.database.ended["d"]
    await log.keeps(**dict.fromkeys("abcd", Stay.CHANGED))


async def test_a_run_that_now_names_another_execution_stays():
    log = Log("ab")
    deletion = SourceRows(log.engine, log.bus, Archive(log.archive), log)
    verdicts = await deletion.delete({"a": "etl-b"}, Terms(CUTOFF), log.archive)
    assert (verdicts.kept, log.database.left) == ({"a": Stay.NOT_ARCHIVED}, "aaabbb")


async def test_what_the_engine_needs_or_refers_to_stays():
    log = Log()
    log.database.needs["a"] = "work_pending"
    log.database.references = [("(0,2)", "(0,1)"), ("(0,3)", "(0,5)")]
    await log.keeps(a=Stay.WORK_PENDING, b=Stay.REFERRED_TO)


async def test_runs_under_legal_holds_stay_and_no_entry_is_written():
    log = Log("ab")
    log.archive.put_entry(1, pb.HoldPlaced(execution_id="etl-a"), pb.HoldPlaced(workflow_pattern="*-b"))
    await log.keeps(a=Stay.LEGAL_HOLD, b=Stay.LEGAL_HOLD)
    assert clean_up_entries(log.archive) == []


async def test_dropped_fields_go_only_with_consent():
    log = Log("ab", drop=["token"])
    await log.keeps(a=Stay.FIELDS_LOST, b=Stay.FIELDS_LOST)
    log.database.add("b", "steps", b'{"token":%b}' % (b"[" * 2000 + b"]" * 2000))
    assert (await log.clean_up(lose_fields=True)).kept == {"b": Stay.CHANGED}
    assert log.database.left == "bbbb"


async def test_a_run_that_is_locked_or_too_large_holds_up_no_other():
    log = Log("abcdef")
    log.database.in_use = {("runs", "(0,2)"), ("steps", "(0,5)")}
    log.database.add("e", "steps", b'{"text":"%b"}' % (b"x" * 5000))
    verdicts = await log.clean_up()
    assert verdicts.kept == {"b": Stay.BUSY, "c": Stay.BUSY, "e": Stay.TOO_LARGE}
    assert (verdicts.runs, verdicts.rows, verdicts.size_bytes) == (3, 9, 9 * ROW_BYTES)
    assert (log.database.left, log.audited) == ("bbbccceeee", ["etl-a", "etl-d", "etl-f"])


async def test_the_archive_and_its_holds_are_read_anew_for_each_transaction():
    log = Log("abcd")
    log.database.in_use = {("steps", "(0,1)")}

    def meddle():
        log.archive.put_history("etl-b", removed_through=9)
        log.archive.put_entry(1, pb.HoldPlaced(execution_id="etl-c"))

    log.database.migrate = meddle
    verdicts = await log.clean_up()
    assert verdicts.kept == {"a": Stay.BUSY, "b": Stay.REMOVED, "c": Stay.LEGAL_HOLD}
    assert (log.database.left, verdicts.held.keys()) == ("aaabbbccc", set("abcd"))


@pytest.mark.parametrize("code", ["read_only", "store_unmarked", "superseded", "archive_behind"])
async def test_an_archive_that_is_not_this_logs_to_change_allows_only_a_plan(code):
    log = Log("a", read_only=code == "read_only")
    if code == "store_unmarked":
        log.archive.unmount()
    elif code == "superseded":
        log.archive.supersede()
    elif code == "archive_behind":
        await log.publish(pb.ExecutionArchived(execution_id="etl-a", archive_position=1))
    await log.refuses(code)
    assert (await log.clean_up(plan=True)).runs == 1


async def test_whatever_would_reach_other_rows_stops_all_deletion_and_is_named():
    log = Log("a")
    log.database.keys.append(("mine", ["id"], "runs", ["id"], True))
    log.database.side_effects.append("a trigger would run")
    await log.refuses("unsafe_tables", r"mine\(id\) -> runs .* own; and a trigger would run")


async def test_nothing_goes_during_a_migration_or_across_one():
    def hold_the_tables():
        raise LockNotAvailable

    log = Log("a")
    log.database.migrate = hold_the_tables
    await log.refuses("source_unavailable", "tables are locked")
    log.database.migrate = lambda: setattr(log.database, "version", "2")
    await log.refuses("source_unavailable", "changed to version 2")


async def test_all_rows_stay_if_the_database_keeps_one():
    log = Log()
    log.database.undeletable = {("steps", "(0,3)")}
    await log.refuses("unsafe_tables", "the very rows")


async def test_nothing_goes_without_its_entry():
    log = Log("a")
    log.archive.answer("create", StoreDenied("no"))
    await log.refuses("store_denied")


async def test_the_locks_are_held_for_twenty_seconds_at_most_while_the_entry_is_written(monkeypatch):
    log, loop = Log("a"), asyncio.get_running_loop()
    now, create = loop.time(), log.archive.backend.create
    monkeypatch.setattr(loop, "time", lambda: now)

    async def slowly(*args):
        nonlocal now
        now += seconds
        for _ in range(3):
            await asyncio.sleep(0)
        return await create(*args)

    log.archive.backend.create, seconds = slowly, 20.5
    await log.refuses("store_unavailable", "did not take the audit entry")
    seconds = 19.5
    await log.keeps()
