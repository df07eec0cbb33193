"""What both layouts of the archive promise, on a directory and on S3, through the real services."""

import hashlib
import io
import json

import pyarrow.parquet as pq
import pytest
import zstandard

from ebbtide.admin.restore import restore
from ebbtide.archive import object_copy
from ebbtide.stores.factory import open_reader
from ebbtide.telemetry.metrics import Metrics
from tests.services.pipeline.damage import verify
from tests.services.pipeline.governed import confirm, ended, expired, governed, hold
from tests.support.rig import LONG_AGO, Rig, as_sent, event, execution

ALL = ("replicator", "archiver", "pruner", "expirer")
ODD = [
    event("odd/id é", time="2016-12-31T23:59:60Z", body=None, labels={}, refs=[]),
    event("odd/id é", time="2020-01-01T00:00:00.123456789Z", body={"big": 2**70, "text": "\u0000"}),
    event("odd/id é", time="2020-01-01T00:00:00.120Z", labels={"b": "1", "a": ""}, refs=["x"], body="s"),
    event("odd/id é", time="2020-01-02T00:00:00Z", outcome="failed", workflow="w", kind="k", parent_id="p"),
]


@pytest.fixture(params=["directory", pytest.param("s3", marks=pytest.mark.slow)])
def archive_url(request, tmp_path):
    return tmp_path / "bucket" if request.param == "directory" else request.getfixturevalue("s3_url")


@pytest.fixture(params=["per-execution", "packed"])
async def log(request, rig, tmp_path, archive_url):
    given = {"archive_layout": request.param, "archive_url": archive_url, "archive_interval_secs": 0.000001}
    return await governed(rig, tmp_path, replica_urls=tmp_path / "replica", **given)


async def archive(log, *histories):
    await log.seal([each for events in histories for each in events])
    await log.settle(*ALL)
    assert log.parts == []


async def stored_text(log):
    """All that the archive's objects say, unpacked by none of our code, but for the audit trail."""
    text = b""
    async with open_reader(log.settings.archive_url, Metrics("test").stores) as store:
        async for entry in store.list():
            data = b"" if entry.key.startswith("audit/") else (await store.get(entry.key)).data
            if entry.key.endswith(".parquet"):
                data = repr(pq.read_table(io.BytesIO(data)).to_pylist()).encode()
            text += zstandard.decompress(data) if entry.key.endswith(".zst") else data
    return text


async def from_the_bucket(log, execution_id):
    return await log.api.get(f"/api/archive/executions/{execution_id}")


# In the default run, only these meet S3.
ON_S3_TOO = pytest.mark.parametrize("archive_url", ["directory", "s3"], indirect=True)


@ON_S3_TOO
async def test_a_history_reads_back_byte_for_byte(log):
    await log.seal(ODD + execution("plain"))
    headers = {"accept": "application/x-ndjson"}
    hot = (await log.api.get("/api/executions/odd%2Fid%20%C3%A9/events", headers=headers)).content
    await log.settle(*ALL)
    assert log.parts == []
    assert (await log.api.get("/api/archive/executions/odd%2Fid%20%C3%A9", headers=headers)).content == hot
    assert len(hot.splitlines()) == 4
    assert await log.history("plain", source="archive") == execution("plain")
    assert (await from_the_bucket(log, "never")).status_code == 404
    assert (await verify(log)).findings == []


async def test_late_events_are_added_and_repeats_are_not(log):
    first, late = execution("a"), event("a", "late", event_id="late", time=LONG_AGO)
    await archive(log, first)
    await archive(log, first)
    await archive(log, [late, first[0]])
    assert await log.history("a", source="archive") == [*first, late]
    assert as_sent((await from_the_bucket(log, "a")).json()["records"]) == [*first, late]
    assert (await verify(log)).findings == []


async def test_a_long_history_is_cut_and_its_files_match_their_manifest(log, monkeypatch):
    monkeypatch.setattr(object_copy, "SEGMENT_BYTES", 1000)
    monkeypatch.setattr("ebbtide.archive.packs.builder.MAX_RAW_BYTES", 2500)
    events = execution("long", 50)
    await archive(log, execution("before"), events, execution("more"))
    assert await log.history("long", source="archive", limit=7) == events
    manifest = (await log.api.get("/api/archive/objects/long")).json()
    assert (manifest["record_count"], manifest["status"]) == (50, "completed")
    assert len(manifest["segments"]) > 5
    lines = b""
    for segment in manifest["segments"]:
        name = segment["data_key"].removeprefix("execution_id=long/")
        data = (await log.api.get("/api/archive/objects/long", params={"name": name})).content
        assert (hashlib.sha256(data).hexdigest(), len(data)) == (
            segment["data_sha256"],
            segment["size_bytes"],
        )
        lines += data
    assert as_sent(map(json.loads, lines.splitlines())) == events
    assert (await verify(log)).findings == []


async def test_a_date_is_listed_in_pages(log):
    await archive(log, *(execution(name) for name in "ace"))
    await archive(
        log, *(execution(name) for name in "bd"), [event("f", time="2020-01-02T00:00:00Z", outcome="failed")]
    )
    await log.command("expirer", "erase", execution_id="c", reason="asked", by="ann")
    await log.settle(*ALL)
    found, params = [], {"date": "2020-01-01", "limit": 2}
    while page := (await log.api.get("/api/archive/executions", params=params)).json():
        found += page["execution_ids"]
        if page["next"] is None:
            break
        params["cursor"] = page["next"]
    assert found == list("abde")


async def test_an_erasure_hides_at_once_and_then_leaves_no_byte(log):
    await archive(
        log, execution("a"), [event("x", body="secret", time=LONG_AGO, outcome="failed")], execution("z")
    )
    assert b"secret" in await stored_text(log)
    await log.command("expirer", "erase", execution_id="x", reason="asked", by="ann")
    assert (await log.get("x")).status_code == (await from_the_bucket(log, "x")).status_code == 410
    await log.seal([event("x", body="secret again")])
    for _ in range(3):
        await log.settle(*ALL)
    assert [fact["execution_id"] for fact in await log.facts("ErasureCompleted")][-1:] == ["x"]
    assert log.parts == []
    assert b"secret" not in await stored_text(log)
    assert (await log.history("a"), await log.history("z")) == (execution("a"), execution("z"))
    assert (await verify(log)).findings == []


async def test_an_expiry_spares_the_held_and_a_new_history_can_follow_it(log):
    old, held, young = ended(log, "old", body="gone"), ended(log, "held"), ended(log, "young", 3)
    await archive(log, old, held, young)
    await hold(log, "held")
    await confirm(log)
    for _ in range(3):
        await log.settle(*ALL)
    assert await expired(log) == {"old"}
    assert (await from_the_bucket(log, "old")).status_code == 410
    assert b"gone" not in await stored_text(log)
    again = ended(log, "old", 3, body="again")
    await archive(log, again)
    assert [await log.history(name, source="archive") for name in ("old", "held", "young")] == [
        again,
        held,
        young,
    ]
    assert (await verify(log)).findings == []


async def test_a_restore_needs_only_the_buckets(log, tmp_path, nats_url):
    late = event("a", "late", time=LONG_AGO)
    await archive(log, execution("a"), execution("x"), execution("z"))
    await archive(log, [late])
    await log.command("expirer", "erase", execution_id="x", reason="asked", by="ann")
    shared = {
        name: log.given[name] for name in ("archive_url", "replica_urls", "archive_layout", "expire_enabled")
    }
    (tmp_path / "new").mkdir()
    new = Rig(tmp_path / "new", nats_url, shared)
    report = await restore(new.settings, accept_partial=False)
    await new.open()
    try:
        await new.settle(*ALL)
        assert (report.archived_executions, report.archived_records) == (2, 5)
        assert await new.history("a", source="archive") == [*execution("a"), late]
        assert (await new.get("z", "")).json()["status"] == "completed"
        assert (await new.get("x")).status_code == 410
        assert (await verify(new)).findings == []
    finally:
        await new.close()


@pytest.mark.slow
async def test_one_execution_can_lie_in_both_layouts(log):
    events, layouts = execution("a"), ["packed", "per-execution"]
    await archive(log, events)
    for n, layout in enumerate(layouts * 2):
        await log.restart(archive_layout=layout)
        events.append(event("a", "late", body=n, time=LONG_AGO))
        await archive(log, events[-1:], execution(f"new{n}"))
        assert await log.history("a", source="archive") == events
    listed = (await log.api.get("/api/archive/executions", params={"date": "2020-01-01"})).json()
    assert listed["execution_ids"] == ["a", "new0", "new1", "new2", "new3"]
    assert (await verify(log)).findings == []
    await log.command("expirer", "erase", execution_id="a", reason="asked", by="ann")
    for _ in range(3):
        await log.settle(*ALL)
    assert b"late" not in await stored_text(log)
    assert len(await log.facts("ErasureCompleted")) == 1
