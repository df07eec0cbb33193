import asyncio
import json
import socket
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import Any

import pytest
import uvicorn
from openlineage.client import OpenLineageClient, event_v2
from openlineage.client.facet_v2 import dataset_version_dataset, parent_run

from tests.services.pipeline.governed import confirm, expired, governed

Read = Callable[..., list[dict[str, Any]]]

TIME = "2024-03-04T10:15:00.001+01:00"
JOB = {"namespace": "shop", "name": "load"}
ORDERS = {"namespace": "s3://lake", "name": "orders", "facets": {"version": {"datasetVersion": "7"}}}


def run(event_type: str | None = "START", facets: Any = None, **more: Any) -> dict[str, Any]:
    return {
        "eventType": event_type,
        "eventTime": TIME,
        "run": {"runId": "r", "facets": facets},
        "job": JOB,
    } | more


def test_run_event_names_its_run_job_parent_and_airflow_run(events_of: Read) -> None:
    source = run("COMPLETE", {"parent": {"run": {"runId": "p"}}, "airflow": {"dagRun": {"run_id": "manual"}}})
    (event,) = events_of(json.dumps(source))
    del event["event_id"]
    assert event == {
        "execution_id": "r",
        "event_type": "COMPLETE",
        "time": "2024-03-04T09:15:00.001Z",
        "outcome": "completed",
        "workflow": "shop/load",
        "parent_id": "p",
        "labels": {"airflow_run_id": "manual"},
        "body": source,
    }


def test_only_complete_fail_and_abort_end_a_run(events_of: Read) -> None:
    events = events_of(json.dumps([run(name) for name in ("START", "RUNNING", "OTHER", "FAIL", "ABORT")]))
    assert [event.get("outcome") for event in events] == [None, None, None, "failed", "cancelled"]


def test_event_without_a_type_or_a_zone_is_kept(events_of: Read) -> None:
    (event,) = events_of(json.dumps(run(None, eventTime="2024-03-04T09:15:00.641499")))
    assert (event["event_type"], event["time"]) == ("OTHER", "2024-03-04T09:15:00.641499Z")


@pytest.mark.parametrize("name", ["orders", "é" * 600])
def test_run_refers_to_dataset_versions_by_the_ids_that_their_events_get(events_of: Read, name: str) -> None:
    dataset = ORDERS | {"name": name}
    sources = [{"eventTime": TIME, "dataset": dataset}, run(inputs=[dataset, JOB], outputs=[dataset])]
    version, user = events_of(json.dumps(sources))
    assert (version["kind"], version["outcome"]) == ("dataset_version", "completed")
    assert user["refs"] == [version["execution_id"]]


def test_each_job_event_is_a_finished_version_of_its_job(events_of: Read) -> None:
    events = events_of(json.dumps([{"eventTime": TIME, "job": JOB, "inputs": i} for i in ([], [ORDERS])]))
    assert len({event["execution_id"] for event in events}) == 2
    assert {(e["kind"], e["workflow"], e["outcome"]) for e in events} == {
        ("job_version", "shop/load", "completed")
    }


async def test_route_and_import_make_the_same_event(events_of: Read, rig: Any) -> None:
    log, sources = await rig(), [run(), run("COMPLETE", outputs=[ORDERS])]
    for source in sources * 2:
        response = await log.ingest.post("/api/v1/lineage", content=json.dumps(source, sort_keys=True))
        assert response.json() == {"accepted": 1}
    imported = events_of(json.dumps(sources, indent=2), derived=True)
    by_id = {name: [e for e in imported if e["execution_id"] == name] for name in ids(imported)}
    assert {name: await log.history(name) for name in by_id} == by_id
    await log.append(imported)
    assert {name: await log.history(name) for name in by_id} == by_id


async def test_batch_route_takes_all_of_an_array_or_none(rig: Any) -> None:
    log = await rig()
    refused = await log.ingest.post("/api/v1/lineage/batch", json=[run(), {}])
    assert (refused.status_code, (await log.get("r")).status_code) == (422, 404)
    taken = await log.ingest.post("/api/v1/lineage/batch", json=[run(), run("COMPLETE")])
    assert taken.json() == {"accepted": 2}
    assert (await log.get("r", "")).json()["status"] == "completed"


def ids(events: list[dict[str, Any]], kind: str | None = None) -> set[str]:
    return {event["execution_id"] for event in events if kind in (None, event.get("kind"))}


def table(name: str, *columns: str) -> dict[str, Any]:
    schema = {"fields": [{"name": column, "type": "int"} for column in columns]}
    return {"namespace": "db", "name": name, "facets": {"schema": schema}}


def nightly(run_id: str, *read: dict[str, Any], **more: Any) -> dict[str, Any]:
    return run("COMPLETE", run={"runId": run_id}, inputs=read, outputs=[table("sums", "n")], **more)


def test_run_keeps_the_event_of_the_first_release_and_gains_one_with_its_refs(events_of: Read) -> None:
    *versions, link, own = events_of(json.dumps(nightly("r", table("raw", "a"))), derived=True)
    assert (own["event_id"], own.get("refs")) == ("6eccb2fca494efcefd557a1062f161a1", None)
    assert (link["execution_id"], link["event_type"], link["time"]) == ("r", "ebbtide.refs", own["time"])
    assert (
        link["refs"]
        == [version["execution_id"] for version in versions]
        == [
            "job:shop/load@337589ea61761f523e71712b0404247c",
            "dataset:db/sums@e30ed0dad6175a78071cba3dcd5ee18c",
            "dataset:db/raw@1d6aa59e097628fc1bf5ee119d834548",
        ]
    )
    assert [version.get("time") for version in versions] == [None, own["time"], None]


def test_versions_change_with_what_defines_them_and_with_nothing_else(events_of: Read) -> None:
    def versions(*runs: dict[str, Any]) -> tuple[int, int]:
        events = events_of(json.dumps(runs), derived=True)
        return len(ids(events, "job_version")), len(ids(events, "dataset_version"))

    raw, more = table("raw", "a"), table("more")
    moved = JOB | {"facets": {"sourceCodeLocation": {"url": "git://b"}}}
    assert versions(nightly("1", raw, more), nightly("2", more, raw, eventTime="2025-01-01")) == (1, 4)
    assert versions(nightly("1", raw), nightly("2", table("raw", "a", "b"))) == (1, 4)
    assert versions(nightly("1", raw), nightly("2")) == (2, 3)
    assert versions(nightly("1"), nightly("2", job=moved)) == (2, 2)


def test_dataset_that_cannot_be_named_refuses_no_run(events_of: Read) -> None:
    source = run(inputs=[5, {}, {"namespace": "db", "name": []}, table("a\nb")], outputs="none")
    assert ids(events_of(json.dumps(source), derived=True)) == {"r"}


def test_prefix_reaches_the_versions_and_the_refs_to_them(events_of: Read) -> None:
    *versions, link, own = events_of(json.dumps(nightly("r")), derived=True, execution_prefix="eu:")
    assert set(link["refs"]) == ids(versions)
    assert all(name.startswith("eu:") for name in ids([*versions, link, own]))


async def test_what_a_kept_run_uses_is_kept(rig: Any, tmp_path: Any) -> None:
    policy = """rules:
      - {match: {kind: execution}, expire_when: {beyond_newest: 1}}
      - {expire_when: {older_than_days: 1}}"""
    log = await governed(rig, tmp_path, policy)
    runs = [nightly("old", table("gone"), eventTime="2023-01-01T00:00:00Z"), nightly("new", table("raw"))]
    (await log.ingest.post("/api/v1/lineage/batch", json=runs)).raise_for_status()
    old, new = [set((await log.get(name, "")).json()["refs"]) for name in ("old", "new")]
    await log.seal()
    log.advance(hours=72)
    await log.settle()
    await confirm(log)
    assert (len(old), len(new)) == (3, 3)
    assert await expired(log) == {"old", *old}


async def test_route_refuses_a_faulty_event_by_field_and_stores_nothing(rig: Any) -> None:
    log = await rig()
    faults = {
        "run.runId": run(run={}),
        "eventTime": run(eventTime="soon"),
        "job.namespace": run(job=[]),
        "run": {},
    }
    for field, source in [*faults.items(), (None, 5)]:
        response = await log.ingest.post("/api/v1/lineage", json=[run(), source])
        assert (response.status_code, response.json()["line"], response.json()["field"]) == (422, 2, field)
    assert (await log.get("r")).status_code == 404


@asynccontextmanager
async def served(app: Any) -> AsyncIterator[str]:
    server = uvicorn.Server(uvicorn.Config(app, lifespan="off", log_config=None))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        serving = asyncio.create_task(server.serve([listener]))
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            server.should_exit = True
            await serving


@pytest.mark.parametrize("more", [{}, {"compression": "gzip"}])
async def test_run_from_the_real_client_reads_back(rig: Any, more: dict[str, str]) -> None:
    log = await rig()
    run_id, parent_id = (f"018e0000-0000-7000-8000-00000000000{n}" for n in (1, 2))
    parent = parent_run.ParentRunFacet(parent_run.Run(parent_id), parent_run.Job("shop", "all"))
    version = dataset_version_dataset.DatasetVersionDatasetFacet("7")
    async with served((await log.service("ingest")).worker.http_app()) as url:
        transport = {"type": "http", "url": url, "auth": {"type": "api_key", "apiKey": "t"}, **more}
        client = OpenLineageClient(config={"transport": transport})
        for state in (event_v2.RunState.START, event_v2.RunState.COMPLETE):
            event = event_v2.RunEvent(
                eventType=state,
                eventTime=TIME,
                run=event_v2.Run(run_id, {"parent": parent}),
                job=event_v2.Job("shop", "load"),
                outputs=[event_v2.OutputDataset("lake", "orders", facets={"version": version})],
            )
            await asyncio.to_thread(client.emit, event)
        client.close()
    await log.seal()
    await log.settle()
    events = await log.history(run_id, source="archive")
    assert [event["event_type"] for event in events] == ["START", "ebbtide.refs", "COMPLETE"]
    assert events[-1]["refs"] == ["dataset:lake/orders@7"]
    summary = (await log.get(run_id, "")).json()
    assert (summary["status"], summary["workflow"], summary["parent_id"]) == (
        "completed",
        "shop/load",
        parent_id,
    )


def test_type_that_openlineage_does_not_define_is_warned_about_once(warnings_of: Any) -> None:
    assert warnings_of(json.dumps([run(), run(None), run("complete")])) == ""
    assert warnings_of(json.dumps([run("COMPLETED")] * 2)).count("'COMPLETED' is none of START") == 1
