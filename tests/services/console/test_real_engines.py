"""The timeline and the failure of a run that a real engine has made."""

import asyncio
from urllib.parse import quote

import pytest

from tests.support.engines import Collected, running_engine

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1200)]


@pytest.mark.parametrize(
    ("kind", "step", "failure"),
    [
        ("dbos", "double completed", "ValueError: out of stock"),
        ("prefect", "double", "ValueError: out of stock"),
        ("dagster", "breaks failed", "ValueError: out of stock"),
        # Airflow keeps an error in its log files, and not in its database.
        ("airflow", "breaks failed", "The step breaks failed"),
    ],
)
async def test_a_failed_run_shows_its_steps_and_why(rig, visit, postgres_url, kind, step, failure):
    with running_engine(kind, postgres_url) as engine:
        runs = await asyncio.to_thread(engine.work)
    source = await Collected.open(rig, kind, postgres_url)
    await source.archive()
    page = await visit(source.log, f"executions/{quote(runs['failed'], safe='')}")
    await page.shows("#timeline [role=listitem]", step)
    await page.shows("#failure", failure)
