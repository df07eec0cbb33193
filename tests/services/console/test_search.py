"""Finding executions in the console, and coming back to them."""

import csv
import io
import json

import pytest

from ebbtide.domain.filters import FILTERS
from tests.services.search.test_searching import filled
from tests.support.rig import event, execution

IDS = "#results td.lead .id"
MARKUP = "<img src=x onerror=alert(1)>/é?#%"
ODD_IDS = ("..", MARKUP, " two  spaces ", "a/events", "%2F", "__proto__", "\u202eabc", "9007199254740993")


@pytest.mark.parametrize(
    "visited", [ODD_IDS[:2], pytest.param(ODD_IDS[2:], marks=pytest.mark.slow)], ids=["two", "more"]
)
async def test_any_id_has_an_address_that_survives_reload_and_back(rig, visit, visited):
    log = await rig()
    await log.seal([event(key, MARKUP, workflow=key, labels={MARKUP: key}, body=MARKUP) for key in ODD_IDS])
    page = await visit(log)
    for key in visited:
        await page.click(IDS, key)
        await page.shows("#body pre", json.dumps(MARKUP))
        assert await page.texts("h1") == [key]
        await page.reload()
        await page.shows("#storage", "1 event in 1 part")
        assert await page.copied(".title button") == key
        assert await page.evaluate("document.querySelectorAll('main img').length") == 0
        await page.back()
    await page.lists(f"{IDS} .space", [" "] * 6)
    assert await page.evaluate(f"document.querySelector('{IDS} .unseen').dataset.code") == "U+202E"
    await page.open("executions/a/events")
    await page.shows(".crumbs", "a/events")
    await page.open("executions/100%")
    await page.shows("#unknown")
    await page.open("constructor")
    await page.shows("h1", "No such page")


async def test_one_box_and_every_filter_narrow_the_search(rig, visit):
    log = await filled(rig)
    await log.append([event("unsealed")])
    page = await visit(log)
    await page.shows("#results", "1 unsealed event")
    for text, ids in {
        " Billing  daily ": ["order-2", "order-1"],
        "k : v": ["order-1"],
        "ob-": ["job-2", "job-1"],
    }.items():
        await page.type("[name=q]", text, "Enter")
        await page.lists(IDS, ids)
    await page.type("[name=q]", " unsealed\u00a0", "Enter")
    await page.shows("h1", "unsealed")
    await page.back()
    await page.lists(IDS, ["job-2", "job-1"])
    assert await page.evaluate("document.querySelector('[name=q]').value") == "ob-"
    await page.type("[name=q]", "nothing like it", "Enter")
    await page.shows("#results", "No execution matches")

    await page.click("a.clear")
    await page.click("th a", "Duration")
    await page.lists(IDS, ["odd", "order-1", "job-1", "order-2", "job-2"])
    await page.click("th a", "Duration")
    await page.lists(IDS, ["order-2", "job-1", "order-1", "odd", "job-2"])
    await page.click("#results a.label", "k:v")
    await page.lists(IDS, ["order-1"])
    await page.click("a.chip", "k:v")
    await page.lacks("a.chip")
    await page.click(".toggle", "failed")
    await page.lists(IDS, ["order-2"])
    await page.click(".toggle", "cancelled")
    await page.lists(IDS, ["order-2", "job-1"])

    await page.click("#more-filters")
    offered = await page.evaluate("[...document.querySelectorAll('#fields [name]')].map(e => e.name)")
    assert {each.name for each in FILTERS} - set(offered) == {"status"}
    await page.choose("[name=source]", "archive")
    await page.type("[name=from]", " 2020-02-29 10:30:00 UTC", "Enter")
    await page.lists(IDS, ["job-1"])
    await page.reload()
    await page.lists(IDS, ["job-1"])
    await page.click("#more-filters")
    await page.type("[name=min_seconds]", "soon", "Enter")
    await page.shows("[role=alert]", "min_seconds must be a number")
    await page.lacks(IDS)


@pytest.mark.slow
async def test_a_long_result_is_paged_and_counted_and_downloads_whole(rig, visit):
    log = await rig()
    ids = [f"={n:03}" for n in range(110, 0, -1)]
    await log.seal([each for key in ids for each in execution(key, workflow="many")] + execution("other"))
    page = await visit(log, "executions?workflow=many")
    await page.shows("#results .card-head", "110 executions")
    for link, shown in (("Next", ids[50:100]), ("Next", ids[100:]), ("Previous", ids[50:100])):
        await page.click(".pager a", link)
        await page.lists(IDS, shown)
    await page.click(IDS, ids[95])
    await page.shows("h1", ids[95])
    await page.back()
    await page.until("scrollY > 500")
    lines = (await page.downloaded("#download-jsonl", "executions.jsonl")).splitlines()
    assert [json.loads(line)["execution_id"] for line in lines] == ids
    sheet = (await page.downloaded("#download-csv", "executions.csv")).decode("utf-8-sig")
    assert [row["execution_id"] for row in csv.DictReader(io.StringIO(sheet))] == [f"'{key}" for key in ids]
