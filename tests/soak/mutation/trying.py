"""Runs a module's tests once for each of its mutants, each time in a fork of one pytest session.

mutmut's own runner starts a session for each mutant, which takes far longer than these tests do.
"""

import gc
import mmap
import os
import signal
import struct
import time

import pytest
from mutmut.mutation.trampoline import set_mutant_under_test

SURVIVED, KILLED = 0, 1
"""A fork's exit codes. Any other means that the mutant was not judged."""
_BROKEN = 2
_LONGEST_WAIT_SECONDS = 300


class Trials:
    """A pytest plugin. It is given the mutants' names for each set of test files, and fills `exit_codes`."""

    def __init__(self, mutants):
        self.exit_codes = {}
        self._mutants = mutants
        self._unmutated_seconds = {}
        self._forked = False
        self._running = mmap.mmap(-1, 4)  # Shared with each fork, which notes there the test that it is at.

    def pytest_runtestloop(self, session):
        for paths, names in self._mutants.items():
            tests = [test for test in session.items if test.path in paths]
            for test in tests:
                started = time.process_time()
                test.ihook.pytest_runtest_protocol(item=test, nextitem=None)
                self._unmutated_seconds[test] = time.process_time() - started
            gc.freeze()  # Or each fork would walk, and so copy, all that it inherited.
            if session.testsfailed or session.testscollected == 0 or self._try("", tests) != SURVIVED:
                pytest.exit(f"{paths[0]} fails without any mutant")
            tests.sort(key=self._unmutated_seconds.get)
            for name in names:
                self.exit_codes[name] = self._try(name, tests)
                if self.exit_codes[name] == KILLED:
                    # The next mutant is on a line nearby, so the same test is likely to kill it.
                    tests.insert(0, tests.pop(*struct.unpack("I", self._running)))
        return True

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_makereport(self, call):
        if self._forked and call.excinfo:
            os._exit(KILLED)

    def _try(self, name, tests):
        if child := os.fork():
            return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        try:
            self._forked = True
            os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
            set_mutant_under_test(name)
            # A mutant that never stops is killed by its use of CPU, which a busy machine does not raise.
            signal.signal(signal.SIGVTALRM, lambda *_: os._exit(KILLED))
            signal.alarm(_LONGEST_WAIT_SECONDS)
            for position, test in enumerate(tests):
                struct.pack_into("I", self._running, 0, position)
                signal.setitimer(signal.ITIMER_VIRTUAL, 0.5 + 5 * self._unmutated_seconds[test])
                test.ihook.pytest_runtest_protocol(item=test, nextitem=None)
            os._exit(SURVIVED)
        finally:
            os._exit(_BROKEN)
