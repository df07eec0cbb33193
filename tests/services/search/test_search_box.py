"""The routes behind the console's search: free text, counts, downloads, periods and odd ids."""

import csv
import io
import json
from urllib.parse import quote

import pytest

from ebbtide.views import matching
from ebbtide_api import search
from tests.services.search.test_searching import filled, found, get, run
from tests.support.rig import execution

ODD = [
    *run("Ünï-[1]*", "2019-01-01T00:00", workflow="Étape 100%", labels={"workflow_id": "wf 7"}),
    *run(
        "=cmd|x", "2019-01-02T00:00", "2019-01-02T00:05", workflow="a_b", labels={"at": "10:30", "s ": " t"}
    ),
]


@pytest.mark.parametrize("where", ["sqlite", "postgresql"])
async def test_free_text_finds_parts_of_ids_and_names_and_labels_whatever_the_spaces(
    rig, request, where, monkeypatch
):
    monkeypatch.setattr(matching, "_MOST_IDS", 2)
    elsewhere = {"database_url": request.getfixturevalue("postgres_url")} if where == "postgresql" else {}
    log = await filled(rig, **elsewhere)
    await log.seal(ODD)
    for text, ids in {
        " order-1\t": "order-1",
        "-2": "job-2 order-2",
        "BILL": "order-2 order-1",
        "billing  daily": "order-2 order-1",
        "daily billing": "",
        " k : v ": "order-1",
        "at:10:30": "=cmd|x",
        "s : t": "=cmd|x",
        "status: Failed": "order-2",
        "parent_id:order-2": "job-2 job-1",
        "wf 7": "Ünï-[1]*",
        "éTAPE 100%": "Ünï-[1]*",
        "üNÏ-[1]*": "Ünï-[1]*",
        "ü?": "",
        "ü.": "",
        "%": "Ünï-[1]*",
        "_": "=cmd|x",
        "d": "odd order-2 order-1 =cmd|x",
    }.items():
        assert await found(log, f"q={quote(text)}") == ids, text
        assert await get(log, f"/api/count?q={quote(text)}") == {"count": len(ids.split()), "more": False}
    assert await found(log, "q=l&sort=duration&order=asc") == "order-2 job-1 order-1 job-2"
    assert await found(log, "q=o&sort=ended") == "odd job-1 order-2 order-1 job-2"
    assert await found(log, "q=status:failed&status=completed") == ""
    assert await found(log, "q=order&status=failed") == "order-2"
    assert (await log.api.get("/api/executions?q=%00")).status_code == 400


async def test_a_download_has_every_page_and_a_spreadsheet_runs_none_of_it(rig, monkeypatch):
    monkeypatch.setattr(search, "MAX_SUMMARIES", 2)
    monkeypatch.setattr(search, "MAX_COUNTED", 6)
    log = await filled(rig)
    await log.seal(ODD)
    lines = (await log.api.get("/api/download?format=jsonl&sort=duration")).text.splitlines()
    assert " ".join(json.loads(line)["execution_id"] for line in lines) == await found(log, "sort=duration")
    assert len(lines) == 7 and await get(log, "/api/count") == {"count": 6, "more": True}
    text = (await log.api.get("/api/download?q=cmd")).content.decode("utf-8-sig")
    [row] = csv.DictReader(io.StringIO(text))
    assert (row["execution_id"], row["duration_seconds"], row["parent_id"]) == ("'=cmd|x", "300.0", "")
    assert json.loads(row["labels"]) == {"at": "10:30", "s ": " t"}
    assert (await log.api.get("/api/download?worklfow=x")).status_code == 400


async def test_statistics_group_by_the_period_in_which_an_execution_started(rig):
    log = await filled(rig)
    for period, starts in {
        "hour": {"2020-01-31T23": 1, "2020-02-29T10": 1, "2020-02-29T11": 1},
        "day": {"2020-01-31T00": 1, "2020-02-29T00": 2},
        "week": {"2020-01-27T00": 1, "2020-02-24T00": 2},
        "month": {"2020-01-01T00": 1, "2020-02-01T00": 2},
    }.items():
        answer = await get(log, f"/api/stats?to=2020&period={period}")
        assert {each["start"][:13]: each["executions"] for each in answer["by_period"]} == starts
    assert "by_period" not in await get(log, "/api/stats")


async def test_versions_of_jobs_and_datasets_can_be_left_out(rig):
    log = await rig()
    kinds = {"a": None, "b": "task", "c": "job_version", "d": "dataset_version"}
    await log.seal([each for key, kind in kinds.items() for each in execution(key, kind=kind)])
    assert await found(log, "versions=false") == "b a"
    assert await found(log, "versions=true") == "d c b a"
    assert (await get(log, "/api/stats?versions=false"))["total"]["executions"] == 2


async def test_an_id_that_no_path_can_hold_is_read_from_the_query(rig):
    log = await rig()
    await log.seal([*execution(".."), *execution("-"), *execution("a%2Fé")])
    for path in ("executions/{}", "executions/{}/events", "why/{}"):
        for segment, query, meant in (("-", "..", ".."), ("-", "", "-"), ("%2E%2E", "-", "..")):
            assert (await get(log, f"/api/{path.format(segment)}?id={query}"))["execution_id"] == meant
    assert (await get(log, f"/api/executions/-?id={quote('a%2Fé')}"))["execution_id"] == "a%2Fé"
