"""Has this version write a small data folder with something of everything in it."""

import json
import socket
import sqlite3
import tempfile
from collections import defaultdict
from contextlib import closing
from pathlib import Path

from tests.compatibility.answers import ask
from tests.compatibility.baselines import PACKED, copy_files, opened
from tests.services.pipeline.damage import found, keep_snapshots
from tests.services.pipeline.governed import hold
from tests.services.pipeline.traces import erase, finish
from tests.services.pipeline.volume import bulky
from tests.soak.crashes.remains import files, unpacked
from tests.support.rig import LONG_AGO, event, execution

_POLICY = "rules: [{name: scratch, match: {workflow: scratch}, expire_when: {older_than_days: 30}}]"
_ODD_BODY = {"large": 2**70, "text": "nul \0, é, 潮", "nested": [None, True, {"half": 0.5}]}
_SMALL_PACKS = 8
_GONE = ["erased", "expired", "packed-erased", "packed-expired"]
_FACTS = (
    *("PartSealed", "PartReplicated", "TailTrimmed", "EventsQuarantined", "ExecutionArchived"),
    *("FloorAdvanced", "PartPruned", "PartsCompacted", "HoldPlaced", "HoldReleased"),
    *("ExecutionExpired", "ExecutionErased", "ErasureCompleted", "ViewsSnapshotted"),
)
_FILES = (
    *("hot/parts/*", "hot/quarantine/**/*", "replica/parts/*", "snapshots/views/*/*/snapshot.json"),
    *(f"archive/*/events-*.jsonl{suffix}" for suffix in ("", ".gz", ".zst")),
    *("archive/packs/events/*.parquet", "archive/packs/executions/*.parquet"),
)


async def write_data(target):
    with tempfile.TemporaryDirectory() as scratch:
        folder, policy = Path(scratch, "data"), Path(scratch, "data/policy.yaml")
        folder.mkdir()
        policy.write_text(_POLICY)
        async with opened(folder, policy_file=policy.name, expire_schedule="* * * * *") as log:
            histories, gone = await _live(log)
            await _check(log, histories)
            answers = await ask(log, [*histories, *gone, "unknown"])
        with closing(sqlite3.connect(folder / "views.db")) as views:
            views.execute("VACUUM")
        for unwanted in (policy, folder / "nats/nats.conf", folder / "nats/nats.log"):
            unwanted.unlink()
        copy_files(folder, target / "data")
    expected = {"settings": PACKED, "histories": histories, "gone": gone, "answers": answers}
    (target / "expected.json").write_text(json.dumps(expected, indent=1) + "\n")
    for name, data in files(target):
        for local in (scratch, str(Path(__file__).parents[2]), f"@{socket.gethostname()}"):
            assert local.encode() not in data + unpacked(data), f"{name} holds {local}"


async def _live(log):
    """Return the events that must be read back, as they were sent, and the executions that must not."""
    sent = defaultdict(list)

    async def append(*histories):
        events = [each for history in histories for each in history]
        await log.append(events)
        for each in events:
            sent[each["execution_id"]].append(each)

    async def archive(*histories):
        await append(*histories)
        await log.seal()
        await log.settle()

    def late(execution_id, event_id):
        return [event(execution_id, "late", event_id=event_id, time=LONG_AGO)]

    # With the bulky ones archived, each shard's part is compacted down to those that still run.
    await archive(
        *(execution(f"running-{n}", outcome=None) for n in (1, 4)),
        *(bulky(f"bulky-{n}", 2) for n in (1, 4)),
        execution("plain", workflow="billing", labels={"order": "7"}, refs=["held"]),
        execution("mixed", parent_id="plain", kind="task"),
        [event("odd/é id", time=LONG_AGO, outcome="failed", body=_ODD_BODY)],
        *(execution(name, workflow="scratch") for name in ("held", "expired")),
        execution("erased"),
    )
    for compression in ("gzip", "zstd"):
        await log.restart(archive_compression=compression)
        await archive(execution(compression, workflow="billing"), late("mixed", compression))
    await log.restart(**PACKED)
    await archive(
        execution("packed", workflow="billing", labels={"order": "7"}, refs=["plain"], parent_id="plain"),
        [event("packed/é", time="2016-12-31T23:59:60.123456789Z", outcome="failed", body=_ODD_BODY)],
        execution("packed-expired", workflow="scratch"),
        execution("packed-erased"),
        late("mixed", "packed"),
    )
    await hold(log, "held")
    await hold(log, "legal-*", on="workflow")
    await hold(log, "plain")
    await hold(log, "plain", action="release")
    await erase(log, "erased")
    await erase(log, "packed-erased")
    schedule = (await log.service("expirer")).worker.chores[0]
    await schedule.run_pass()
    log.advance(0.02)
    await schedule.run_pass()
    await finish(log)
    for number in range(_SMALL_PACKS):
        await archive(execution(f"merged-{number}"))
    for _ in range(3):  # A merge and a deletion each take a pass, and publish nothing.
        await log.run("expirer")
    assert len(log.files("archive/packs/events/*")) == 1
    assert await log.metric("expirer", "packs_rewritten_total", cause="merge") >= _SMALL_PACKS
    await archive(late("packed", "in a later pack"))
    await log.bus.tails[0].append(log.bus.names.events(0), b"not an event")
    await archive(late("running-1", "before the snapshot"))
    await keep_snapshots(log)

    # The rest is work that a later version finds half done.
    await append(execution("replicated"), late("plain", "sealed"))
    await log.seal()
    await log.run("replicator")
    await append(execution("sealed"))
    await log.seal()
    await append(execution("unsealed"), late("running-4", "unsealed"), late("gzip", "unsealed"))
    await log.append(sent["zstd"])
    return {key: events for key, events in sent.items() if key not in _GONE}, _GONE


async def _check(log, histories):
    for execution_id, events in histories.items():
        assert await log.history(execution_id) == events, execution_id
    for name in _GONE:
        assert (await log.get(name)).json()["error"] == name.removeprefix("packed-")
    for name in _FACTS:
        assert await log.facts(name), f"there is no {name}"
    for pattern in _FILES:
        assert log.files(pattern), f"there is no {pattern}"
    assert (await log.status())["tail"]["unsealed_records"]
    assert await found(log) == []
