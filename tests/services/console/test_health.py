"""The Health view names what is wrong, links to it, and gives a command."""

import shlex

import pytest
from rich.filesize import decimal as size

from tests.services.pipeline.governed import archive, ended, governed, scheduled_pass
from tests.services.pipeline.traces import erase
from tests.services.pipeline.volume import bulky
from tests.support.chromium import PHONE
from tests.support.rig import event

ODD = '-it\'s "a"  <b>run</b>'


def problem(kind):
    return f".problem[data-kind={kind}]"


async def test_problems_come_and_go_with_their_links_and_commands(rig, visit):
    log = await rig(expire_enabled=True, hot_target_bytes=1000)
    await archive(log, ended(log, "old"))
    await log.seal([event("erased"), *bulky(ODD, 10, None)])
    await log.run("pruner")
    await erase(log, "erased")
    await log.run("expirer")
    status = await log.status()
    (log.folder / "archive").rename(log.folder / "away")

    page = await visit(log, "health")
    await page.shows(problem("archive_unreachable"), "The archive can't be used")
    await page.shows("#totals", "2 sealed1 running, 1 archived")
    await page.shows("#savings", f"Received{size(status['savings']['received_bytes'])}")
    pasted = await page.copied(f"{problem('target_unmet')} .command button")
    assert shlex.split(pasted) == ["ebbtide", "why", "--", ODD]
    (log.folder / "away").rename(log.folder / "archive")
    await page.lacks(problem("archive_unreachable"))

    (pending,) = (each for each in status["problems"] if each["kind"] == "erasure_pending")
    for kind, link in (
        ("target_unmet", "<b>run</b>"),
        ("erasure_pending", pending["part"]),
        ("erasure_pending", pending["request_id"]),
    ):
        await page.click(f"{problem(kind)} a", link)
        await page.shows("h1", link)
        await page.back()


@pytest.mark.slow
async def test_a_silent_run_and_a_braked_policy_can_be_read_on_a_phone(rig, tmp_path, visit):
    log = await governed(rig, tmp_path, retention_hours=0.0001)
    await archive(log, ended(log, "old"))
    await log.seal(bulky(ODD + "x" * 200, 10, None))
    await scheduled_pass(log)
    await log.run("expirer")
    log.clock.offset = 0  # By a moved clock every heartbeat is stale.
    page = await visit(log, "health")
    await page.emulate(PHONE, "dark")
    await page.shows(f"{problem('policy_braked')} .command", "ebbtide policy confirm")
    await page.shows(f"{problem('stuck_execution')} .command", "ebbtide abandon -- ")
    assert await page.violations() == []
    assert await page.evaluate("document.documentElement.scrollWidth") <= PHONE[0]
