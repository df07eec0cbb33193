"""Drives a real `ebbtide up` from outside, as an operator would."""

import json
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Self, TypeVar

import httpx
import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.support.nats import nats_program

EBBTIDE = (sys.executable, "-m", "ebbtide")

T = TypeVar("T")


def environment(settings: Mapping[str, object]) -> dict[str, str]:
    """Ours without its settings, plus these. A lower-case name is a setting; any other is kept as it is."""
    inherited = {k: v for k, v in os.environ.items() if not k.startswith(("EBBTIDE_", "NOETL_EHDB_"))}
    named = {f"EBBTIDE_{k.upper()}" if k.islower() else k: str(v) for k, v in settings.items()}
    return inherited | {"EBBTIDE_NATS_SERVER": str(nats_program())} | named


class System:
    """`flags` and `settings` may be changed between a stop and the next start."""

    api: httpx.Client
    ingest: httpx.Client
    process: subprocess.Popen[bytes]

    def __init__(self, data_dir: Path, flags: Sequence[str], settings: Mapping[str, object]) -> None:
        self.data_dir = data_dir
        self.flags = list(flags)
        self.settings = dict(settings)
        self._log = data_dir.with_name(f"{data_dir.name}.log")
        self._running = False
        self._clients = ExitStack()

    def launch(self) -> Self:
        """Starts `up` without waiting for it."""
        assert not self._running, "already running"
        port = [] if "--port" in self.flags else ["--port", "0"]
        with self._log.open("ab") as log:
            self.process = subprocess.Popen(
                [*EBBTIDE, "up", "--data-dir", str(self.data_dir), *port, *self.flags],
                env=environment(self.settings),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        self._running = True
        return self

    def start(self, timeout: float = 120) -> Self:
        # The file that a killed supervisor left says nothing about this one.
        stale = self._read_endpoints()
        self.launch()
        self.wait_for(lambda: self._read_endpoints() not in (None, stale), timeout, "endpoints.json")
        self.api = self._client(self.endpoints["api"])
        self.ingest = self._client(self.endpoints["ingest"])
        return self

    def stop(self, how: signal.Signals = signal.SIGTERM) -> int:
        """Signals the supervisor and returns its exit code."""
        self._clients.close()
        self._running = False
        self.process.send_signal(how)
        try:
            return self.process.wait(60)
        finally:
            self.process.kill()

    def close(self) -> None:
        if self._running:
            self.stop(signal.SIGKILL)

    @property
    def endpoints(self) -> dict[str, Any]:
        endpoints = self._read_endpoints()
        assert endpoints is not None, "there is no endpoints.json"
        return endpoints

    @property
    def nats_url(self) -> str:
        return self.endpoints["nats"]

    @property
    def logs(self) -> str:
        return self._log.read_text(errors="replace") if self._log.exists() else ""

    def pid(self, service: str) -> int:
        return self.endpoints["pids"][service]

    def kill(self, service: str, *, wait: bool = True) -> None:
        """SIGKILLs a service, or "nats", and by default waits until its successor is ready."""
        pid = self.pid(service)
        os.kill(pid, signal.SIGKILL)
        if wait:
            self.wait_for(lambda: self.pid(service) != pid, what=f"{service} to restart")

    def pause(self, service: str) -> None:
        os.kill(self.pid(service), signal.SIGSTOP)

    def resume(self, service: str) -> None:
        os.kill(self.pid(service), signal.SIGCONT)

    def cli(
        self, *args: object, input: str | None = None, check: bool = True, timeout: float = 180
    ) -> subprocess.CompletedProcess[str]:
        addresses = {f"{name}_url": self.endpoints[name] for name in ("api", "ingest", "nats")}
        done = subprocess.run(
            [*EBBTIDE, *map(str, args)],
            env=environment(addresses | self.settings),
            input=input or "",
            capture_output=True,
            text=True,
            timeout=timeout,
        )
        assert not check or done.returncode == 0, f"exit {done.returncode}:\n{done.stdout}{done.stderr}"
        return done

    def metric(self, service: str, name: str, /, **labels: str) -> float:
        """The sum of the series that have these labels. The prefix `ebbtide_` may be left out."""
        text = self.api.get(self.endpoints["metrics"][service]).raise_for_status().text
        found = [
            sample.value
            for family in text_string_to_metric_families(text)
            for sample in family.samples
            if sample.name in (name, f"ebbtide_{name}") and labels.items() <= sample.labels.items()
        ]
        assert found, f"{service} has no series {name} {labels}"
        return sum(found)

    def wait_for(self, condition: Callable[[], T], timeout: float = 60, what: str = "the condition") -> T:
        """Returns the first true result. A connection that fails, as in a restart, counts as not yet."""
        deadline = time.monotonic() + timeout
        while True:
            try:
                if last := condition():
                    return last
            except httpx.TransportError as error:
                last = error
            if self._running and self.process.poll() is not None:
                raise AssertionError(f"`up` exited with {self.process.returncode}:\n{self.logs[-4000:]}")
            assert time.monotonic() < deadline, f"waited {timeout} s for {what}; last result: {last!r}"
            time.sleep(0.1)

    def _client(self, url: str) -> httpx.Client:
        return self._clients.enter_context(httpx.Client(base_url=url, timeout=60, trust_env=False))

    def _read_endpoints(self) -> dict[str, Any] | None:
        try:
            return json.loads((self.data_dir / "endpoints.json").read_text())
        except FileNotFoundError:
            return None


@pytest.fixture
def system(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Callable[..., System]]:
    """`system("--archive", retention_hours=1)` starts one and returns it ready."""
    with ExitStack() as stack:

        def make(*flags: str, data_dir: Path | None = None, start: bool = True, **settings: object) -> System:
            made = System(data_dir or tmp_path_factory.mktemp("system") / "data", flags, settings)
            # pytest shows what a teardown prints only for a test that failed.
            stack.callback(lambda: print(f"Log of {made.data_dir}:\n{made.logs[-30_000:]}"))
            stack.callback(made.close)
            return made.start() if start else made

        yield make
