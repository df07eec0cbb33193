"""A bucket in the shape that NoETL's server gives it: indented manifests, nanoseconds and no marker."""

import hashlib
import json

from ebbtide.stores.base import StoreDenied
from ebbtide.stores.directory import DirectoryBackend

ID = 2**58 + 1
TIME = "2020-01-01T23:59:59.123456789Z"
KEY = f"execution_id={ID}/events-{ID:020d}-{ID + 1:020d}.jsonl"
# Its event ids are text or null, and two records may share a sequence.
RECORDS = [
    {"global_sequence": sequence, "event_id": event_id, "event_type": "step.enter", "body": {"id": ID}}
    for sequence, event_id in ((ID, None), (ID, None), (ID + 1, str(ID)))
]


def write_bucket(bucket):
    data = "".join(json.dumps(record, separators=(",", ":")) + "\n" for record in RECORDS)
    reference = {"execution_id": ID, "status": "FAILED", "started_at": TIME, "completed_at": None}
    reference |= {"record_count": 3, "data_key": KEY, "archived_at": TIME}
    manifest = reference | {"schema_version": 1, "min_sequence": ID, "max_sequence": ID + 1, "store": "gcs"}
    manifest |= {"data_sha256": hashlib.sha256(data.encode()).hexdigest()}
    for name, text in (
        (KEY, data),
        (f"execution_id={ID}/manifest.json", json.dumps(manifest, indent=2)),
        (f"date=2020-01-01/execution_id={ID}.json", json.dumps(reference, indent=2)),
    ):
        (bucket / name).parent.mkdir(parents=True, exist_ok=True)
        (bucket / name).write_text(text)


async def test_an_unmarked_bucket_that_refuses_writes_is_read_and_exported(rig, cli, tmp_path, monkeypatch):
    bucket = tmp_path / "noetl"
    write_bucket(bucket)
    create = DirectoryBackend.create

    async def refuse(backend, key, data):
        if backend._path == str(bucket):
            raise StoreDenied("read-only")
        return await create(backend, key, data)

    monkeypatch.setattr(DirectoryBackend, "create", refuse)
    log = await rig(archive_url=bucket, archive_enabled=False, prune_enabled=False)
    assert not (bucket / "ebbtide.json").exists()

    listing = (await log.api.get("/api/archive/executions?date=2020-01-01")).json()
    assert (listing["execution_ids"], listing["unrecognised"]) == ([str(ID)], 0)
    assert (await log.api.get(f"/api/archive/executions/{ID}")).json() == {
        "execution_id": str(ID),
        "source": {"source": "archive", "records": 3, "data_key": KEY, "archived_at": TIME},
        "records": RECORDS,
    }
    assert (await log.api.get("/api/archive/executions/1")).status_code == 404
    await cli(log, "export", ID, "--evidence", "-o", tmp_path / "evidence")
    assert (tmp_path / "evidence" / KEY).read_bytes() == (bucket / KEY).read_bytes()
    (bucket / KEY).write_text("")
    assert (await log.api.get(f"/api/archive/executions/{ID}")).json()["error"] == "archive_corrupt"
