"""Times the console in Chromium, over a million archived executions. Fails if a goal is missed."""

import asyncio
import tempfile
from contextlib import closing
from pathlib import Path
from statistics import median, quantiles

import click

from tests.bench.peer.filling import send
from tests.bench.peer.report import Row, as_table, machine
from tests.bench.peer.searching import grow
from tests.support.chromium import chromium
from tests.support.system import System

_REPEATS, _EVENTS = 3, 100_000
_SETTINGS = {"archive_layout": "packed", "snapshot_interval_secs": 10**7}
SEARCHES = (
    "",
    "status=failed&sort=duration",
    "workflow=billing/job-0&from=2024-06&to=2024-06",
    "q=billing",
    "q=tenant:2",
    "q=0001-parent-3",
    "q=none",
    "q=none&sort=duration",
    "q=nöne",
)
# A timer that is set within a frame's callback runs once that frame is drawn.
_WATCH = """
window.longest = 0;
new PerformanceObserver(list => list.getEntries().forEach(task => longest = Math.max(longest, task.duration)))
    .observe({type: "longtask"});
window.drawn = new Promise(done => new MutationObserver((_, observer) => {
    if (!(%s)) return;
    observer.disconnect();
    requestAnimationFrame(() => setTimeout(() => done(performance.now())));
}).observe(document, {childList: true, characterData: true, subtree: true}));
"""
_SCROLL = """(async list => {
    const frames = [];
    list.scrollIntoView();
    for (let n = 0, last = await new Promise(requestAnimationFrame); n < 200; n++) {
        list.scrollTop += n % 10 ? 150 : list.scrollHeight / 25;
        const now = await new Promise(requestAnimationFrame);
        frames.push(now - last);
        last = now;
    }
    return frames;
})(document.querySelector("%s"))"""


def build(data_dir, count):
    grow(data_dir, count)
    with closing(System(data_dir, [], _SETTINGS).start()) as system:
        steps = ({"event_type": f"step-{n % 7}", "body": {"n": n, "text": "x" * 100}} for n in range(_EVENTS))
        send(system, [{"execution_id": "long", **step} for step in steps])
        body = [{"number": 2**63 + n, "name": f"n{n}"} for n in range(64_000)]
        send(system, [{"execution_id": "large", "event_type": "result", "body": body}])
        system.cli("seal")
        system.stop()


async def _opened(browser, url, address, ready, scrolled=None):
    """In a tab with an empty cache: the time until drawn, the longest task, and a scroll's frames."""
    async with browser.page(url, tempfile.gettempdir()) as page:
        await page.call("Page.enable")
        await page.call("Page.addScriptToEvaluateOnNewDocument", source=_WATCH.replace("%s", ready))
        await page.open(address)
        milliseconds = await page.until("window.drawn")
        frames = await page.evaluate(_SCROLL.replace("%s", scrolled)) if scrolled else None
        return milliseconds, await page.evaluate("longest"), frames


async def measure(browser, url):
    rows = []
    for query in SEARCHES:
        found = "#results .empty" if query.startswith("q=n") else "#results td"
        tries = [
            (await _opened(browser, url, f"executions?{query}", f"document.querySelector('{found}')"))[0]
            for _ in range(_REPEATS)
        ]
        rows.append(Row(f"The first page of `{query or 'all'}`", "ms", median(tries), at_most=1000))
    counted = f"document.querySelector('#event-count')?.textContent == '{_EVENTS:,} events'"
    for name, key, ready, scrolled in (
        (f"{_EVENTS:,} events", "long", counted, ".events"),
        ("A body of 3 MB", "large", "document.querySelector('#body pre')", "#body pre"),
    ):
        milliseconds, longest, frames = await _opened(browser, url, f"executions/{key}", ready, scrolled)
        rows += [
            Row(f"{name}: drawn", "ms", milliseconds),
            Row(f"{name}: the longest freeze", "ms", longest, at_most=250),
            Row(
                f"{name}: a frame of a scroll, 95th percentile", "ms", quantiles(frames, n=20)[-1], at_most=50
            ),
        ]
    return rows


@click.command(help=__doc__)
@click.option("--executions", "count", default=1_000_000, show_default=True)
@click.option("--data-dir", type=Path, help="Build the log here and keep it; if it is there, use it again.")
def main(count, data_dir):
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        data_dir = data_dir or Path(scratch, "log")
        if not data_dir.exists():
            build(data_dir, count)
        with closing(System(data_dir, [], _SETTINGS).start()) as system, chromium(scratch) as browser:
            total = system.api.get("/api/status").json()["executions"]["total"]
            rows = asyncio.run(measure(browser, system.endpoints["api"]))
            system.stop()
    click.echo(f"{total:,} executions, on {machine()}\n{as_table(rows)}")
    if any(row.met is False for row in rows):
        raise click.ClickException("a goal was missed")


if __name__ == "__main__":
    main()
