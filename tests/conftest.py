"""Makes the servers' fixtures available to every test."""

import gc

pytest_plugins = [
    "tests.ordering",
    "tests.servers.folders",
    "tests.servers.nats",
    "tests.servers.system",
    "tests.servers.postgres",
    "tests.servers.s3",
    "tests.servers.proxy",
    "tests.servers.gcs",
    "tests.servers.azure",
    "tests.servers.rig",
]


def pytest_collection_finish():
    """Every test module is loaded by now, and walking them all would take a sixth of the run."""
    gc.freeze()
    gc.set_threshold(20_000, 20, 20)
