"""Which rows of a followed table a clean-up leaves. tests/services/tables tries the SQL on PostgreSQL."""

import re
from types import SimpleNamespace

import msgspec

from ebbtide.archive.interface import Archive
from ebbtide.deletion.source_rows import Terms
from ebbtide.deletion.table_rows import TableRows
from ebbtide.domain.clean_up import Stay
from ebbtide.domain.events import Event
from ebbtide.domain.redaction import Redaction
from ebbtide.domain.table_rows import ArchivedRows, Shape, TableRow
from ebbtide.domain.times import format_time
from ebbtide.engines.event_table import TableRun, addresses_of
from ebbtide.lifecycle.v1 import facts_pb2 as pb
from ebbtide.stores.base import StoreDenied
from tests.support.memory_database import MemoryDatabase, as_records, clean_up_entries
from tests.support.scene import START, Scene, refused

CUTOFF = START - 100
ROW_BYTES = 10
SHAPE = Shape({"id", "value"}, {"id"})
OWN_KEY = SimpleNamespace(description="the table refers to itself", own_key="cause")


class Table(MemoryDatabase):
    """It is its own database and its own session."""

    source, shape, max_run_bytes = "etl", SHAPE, 100

    def __init__(self):
        super().__init__()
        self.database, self.redaction = self, Redaction((), ())
        self.effects, self.live = [], set()
        self.references = {}
        """For each foreign key, the addresses that other executions refer to."""
        self.after_reading = lambda: None

    def add(self, key, value="", time=CUTOFF, **fields):
        number = len(self.rows) + 1
        body = msgspec.Raw(msgspec.json.encode({"id": number, "value": value}))
        event = Event(f"etl-{key}", "step", str(number), format_time(time), body=body, **fields)
        self.rows[f"7(0,{number})"] = key, TableRow(event)

    def excludes(self, workflow):
        return workflow == "probe"

    async def read_rows(self, keys, *, lock=False):
        assert isinstance(lock, bool), "the real query is built by multiplying with it"
        found, runs = {at: each for at, each in self.rows.items() if each[0] in keys}, {}
        if lock:
            self.lock(found)
        for address, (key, row) in found.items():
            run = runs.setdefault(key, TableRun())
            run.stored.append(row)
            run.addresses.setdefault("public.events", []).append(address)
            run.size_bytes += ROW_BYTES
        self.after_reading()
        return runs

    async def side_effects(self):
        return self.effects

    async def referred_to(self, own_keys, runs):
        targets = {address for own_key in own_keys for address in self.references[own_key]}
        return {key for key, rows in runs.items() if targets.intersection(addresses_of(rows))}

    async def with_live_relatives(self, keys):
        return self.live.intersection(keys)

    async def fetch(self, query, among):
        assert re.fullmatch(r"WITH gone AS \(DELETE FROM \{table\} t WHERE \{among\} .* FROM gone", query)
        return [(self.remove(re.findall(r"7\(0,\d+\)", among.as_string())),)]


class Log(Scene):
    """Each execution has two rows, has ended just early enough, and is archived."""

    def __init__(self, keys="abc"):
        super().__init__()
        self.keys, self.table = keys, Table()
        for key in keys:
            self.table.add(key)
            self.table.add(key, outcome="completed")
            self.collect(key)

    def collect(self, key):
        events = ArchivedRows("etl", SHAPE).amendments(
            [row for of, row in self.table.rows.values() if of == key]
        )
        return self.archive.put_history(f"etl-{key}", as_records(events))

    async def clean_up(self, plan=False, **terms):
        deletion = TableRows(self.table, self.bus, Archive(self.archive), self)
        nominees = {key: f"etl-{key}" for key in self.keys}
        return await deletion.delete(nominees, Terms(CUTOFF, **terms), None if plan else self.archive)

    async def keeps(self, **kept):
        """The plan and the clean-up agree that these stay, whole, and the entry names the others."""
        before = dict(self.table.rows)
        assert (await self.clean_up(plan=True)).kept == kept
        assert (await self.clean_up()).kept == kept
        assert self.table.rows == {at: each for at, each in before.items() if each[0] in kept}
        assert self.audited == [f"etl-{key}" for key in self.keys if key not in kept]

    async def refuses(self, code, naming=None):
        before = dict(self.table.rows)
        with refused(code, naming):
            await self.clean_up()
        assert (self.table.rows, self.audited) == (before, [])

    @property
    def audited(self):
        return [line["execution_id"] for entry in clean_up_entries(self.archive) for line in entry]


async def test_the_nominees_rows_go_as_planned_and_one_entry_tells_of_them():
    log = Log()
    log.keys = "ac"
    plan = await log.clean_up(plan=True)
    assert (log.table.left, log.table.lock_timeouts, log.audited) == ("aabbcc", [], [])

    done = await log.clean_up(lock_timeout_seconds=3)
    assert (log.table.left, log.table.lock_timeouts) == ("bb", [3])
    assert done == plan
    assert (done.runs, done.rows, done.size_bytes, done.kept) == (2, 4, 4 * ROW_BYTES, {})
    line = {
        "action": "clean_up",
        "source": "etl",
        "by": "collector",
        "reason": "deleted from the engine's database",
        "rows": {"public.events": 2},
        "decided_at": format_time(START),
    }
    lines = [line | {"execution_id": f"etl-{key}", "digest": done.held[key].digest} for key in "ac"]
    assert clean_up_entries(log.archive) == [lines]


async def test_what_the_archive_does_not_give_back_stays():
    log = Log("abcde")
    log.archive.objects[log.collect("a").segments[0].data_key] = b"rot"
    log.archive.put_history("etl-b", removed_through=9)
    log.table.add("c")
    log.table.add("d", "x" * 400)
    log.collect("d")
    await log.keeps(a=Stay.ARCHIVE_UNREADABLE, b=Stay.REMOVED, c=Stay.CHANGED, d=Stay.TOO_LARGE)


async def test_an_ambiguous_value_goes_only_once_its_exact_text_is_archived():
    log = Log("ab")
    for address in "7(0,1)", "7(0,3)":
        key, row = log.table.rows[address]
        log.table.rows[address] = key, row._replace(texts={"value": ' ""'})
    log.collect("b")
    await log.keeps(a=Stay.INEXACT)


async def test_what_is_recent_excluded_held_or_needed_stays():
    log = Log("abcdef")
    log.table.add("a", time=CUTOFF + 1)
    log.table.add("b", workflow="probe")
    for key in "ab":
        log.collect(key)
    log.archive.put_entry(1, pb.HoldPlaced(execution_id="etl-c"))
    log.table.live = {"d"}
    log.table.effects, log.table.references = [OWN_KEY], {"cause": ["7(0,9)"]}
    await log.keeps(
        a=Stay.RECENT_ROW, b=Stay.EXCLUDED, c=Stay.LEGAL_HOLD, d=Stay.LIVE_RELATIVE, e=Stay.REFERRED_TO
    )


async def test_dropped_fields_go_only_with_consent():
    log = Log("a")
    log.table.redaction = Redaction(["token"], ())
    await log.keeps(a=Stay.FIELDS_LOST)
    assert clean_up_entries(log.archive) == []
    await log.clean_up(lose_fields=True)
    assert log.table.left == ""


async def test_a_row_that_arrives_after_the_comparison_stays():
    log = Log("a")
    log.table.after_reading = lambda: log.table.add("a")
    assert (await log.clean_up()).rows == 2
    assert list(log.table.rows) == ["7(0,3)"]


async def test_an_execution_that_is_locked_holds_up_no_other():
    log = Log()
    log.table.in_use = {"7(0,3)"}
    assert (await log.clean_up()).kept == {"b": Stay.BUSY}
    assert (log.table.left, log.audited) == ("bb", ["etl-a", "etl-c"])


async def test_what_would_reach_other_rows_is_named_even_if_it_came_while_the_rows_were_read():
    log = Log("a")
    others = [SimpleNamespace(description=text, own_key=None) for text in ("a trigger runs", "a rule runs")]
    log.table.after_reading = lambda: log.table.effects.extend([OWN_KEY, *others])
    await log.refuses("unsafe_tables", "while a trigger runs; and a rule runs$")


async def test_all_rows_stay_if_the_database_keeps_one():
    log = Log()
    log.table.undeletable = {"7(0,3)"}
    await log.refuses("unsafe_tables", "the very rows")


async def test_nothing_goes_without_its_entry():
    log = Log("a")
    log.archive.answer("create", StoreDenied("no"))
    await log.refuses("store_denied")
