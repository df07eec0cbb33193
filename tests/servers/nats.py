"""A real NATS server for tests, configured as `ebbtide up` configures its own."""

import functools
import os
import signal
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Self

import pytest

from ebbtide.ops import nats_server as local
from ebbtide.ops.nats_binary import find_nats_server
from ebbtide.ops.ports import free_ports

# Read before any fixture cleans the environment.
_ENVIRON = dict(os.environ)


@functools.cache
def nats_program() -> Path:
    configured = _ENVIRON.get("EBBTIDE_NATS_SERVER", "").strip()
    return find_nats_server(Path(configured) if configured else None, _ENVIRON)


class NatsServer:
    """Keeps its port and its data across restarts."""

    def __init__(self, data_dir: Path, extra_config: str = "") -> None:
        self.data_dir = data_dir
        self.extra_config = extra_config
        [self.port] = free_ports(1)
        self.url = local.nats_url(self.port)
        self._process: subprocess.Popen[bytes] | None = None

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, *_: object) -> None:
        self.kill()

    @property
    def pid(self) -> int:
        assert self._process is not None, "NATS is not running"
        return self._process.pid

    def start(self) -> Self:
        assert self._process is None, "NATS is already running"
        command = local.nats_command(nats_program(), self.data_dir, self.port, self.extra_config)
        log = self.data_dir / "nats.log"
        with log.open("ab") as output:
            self._process = subprocess.Popen(command, stdout=output, stderr=output)
        deadline = time.monotonic() + 60
        while not local.nats_is_ready(self.port):
            if self._process.poll() is not None or time.monotonic() > deadline:
                self.kill()
                raise AssertionError(f"NATS did not start:\n{log.read_text()}")
            time.sleep(0.02)
        return self

    def stop(self) -> None:
        self._end(signal.SIGINT)

    def kill(self) -> None:
        self._end(signal.SIGKILL)

    def restart(self) -> None:
        self.stop()
        self.start()

    def _end(self, how: signal.Signals) -> None:
        if self._process is not None:
            self._process.send_signal(how)
            self._process.wait(60)
            self._process = None


@pytest.fixture(scope="session")
def nats_url(tmp_path_factory: pytest.TempPathFactory) -> Iterator[str]:
    """One server for all the tests of a worker, so each test needs a LOG name of its own."""
    with NatsServer(tmp_path_factory.mktemp("nats")) as server:
        yield server.url


@pytest.fixture
def nats_server(tmp_path_factory: pytest.TempPathFactory) -> Iterator[NatsServer]:
    """A running server that this test alone may stop, kill and start again."""
    with NatsServer(tmp_path_factory.mktemp("nats")) as server:
        yield server
