"""The timeline and the failure of a run that a real engine has made."""

import asyncio
from urllib.parse import quote

import pytest

from tests.support.engines import Collected, running_engine

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1200)]


@pytest.mark.parametrize(("kind", "steps"), [("dbos", ["double"]), ("dagster", ["double", "breaks"])])
async def test_a_failed_run_shows_its_steps_and_why(rig, visit, postgres_url, kind, steps):
    with running_engine(kind, postgres_url) as engine:
        runs = await asyncio.to_thread(engine.work)
    source = await Collected.open(rig, kind, postgres_url)
    await source.archive()
    page = await visit(source.log, f"executions/{quote(runs['failed'], safe='')}")
    await page.lists("#timeline [role=listitem] .name", steps)
    await page.shows("#failure", "ValueError: out of stock")
