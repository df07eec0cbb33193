"""Contrast and labels by axe-core, a phone's width, and the keyboard."""

from datetime import UTC, datetime

import pytest

from tests.services.console.runs import checkout
from tests.services.pipeline.traces import erase_all, hold
from tests.support.chromium import DESKTOP, PHONE
from tests.support.rig import execution

START = datetime(2020, 3, 4, 12, tzinfo=UTC)
UUID = "7e00b341-c579-4bb5-9e28-810d34ef4329"
VIEWS = {
    "executions?label=region:eu": "#results td",
    f"executions/{UUID}": "#failure .message",
    "workflows": "#workflows td",
    "health": "#parts svg",
    "holds": "#holds td",
    "erasures": "#erasures td",
    "audit": "#audit td",
    "facts": ".fact",
}
SLOW = pytest.mark.slow


@pytest.mark.parametrize(
    ("size", "scheme"),
    [
        (DESKTOP, "light"),
        pytest.param(PHONE, "dark", marks=SLOW),
        pytest.param(DESKTOP, "dark", marks=SLOW),
        pytest.param((320, 568), "light", marks=SLOW),
        pytest.param((920, 1200), "light", marks=SLOW),
        pytest.param((1090, 700), "light", marks=SLOW),
    ],
)
async def test_every_view_passes_axe_and_fits_the_screen(rig, visit, size, scheme):
    log, eu = await rig(expire_enabled=True), {"region": "eu"}
    await log.seal(
        [
            *checkout(UUID, START, "failed", child="x" * 300, labels=eu),
            *checkout("x" * 300, START, workflow="w" * 200, parent_id=UUID, labels=eu | {"k": "v" * 300}),
            *(
                each
                for end in (None, "cancelled", "abandoned")
                for each in execution(f"is {end}", 1, end, labels=eu)
            ),
            *execution("erased"),
        ]
    )
    await log.settle()
    await hold(log, UUID)
    await erase_all(log, ["erased"])
    await log.run("expirer")
    page = await visit(log)
    await page.emulate(size, scheme)
    background = await page.until("getComputedStyle(document.querySelector('header')).backgroundColor")
    assert (background == "rgb(255, 255, 255)") == (scheme == "light")
    for address, ready in VIEWS.items():
        await page.open(address)
        await page.shows(ready)
        await page.lacks(".loading, [aria-busy=true]")
        if ready == "#results td":
            await page.click("#more-filters")
            lines = await page.evaluate(
                f"document.querySelector('#results a[href$=\"{UUID}\"]').getClientRects().length"
            )
            assert lines <= (1 if size in (DESKTOP, PHONE) else 2)
        assert await page.violations() == [], address
        assert await page.evaluate("document.documentElement.scrollWidth") <= size[0], address


@pytest.mark.slow
async def test_a_run_is_found_and_read_with_the_keyboard_alone(rig, visit):
    log = await rig()
    await log.seal(checkout("order", START, "failed"))
    page = await visit(log)

    async def tab_to(selector):
        for _ in range(40):
            await page.press("Tab")
            if await page.evaluate(f"document.activeElement.matches('{selector}')"):
                assert await page.evaluate("getComputedStyle(document.activeElement).outlineStyle") == "solid"
                return
        raise AssertionError(f"Tab never reaches {selector}")

    await page.shows("#results td")
    await tab_to(".skip")
    await page.press("/")
    await page.call("Input.insertText", text="check")
    await page.press("Enter")
    await page.until("document.title.startsWith('check') && !document.querySelector('[aria-busy=true]')")
    await tab_to("td.lead a")
    await page.press("Enter")
    await page.shows("#body pre")
    await tab_to("[role=listbox]")
    await page.press("End")
    await page.shows("#body pre", "insufficient funds")
    await tab_to("#body pre")
