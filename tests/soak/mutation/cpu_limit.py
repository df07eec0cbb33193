"""A pytest plugin for mutants that never stop: a test fails once it takes far more CPU than it did unmutated.

mutmut runs every test unmutated first, in the process that it then forks for each mutant.
"""

import gc
import signal
import time

import pytest

_unmutated_seconds = {}


def pytest_collection_finish():
    gc.freeze()  # Or each fork would walk, and so copy, all that it inherited.


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: _unmutated_seconds.get(item.nodeid, 0))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    started = time.process_time()
    if item.nodeid in _unmutated_seconds:
        signal.signal(signal.SIGVTALRM, lambda *_: pytest.exit("the mutant does not stop", returncode=1))
        signal.setitimer(signal.ITIMER_VIRTUAL, 0.5 + 5 * _unmutated_seconds[item.nodeid])
    try:
        return (yield)
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        _unmutated_seconds.setdefault(item.nodeid, time.process_time() - started)
