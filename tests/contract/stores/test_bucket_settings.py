from tests.support.rig import execution


async def test_the_bucket_spellings_replicate_archive_and_prune_to_gcs(rig, gcs):
    cold, copies = gcs.new_bucket(), gcs.new_bucket()
    log = await rig(
        archive_url=None,
        archive_bucket=cold,
        archive_endpoint=gcs.endpoint,
        replica_gcs_bucket=copies,
        replica_gcs_prefix="node/1",
        replica_gcs_endpoint=gcs.endpoint,
    )
    events = execution("a/b", 3)
    await log.seal(events)
    await log.run("replicator")
    [part] = log.parts
    assert gcs.buckets[copies][f"node/1/parts/{part.name}"].data == part.read_bytes()
    await log.settle()
    assert log.parts == []
    assert "execution_id=a%2Fb/manifest.json" in gcs.buckets[cold]
    assert await log.history("a/b", "archive") == events
    listed = await log.api.get("/api/archive/executions", params={"date": "2020-01-01"})
    assert listed.json()["execution_ids"] == ["a/b"]
