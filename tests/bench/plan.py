"""Plans an expiry over a million executions in SQLite views, and fails above a minute or 500 MB."""

import resource
import sys
import tempfile
import time
import uuid
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from itertools import islice
from multiprocessing import get_context
from types import SimpleNamespace

import click
from sqlalchemy import Connection, delete, insert

from ebbtide.domain.summary import Summary
from ebbtide.domain.times import DAY
from ebbtide.policy.parser import parse_policy
from ebbtide.views import tables
from ebbtide.views.database import Views
from ebbtide.views.governance import with_uncounted_refs
from ebbtide.views.migrate import migrate
from ebbtide_expirer.policy_pass import make_plan
from ebbtide_projector.executions import as_json

NOW = 20_000 * DAY
POLICY = b"""
rules:
  - {match: {workflow: "billing/*", status: failed}, keep_at_least: {days: 2555}}
  - {match: {kind: dataset_version}, expire_when: {beyond_newest: 10}}
  - {keep_at_least: {newest: 10}, expire_when: {older_than_days: 30}}
"""


def name(number: int) -> str:
    return str(uuid.UUID(int=number))


def executions(count: int) -> Iterator[dict[str, object]]:
    summary = as_json(Summary(NOW, NOW, "team/workflow", labels={"order": "x" * 200}))
    for n in range(count):
        end = NOW - (count - n) * 1000 * DAY // count
        yield {
            "execution_id": name(n),
            "summary": summary,
            "workflow": f"{'billing' if n % 2000 < 20 else 'team'}/{n % 2000}",
            "kind": "dataset_version" if n % 7 == 0 else "execution",
            "status": "failed" if n % 13 == 0 else "completed",
            "source": "archive",
            "started_at": end,
            "ended_at": end,
            "last_sequence": n + 1,
            "archived_through": n + 1,
            "archived_bytes": 5000,
        }


def pointers(count: int) -> Iterator[dict[str, object]]:
    """Families of ten, in which the parent and each child name each other."""
    for n in range(count):
        if n % 10:
            yield {"source": name(n), "target": name(n - n % 10)}
            yield {"source": name(n - n % 10), "target": name(n)}


def fill(connection: Connection, count: int) -> None:
    migrate(connection)
    connection.execute(delete(tables.progress))
    connection.execute(insert(tables.progress).values(id=1, log_id="log", incarnation="first"))
    connection.execute(insert(tables.holds).values(key="workflow:team/5?", held="workflow", target="team/5?"))
    for table, rows in ((tables.executions, executions(count)), (tables.pointers, pointers(count))):
        while some := list(islice(rows, 10_000)):
            connection.execute(insert(table), some)


def measure(url: str) -> tuple[float, float, float, dict[str, int]]:
    bus = SimpleNamespace(identity=SimpleNamespace(log_id="log", incarnation="first"))
    context = SimpleNamespace(bus=bus, clock=SimpleNamespace(now=lambda: NOW))
    started, cpu_before = time.perf_counter(), time.process_time()
    with closing(Views(url)) as views:
        assert not views.run_now(with_uncounted_refs)
        plan = views.run_now(make_plan, context, parse_policy(POLICY, "the policy"), {})
    seconds, cpu = time.perf_counter() - started, time.process_time() - cpu_before
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return seconds, cpu, peak / 1e6, {verdict: plan.total(verdict) for _, verdict in plan.counts}


@click.command(help=__doc__)
@click.option("--executions", "count", default=1_000_000, show_default=True)
def main(count: int) -> None:
    # The plan gets a process of its own, so that the peak is not that of filling the views.
    with tempfile.TemporaryDirectory() as folder, ProcessPoolExecutor(1, get_context("spawn")) as pool:
        url = f"sqlite:///{folder}/views.db"
        with closing(Views(url, writable=True)) as views:
            views.run_now(fill, count)
        seconds, cpu, megabytes, verdicts = pool.submit(measure, url).result()
    click.echo(
        f"{count:,} executions: {seconds:.1f} s ({cpu:.1f} s of CPU), peak {megabytes:.0f} MB; {verdicts}"
    )
    if seconds >= 60 or megabytes >= 500:
        raise click.ClickException("a plan must take under a minute and 500 MB")


if __name__ == "__main__":
    main()
