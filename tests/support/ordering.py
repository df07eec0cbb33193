"""Starts the modules with long tests first, so that no worker is left alone with one at the end."""

from itertools import groupby

import pytest

LONG = (
    "tests/soak/crashes/",
    "tests/system/",
    "tests/system/deploy/",
    "tests/contract/bus/test_failures",
    "tests/services/cli/test_commands",
)


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    """Each worker is dealt an equal run of the list, and an idle one steals from the end of another's."""
    workers = getattr(config, "workerinput", {}).get("workercount", 1)
    if workers == 1:
        return
    long = [item for item in items if item.nodeid.startswith(LONG)]
    rest = [item for item in items if not item.nodeid.startswith(LONG)]
    runs = [[] for _ in range(workers)]
    for number, (_, module) in enumerate(groupby(long, lambda item: item.path)):
        runs[number % workers] += module
    left = len(items)
    for number, run in enumerate(runs):
        room = max(0, left // (workers - number) - len(run))
        run += rest[:room]
        rest, left = rest[room:], left - len(run)
    items[:] = [item for run in runs for item in run] + rest
