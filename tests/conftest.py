"""Makes the servers' fixtures available to every test."""

import gc

pytest_plugins = [
    "tests.support.ordering",
    "tests.support.folders",
    "tests.support.nats",
    "tests.support.system",
    "tests.support.postgres",
    "tests.support.s3",
    "tests.support.proxy",
    "tests.support.gcs",
    "tests.support.azure",
    "tests.support.rig",
]


def pytest_collection_finish():
    """Every test module is loaded by now, and walking them all would take a sixth of the run."""
    gc.freeze()
    gc.set_threshold(20_000, 20, 20)
