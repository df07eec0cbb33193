"""Runs NATS and every service on this machine, each a process, and restarts one that dies."""

import math
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from typing import Self

from ebbtide.domain.errors import EbbtideError, UsageError
from ebbtide.local.data_dir import Endpoints, claim, write_endpoints
from ebbtide.local.launcher import Launcher
from ebbtide.local.nats_binary import find_nats_server
from ebbtide.local.nats_server import nats_command, nats_is_ready
from ebbtide.local.plan import NATS, NATS_MONITOR, OWN_SERVER_NAME, LocalPlan, without_credentials
from ebbtide.local.processes import Process, ProcessGroup, prefixed
from ebbtide.local.supervised import Supervised, service_is_ready

_TICK_SECONDS = 0.05
_REMIND_SECONDS = 15.0
_TRIES_AT_START = 3
_BAD_SETTINGS = 2


def _to_stderr(line: str) -> None:
    print(line, file=sys.stderr, flush=True)


class Supervisor:
    """Runs a local system.

    Entering returns once everything is ready; leaving stops the services, and then NATS.
    """

    endpoints: Endpoints

    def __init__(
        self,
        plan: LocalPlan,
        write: Callable[[str], object] = _to_stderr,
        ready_within_seconds: float = math.inf,
    ) -> None:
        self.plan = plan
        self._write = prefixed(write)
        self._ready_within_seconds = ready_within_seconds
        self._children: list[Supervised] = []
        self._stopping = threading.Event()

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            stack.enter_context(self.nats_only())
            launcher = stack.enter_context(closing(Launcher(self._group, self.plan.environ)))
            self._initialise(launcher)
            stack.callback(lambda: self._group.stop(c.process for c in self._children if c.name != NATS))
            for service in self.plan.services:
                spawn = partial(launcher.spawn, service, ["run", service], self.plan.environ_of(service))
                probe = partial(service_is_ready, self.plan.ports[service])
                self._children.append(Supervised(spawn, probe, self._report))
            self._await_ready()
            self._publish()
            self._watcher = threading.Thread(target=self._watch, daemon=True)
            self._watcher.start()
            stack.callback(self._watcher.join)
            stack.callback(self._stopping.set)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def wait(self) -> None:
        """Blocks until a signal handler raises."""
        while self._watcher.is_alive():
            time.sleep(0.2)
        raise EbbtideError("the supervisor failed, so everything is being stopped")

    @contextmanager
    def nats_only(self) -> Iterator[str]:
        """Holds the data folder and runs its NATS, unless the settings name another. Yields the URL."""
        plan = self.plan
        with claim(plan.data_dir) as lock, ProcessGroup(self._report, lock) as self._group:
            plan.check_ports()
            for note in plan.notes:
                self._report("up", note)
            try:
                if NATS in plan.ports:
                    self._start_nats(plan.ports[NATS], plan.ports[NATS_MONITOR])
                self._deadline = time.monotonic() + self._ready_within_seconds
                self._await_ready()
                yield plan.settings.nats_url
            finally:
                self._group.stop(child.process for child in self._children)
                self._children = []

    def _start_nats(self, port: int, monitor_port: int) -> None:
        program = find_nats_server(self.plan.settings.nats_server, self.plan.environ)
        command = nats_command(
            program, self.plan.data_dir / NATS, port, monitor_port, f"server_name: {OWN_SERVER_NAME}"
        )
        spawn = partial(self._group.spawn, NATS, command, self.plan.environ)
        self._children.append(Supervised(spawn, partial(nats_is_ready, port), self._report))

    def _initialise(self, launcher: Launcher) -> None:
        init = launcher.spawn("init", ["init"], self.plan.environ)
        self._await(lambda: [] if init.exit_code is not None else [init.name])
        if init.exit_code:
            self._report("up", f"for this folder, `init` and `restore` take --data-dir {self.plan.data_dir}")
            raise _failure(init)

    def _await_ready(self) -> None:
        self._await(lambda: [child.name for child in self._children if not child.ready])

    def _await(self, pending: Callable[[], list[str]]) -> None:
        remind_at = time.monotonic() + _REMIND_SECONDS
        while names := ", ".join(pending()):
            time.sleep(_TICK_SECONDS)
            if time.monotonic() > self._deadline:
                raise EbbtideError(f"not ready after {self._ready_within_seconds:g} s: {names}")
            if time.monotonic() > remind_at:
                self._report("up", f"still waiting for {names}")
                remind_at += _REMIND_SECONDS
            for child in self._children:
                child.tend()
                code = child.process.exit_code
                if code is not None and (code == _BAD_SETTINGS or child.deaths >= _TRIES_AT_START):
                    raise _failure(child.process)

    def _watch(self) -> None:
        unwritten = False
        while not self._stopping.wait(_TICK_SECONDS):
            for child in self._children:
                child.tend()
            if self._pids() != self.endpoints.pids:
                try:
                    self._publish()
                    unwritten = False
                except OSError as error:
                    # A full disk is no reason to stop the services that would empty it.
                    if not unwritten:
                        self._report("up", f"endpoints.json is out of date until it can be written: {error}")
                    unwritten = True

    def _pids(self) -> dict[str, int]:
        return {child.name: child.listed_pid for child in self._children}

    def _publish(self) -> None:
        endpoints = Endpoints(
            api=self.plan.url("api"),
            ingest=self.plan.url("ingest"),
            nats=without_credentials(self.plan.settings.nats_url),
            metrics={service: f"{self.plan.url(service)}/metrics" for service in self.plan.services},
            pids=self._pids(),
        )
        write_endpoints(self.plan.data_dir, endpoints)
        self.endpoints = endpoints

    def _report(self, name: str, line: str) -> None:
        if name != NATS or "[INF]" not in line or self.plan.settings.log_level == "DEBUG":
            self._write(name, line)


def _failure(process: Process) -> EbbtideError:
    kind = UsageError if process.exit_code == _BAD_SETTINGS else EbbtideError
    return kind(f"{process.name} {process.ending()}:\n{process.last_words()}")
