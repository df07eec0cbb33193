"""A support engineer's jobs, on the public exports of real tools."""

import csv
import io
import json
from decimal import Decimal
from urllib.parse import quote

import pytest

from ebbtide.importers.files.options import ImportOptions
from ebbtide.importers.files.staged_file import stage
from tests.services.pipeline.traces import erase_all, hold
from tests.support.chromium import PHONE
from tests.system.test_real_log import COLUMNS
from tests.unit.importers.test_real_files import DATA, NEEDED, published, source_objects

IDS, STEPS = "#results td.lead .id", "#timeline [role=listitem] .name"
FAILED, RETRY = "7e00b341-c579-4bb5-9e28-810d34ef4329", "15e13ed4-880a-4557-96c6-0116e3d07b8d"

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not DATA.exists(), reason="the public event logs are not beside this checkout"),
]


async def imported(rig, names):
    log = await rig(expire_enabled=True)
    for name in names:
        with stage(str(DATA / name), NEEDED.get(name, ImportOptions())) as staged:
            lines = b"".join(batch.lines for batch in staged.batches)
        (await log.ingest.post("/api/events", content=lines)).raise_for_status()
    await log.seal()
    await log.settle()
    return log


async def test_runs_of_temporal_airflow_and_noetl_are_found_explained_and_followed(rig, visit):
    log = await imported(rig, published())
    await hold(log, FAILED)
    page = await visit(log)
    await page.type("[name=q]", " Retry workflow ", "Enter")
    await page.lists(IDS, [RETRY, FAILED])
    await page.click(IDS, FAILED)
    await page.lists("#failure .message", ["failing on attempt 2"])
    await page.shows("#storage", "Read fromThe archive")
    await page.shows("#retention .hold", "a suit")
    await page.click("#to-end")
    await page.shows("#event h3", "WorkflowExecutionFailed")
    last = source_objects("temporal/ui-old-failed-descending.json")[-1]
    assert json.loads(await page.copied("#body button", "Copy body"), parse_float=Decimal) == last
    assert await page.violations() == []
    await page.click("#related a", RETRY)
    await page.shows("#related", f"Continued from{FAILED}")

    await page.open("executions/9a44eb45-aedc-4183-9ed2-63b4e2a799f2")
    await page.shows("#failure .message", "simulated failure")
    await page.lists(STEPS, ["Started", "ITestChild", "Failed"])
    await page.shows("#related a", "7fd59b3e-6eae-4a4d-944b-49cde9f2187e")
    await page.open("executions/ea93ef88-b551-4627-9004-5196b64307e5")
    await page.shows("#failure", "timed out")
    await page.shows("#timeline [data-tone=unfinished]", "LongActivity")

    await page.open("executions/01936893-9751-7a91-a2a0-a51101a3970c")
    await page.lists(
        STEPS, ["START", "airflow/BQ.upload", "airflow/BQ.copy", "airflow/BQ.download", "COMPLETE"]
    )
    await page.click("#timeline a", "BQ.copy")
    await page.shows("#related", "Parent01936893-9751-7a91-a2a0-a51101a3970c")
    await page.click("#related li a", "dataset:")
    await page.shows("#outcome", "dataset_version")

    await page.open("executions/real?find=543942402780693278")
    await page.shows("#body pre", '"event_id": 543942402780693278,')
    await page.shows("#timeline [role=listitem]", "fetch_posts completed 56.3 s")
    await erase_all(log, ["real"])
    await page.shows("#gone", "erased")


async def test_every_real_execution_opens_with_all_its_events_and_fits_a_phone(rig, visit):
    log = await imported(rig, published())
    page = await visit(log)
    await page.emulate(PHONE, "dark")
    for run in (await log.api.get("/api/executions?versions=false")).json()["executions"]:
        key = run["execution_id"]
        await page.open(f"executions/{quote(key, safe='')}")
        await page.lists("h1", [key])
        await page.shows("#event-count[role]", f"{len(await log.history(key))} event")
        await page.shows("#timeline [role=listitem]")
        assert await page.evaluate("document.documentElement.scrollWidth") == PHONE[0], key


async def test_the_helpdesk_log_is_charted_searched_and_downloaded_from_a_real_system(
    system, browser, tmp_path
):
    up = system("--archive", "--prune", archive_layout="packed", archive_interval_secs=1)
    up.cli("import", DATA / "csv/helpdesk.csv", *COLUMNS.split(), "--workflow", "helpdesk")
    up.wait_for(lambda: up.api.get("/api/status").json()["executions"]["archived"] == 3804, timeout=200)
    with (DATA / "csv/helpdesk.csv").open(newline="") as file:
        cases = {row["CaseID"] for row in csv.DictReader(file)}
    async with browser.page(up.endpoints["api"], tmp_path) as page:
        await page.open("workflows/helpdesk")
        await page.shows("#totals", "Runs3,804")
        months = await page.texts("#periods td[data-title=Runs]")
        assert sum(map(int, months)) == 3804 and len(months) > 30
        assert await page.violations() == []
        await page.click("#totals a", "3,804")
        await page.shows("#results", "3,804 executions")
        sheet = (await page.downloaded("#download-csv", "executions.csv")).decode("utf-8-sig")
        assert sorted(row["execution_id"] for row in csv.DictReader(io.StringIO(sheet))) == sorted(cases)
        await page.type("[name=q]", " 2 ", "Enter")
        await page.click("#exact a")
        await page.shows("#outcome", "Duration2 dStarted2012-04-03 16:55:38 UTC")
        await page.lists(STEPS, ["1", "8", "6"])
        await page.click("header nav a", "Health")
        await page.lists("#problems h2", ["No problems"])
        await page.shows("#totals", "3,804 sealed0 running, 3,804 archived")

        up.pause("api")
        await page.lists("#problems h2", ["Health is unknown"])
        await page.shows("#freshness", "Not live")
        up.resume("api")
        await page.lists("#freshness", ["Live"])
        up.stop()
        await page.lists("#freshness", ["Offline"])
        await page.lacks("#problems", "No problems")
