import hashlib
import json

from ebbtide_api.params import encode_cursor
from tests.support.rig import LONG_AGO, event, execution

BY_DATE = "/api/archive/executions?date=2020-01-01"
BOTH = ("/api/executions/a/events", "/api/archive/executions/a")
METRICS = {
    "ingest": "http_requests_total http_request_seconds_count reads_total",
    "api": "http_requests_total http_request_seconds_count reads_total",
    "projector": "projector_lag_facts",
    "sealer": "oldest_unsealed_age_seconds age_sealed_total manifest_parts quarantined_total",
    "replicator": "unreplicated_records unreplicated_oldest_age_seconds parts_under_replicated "
    "survives_node_loss replica_domains_distinct replica_single_point_of_failure tail_replicas",
}
EVERYWHERE = (
    "build_info object_store_put_total object_store_put_seconds_count halted records_read_total "
    "records_written_total store_bytes_read_total store_bytes_written_total"
)


async def refusal(log, path):
    response = await log.api.get(path)
    assert response.json().get("detail"), (path, response.text)
    return response.status_code, response.json()["error"]


async def archived(rig, *ids):
    log = await rig()
    await log.seal([each for name in ids for each in execution(name)])
    await log.settle()
    assert await log.history(ids[0], source="archive")
    return log


async def test_the_outcome_latest_in_time_holds_whatever_follows(rig):
    log = await rig()
    await log.append(
        [event(7, time="2020-01-02T01:00:00+01:00", workflow="w", labels={"k": "v"}, parent_id=1)]
    )
    assert (await log.get("7", "")).json()["status"] == "running"
    await log.seal([event(7, time="2020-01-05T00:00:00Z", outcome="failed")])
    await log.append([event(7, time=LONG_AGO, outcome="completed"), event(7, time="2020-01-09T00:00:00Z")])
    expected = {"execution_id": "7", "status": "failed", "workflow": "w", "kind": "execution"}
    expected |= {"labels": {"k": "v"}, "parent_id": "1", "holds": [], "source": "hot"}
    expected |= {"started_at": LONG_AGO, "completed_at": "2020-01-05T00:00:00Z"}
    assert (await log.get("7", "")).json().items() >= expected.items()
    await log.seal()
    await log.settle()
    assert (await log.get("7", "")).json().items() >= (expected | {"source": "archive"}).items()


async def test_unknown_executions_and_malformed_requests_have_their_own_answers(rig):
    log = await rig()
    for path in (*BOTH, "/api/executions/a", "/api/executions/%FF", "/api/executions/%00/events"):
        assert await refusal(log, path) == (404, "not_found")
        assert (await log.api.get(path)).json()["source"] == "not_found"
    for path in (
        *(f"/api/archive/executions?date={d}" for d in ("", "2023-02-29", "20200101", "2020-1-1")),
        "/api/archive/executions",
        *(f"{BY_DATE}&{q}" for q in ("limit=0", "cursor=é", f"cursor={encode_cursor('other')}")),
        *(f"{BOTH[0]}?{q}" for q in ("after=-1", "after=x", f"after={2**64}", "limit=0")),
        *(f"/api/executions?{q}" for q in ("status=x", "label=k", "from=x", "cursor=x", "workflow=%00")),
    ):
        assert (await refusal(log, path))[0] == 400, path
    for key in ("é", "\0", "../../x"):
        assert (
            await log.api.get(f"{BY_DATE}&cursor={encode_cursor('date=2020-01-01/' + key)}")
        ).status_code < 500
    assert await refusal(log, "/nowhere") == (404, "no_route")
    for client in (log.api, log.ingest):
        assert (await client.get("/openapi.json")).json()["paths"]


async def test_a_corrupt_an_unreachable_and_an_unconfigured_archive_are_told_apart(rig):
    log = await archived(rig, "a")
    await log.seal(execution("hot", outcome=None))
    (data,) = log.files("archive/execution_id=a/events-*")
    for damage in (lambda: data.write_bytes(data.read_bytes()[:-2]), data.unlink):
        damage()
        for path in BOTH:
            assert await refusal(log, path) == (500, "archive_corrupt")
    (log.folder / "archive").rename(log.folder / "away")
    for path in (*BOTH, BY_DATE):
        assert await refusal(log, path) == (503, "archive_unreachable")
    assert await log.history("hot", source="hot")
    await log.restart(archive_url=None)
    for path in (*BOTH, BY_DATE):
        assert await refusal(log, path) == (503, "archive_unconfigured")


async def test_a_date_is_listed_page_by_page_and_stray_keys_are_counted(rig):
    log = await archived(rig, "a", "b", "c")
    (log.folder / "archive/date=2020-01-01/stray").write_text("")
    first = (await log.api.get(f"{BY_DATE}&limit=2")).json()
    assert (first["execution_ids"], first["truncated"], first["limit_applied"]) == (["a", "b"], True, 2)
    assert (await log.api.get(f"{BY_DATE}&limit=9999&cursor={first['next']}")).json() == {
        "date": "2020-01-01",
        "execution_ids": ["c"],
        "keys_seen": 2,
        "unrecognised": 1,
        "truncated": False,
        "limit_applied": 5000,
        "next": None,
    }
    empty = (await log.api.get("/api/archive/executions?date=2020-01-02")).json()
    assert (empty["execution_ids"], empty["limit_applied"]) == ([], 500)


async def test_a_bucket_that_noetl_wrote_is_read(rig):
    log, big = await rig(), 2**60 + 1
    lines = [{"global_sequence": big + n, "event_id": big, "event_type": "t", "body": [n]} for n in range(2)]
    data = "".join(json.dumps(line) + "\n" for line in lines)
    key = f"execution_id={big}/events-{big:020d}-{big + 1:020d}.jsonl"
    manifest = {"execution_id": big, "status": "COMPLETED", "data_key": key, "record_count": 2}
    manifest |= dict.fromkeys(("started_at", "completed_at", "archived_at"), LONG_AGO)
    manifest |= {"data_sha256": hashlib.sha256(data.encode()).hexdigest()}
    manifest |= {"min_sequence": big, "max_sequence": big + 1}
    (log.folder / "archive/ebbtide.json").unlink()
    for name, text in (
        (key, data),
        (f"execution_id={big}/manifest.json", json.dumps(manifest)),
        (f"date=2020-01-01/execution_id={big}.json", json.dumps(manifest)),
    ):
        (log.folder / "archive" / name).parent.mkdir(exist_ok=True)
        (log.folder / "archive" / name).write_text(text)
    assert (await log.api.get(BY_DATE)).json()["execution_ids"] == [str(big)]
    assert (await log.api.get(f"/api/archive/executions/{big}")).json() == {
        "execution_id": str(big),
        "source": {"source": "archive", "records": 2, "data_key": key, "archived_at": LONG_AGO},
        "records": [line | {"event_id": str(big)} for line in lines],
    }


async def test_status_counts_what_is_exposed_and_names_what_holds_the_floor(rig):
    log = await rig()
    assert (await log.status())["floor"]["state"] == "empty"
    await log.seal(execution("done"))
    await log.seal(execution("stuck", 3, outcome=None))
    await log.append([event("new")])
    assert (await log.status())["durability"]["unreplicated_records"] == 6
    await log.settle()
    status = await log.status()
    assert (status["floor"]["blocked_by"], status["floor"]["sequence"]) == ("stuck", 2048)
    assert status["durability"]["unreplicated_records"] == 4
    assert status["durability"]["survives_node_loss"] is False
    assert status["hot"]["bytes"] == sum(part.stat().st_size for part in log.parts)


async def test_every_metric_exists_from_the_start(rig):
    log = await rig()
    for service, own in METRICS.items():
        registry = (await log.start(service)).context.metrics.registry
        found = {s.name.removeprefix("ebbtide_"): s.value for m in registry.collect() for s in m.samples}
        assert set(f"{own} {EVERYWHERE}".split()) <= found.keys()
        assert found["object_store_put_seconds_count"] == 0
