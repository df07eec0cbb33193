"""The charts of workflows."""

from tests.services.search.test_searching import filled
from tests.support.rig import execution


async def test_charts_give_runs_failure_rate_and_duration_by_day_and_lead_to_the_runs(rig, visit):
    log = await filled(rig)
    await log.seal(execution("not a run", workflow="billing/daily", kind="job_version"))
    page = await visit(log, "workflows")
    await page.shows("#workflows tr", "billing/daily20150%1 min2 h")
    await page.click("#workflows a", "billing/daily")
    await page.lists("#periods tbody tr", ["2020-02-29 UTC101100%1 min1 min", "2020-01-31 UTC1000%2 h2 h"])
    await page.lists(
        ".legend", ["In allcompleted 1failed 1", "In allfailed 50%", "In allmedian 1 min95th percentile 2 h"]
    )
    edges = "[...document.querySelectorAll('.bars')].map(e => e.getBBox()).map(b => [b.x, b.height])"
    (completed_at, one), (failed_at, other) = await page.evaluate(edges)
    assert completed_at < failed_at and one == other > 0

    await page.evaluate("document.querySelector('.chart svg').focus()")
    await page.press("End", "ArrowLeft")
    await page.shows(".legend", "2020-02-28 UTCcompleted 0failed 0")
    await page.press("End")
    await page.shows(".legend", "2020-02-29 UTCcompleted 0failed 1")
    await page.press("Enter")
    await page.lists("#results td.lead .id", ["order-2"])
    await page.back()
    await page.click(".tabs a", "7 days")
    await page.shows(".empty", "No runs started in this time")
