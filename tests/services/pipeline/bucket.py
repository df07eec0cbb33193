"""The archive as an outsider reads it: from the files, with none of our own decoders."""

import gzip
import hashlib
import json

import zstandard

from tests.support.rig import as_sent

_DECOMPRESS = {".jsonl": bytes, ".gz": gzip.decompress, ".zst": zstandard.decompress}


def manifest_path(log, execution_id):
    return log.folder / f"archive/execution_id={execution_id}/manifest.json"


def manifest_of(log, execution_id):
    return json.loads(manifest_path(log, execution_id).read_bytes())


def segments_of(log, execution_id):
    return log.files(f"archive/execution_id={execution_id}/events-*")


def references_of(log, execution_id):
    return log.files(f"archive/date=*/execution_id={execution_id}.json")


def archived_events(log, execution_id):
    """Every object must be listed and match its digest, so an orphan fails too."""
    manifest, records = manifest_of(log, execution_id), []
    listed = [log.folder / "archive" / segment["data_key"] for segment in manifest["segments"]]
    assert listed == segments_of(log, execution_id)
    for path, segment in zip(listed, manifest["segments"], strict=True):
        assert hashlib.sha256(path.read_bytes()).hexdigest() == segment["data_sha256"]
        records += map(json.loads, _DECOMPRESS[path.suffix](path.read_bytes()).splitlines())
    assert len(records) == manifest["record_count"]
    date = manifest["started_at"][:10]
    reference = log.folder / f"archive/date={date}/execution_id={execution_id}.json"
    assert json.loads(reference.read_bytes())["record_count"] == len(records)
    return as_sent(records)


def contents(paths):
    return {path: path.read_bytes() for path in paths}


async def seal(log, events):
    """Return the one new part."""
    before = set(log.parts)
    await log.seal(events)
    (part,) = set(log.parts) - before
    assert (await log.facts("PartSealed"))[-1]["part"]["name"] == part.name
    return part


async def outcomes(log):
    """The outcomes of `archive_total` that have moved."""
    registry = (await log.service("archiver")).context.metrics.registry
    samples = (
        s for family in registry.collect() for s in family.samples if s.name == "ebbtide_archive_total"
    )
    return {sample.labels["outcome"]: sample.value for sample in samples if sample.value}


async def assert_drained(log, **histories):
    assert log.parts == []
    for execution_id, events in histories.items():
        assert archived_events(log, execution_id) == events
        assert await log.history(execution_id, source="archive") == events
