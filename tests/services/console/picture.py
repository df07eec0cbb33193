"""Takes the README's picture of the console, on a real `ebbtide up` with made-up runs."""

import asyncio
import tempfile
from contextlib import closing
from datetime import UTC, datetime, timedelta
from pathlib import Path

from tests.services.console.runs import checkout
from tests.support.chromium import chromium
from tests.support.system import System

PICTURE = Path(__file__).parents[3] / "docs/images/console.png"


async def take(browser, url, folder):
    async with browser.page(url, folder) as page:
        await page.call("Emulation.setScrollbarsHidden", hidden=True)
        await page.emulate((1320, 1180))
        await page.open("executions/order-1043?only=failures")
        await page.shows("#retention", "Rule")
        await page.shows("#related .badge")
        await page.lists("#freshness", ["Live"])
        PICTURE.write_bytes(await page.picture())


def main():
    start = datetime.now(UTC) - timedelta(days=400)
    labels = {"customer": "c-1077", "region": "eu"}
    events = checkout("order-1043", start, "failed", child="fraud-1043", labels=labels, refs=["prices@12"])
    events += checkout("fraud-1043", start, workflow="fraud-check", parent_id="order-1043", pace=0.15)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        policy = Path(scratch, "policy.yaml")
        policy.write_text("rules: [{name: seven years, expire_when: {older_than_days: 2555}}]")
        settings = {"log": "shop", "policy_file": policy, "expire_enabled": True, "prune_interval_secs": 1}
        with closing(System(Path(scratch, "data"), ["--archive", "--prune"], settings).start()) as up:
            up.ingest.post("/api/events", json=events).raise_for_status()
            up.cli("seal")
            up.cli("hold", "place", "order-1043", "--reason", "chargeback 2291", "--by", "legal")
            up.wait_for(lambda: up.api.get("/api/executions/order-1043").json()["source"] == "archive")
            with chromium(Path(scratch, "profile")) as browser:
                asyncio.run(take(browser, up.endpoints["api"], scratch))
            up.stop()


if __name__ == "__main__":
    main()
