"""Holds, erasures with their progress, and the audit trail."""

import pytest

from tests.services.pipeline.traces import erase_all, finish, hold
from tests.support.chromium import DESKTOP, PHONE
from tests.support.rig import event

OF_B = {"labels": {"customer": "B"}}


async def with_an_erasure(rig, count=3):
    log = await rig(expire_enabled=True)
    await log.seal([event("held", **OF_B), *(event(f"e{n:02}", **OF_B) for n in range(count))])
    await hold(log, "held")
    await erase_all(log, label="customer:B")
    await log.run("expirer")
    return log


async def test_an_erasure_is_followed_to_its_end_and_into_the_trail(rig, visit):
    log = await with_an_erasure(rig)
    page = await visit(log, "holds")
    assert "1 execution" in await page.shows("#holds tbody tr", "a suit")
    await page.click(".tabs a", "Erasures")
    await page.shows("#erasures tr", "0 of 3 gone, 1 skipped")
    await page.click("#erasures td a")
    await page.shows("#remaining tr", "is yet to be rewritten")
    await finish(log)
    await page.shows("#erasure", "3 of 3 gone")
    await page.lacks("#remaining")
    await page.click("#erasure a", "In the audit trail")
    actions = ["Erasure completed", *["Erasure"] * 3, "Erasure skipped", "Erasure requested"]
    await page.lists("#audit td strong", actions)


@pytest.mark.slow
async def test_the_trail_is_paged_and_filtered_with_a_token_that_only_reads(rig, visit):
    log = await with_an_erasure(rig, 50)
    await log.restart("api", api_tokens="lister:list,auditor:list+audit")
    page = await visit(log, "audit")
    await page.type("[name=token]", "lister", "Enter")
    await page.shows(".notice", "lacks the scope audit")
    await page.click(".notice button", "Use another token")
    await page.type("[name=token]", "auditor", "Enter")
    await page.lists("#audit td strong", ["Erasure"] * 50)
    await page.click(".pager a", "Next page")
    await page.lists("#audit td strong", ["Erasure skipped", "Erasure requested", "Hold"])
    await page.type("[name=execution_id]", " held ", "Enter")
    await page.lists("#audit td strong", ["Erasure skipped", "Hold"])


@pytest.mark.slow
@pytest.mark.parametrize(("size", "scheme"), [(DESKTOP, "light"), (PHONE, "dark")])
async def test_these_views_pass_axe_and_fit_the_screen(rig, visit, size, scheme):
    log = await with_an_erasure(rig)
    (request,) = (await log.api.get("/api/erasures")).json()["erasures"]
    page = await visit(log)
    await page.emulate(size, scheme)
    views = {"erasures": "#erasures", f"erasures/{request['request_id']}": "#remaining", "audit": "#audit"}
    for address, ready in views.items():
        await page.open(address)
        await page.shows(f"{ready} td")
        assert await page.violations() == [], address
        assert await page.evaluate("document.documentElement.scrollWidth") <= size[0], address
