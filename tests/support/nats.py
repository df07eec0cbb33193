"""A real NATS server for tests, configured as `ebbtide up` configures its own."""

import functools
import os
import shutil
import signal
import subprocess
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Self

import httpx
import pytest

from ebbtide.local import nats_server as local
from ebbtide.local.nats_binary import find_nats_server
from ebbtide.local.ports import free_ports

# Read before any fixture cleans the environment.
_ENVIRON = dict(os.environ)


@functools.cache
def nats_program() -> Path:
    configured = _ENVIRON.get("EBBTIDE_NATS_SERVER", "").strip()
    return find_nats_server(Path(configured) if configured else None, _ENVIRON)


class NatsServer:
    """Keeps its port and its data across restarts."""

    def __init__(self, data_dir: Path, extra_config: str = "", ports: Sequence[int] = ()) -> None:
        self.data_dir = data_dir
        self.extra_config = extra_config
        self.port, self.monitor_port = ports or free_ports(2)
        self.monitor_url = f"http://{local.LOOPBACK}:{self.monitor_port}"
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
        command = local.nats_command(
            nats_program(), self.data_dir, self.port, self.monitor_port, self.extra_config
        )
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

    def wipe(self) -> None:
        assert self._process is None, "NATS is still running"
        for account in (self.data_dir / "jetstream").iterdir():
            shutil.rmtree(account)

    def _end(self, how: signal.Signals) -> None:
        if self._process is not None:
            self._process.send_signal(how)
            self._process.wait(60)
            self._process = None


class NatsCluster:
    """Three servers on loopback. Entering returns once a stream can be placed on all of them."""

    def __init__(self, folder: Path, relay: Callable[[str, str, int], int] | None = None) -> None:
        """`relay(caller, called, port)` gives the port that one server dials in place of another's own."""
        *ports, nowhere = free_ports(10)
        routes = {f"n{n}": ports[6 + n] for n in range(3)}

        def config(name: str) -> str:
            others = {other: port for other, port in routes.items() if other != name}
            dialled = [relay(name, *each) for each in others.items()] if relay else routes.values()
            listed = ", ".join(f'"nats://{local.LOOPBACK}:{port}"' for port in dialled)
            # Or the servers would tell each other, and their clients, of ways round the relays.
            quiet = f', no_advertise: true, advertise: "{local.LOOPBACK}:{nowhere}"' if relay else ""
            listen = f'listen: "{local.LOOPBACK}:{routes[name]}"'
            return f"server_name: {name}\ncluster {{ name: tests, {listen}, routes: [{listed}]{quiet} }}"

        self.servers = {
            name: NatsServer(folder / name, config(name), ports[2 * n : 2 * n + 2])
            for n, name in enumerate(routes)
        }
        self.url = ",".join(server.url for server in self.servers.values())
        self.monitor_urls = [server.monitor_url for server in self.servers.values()]
        self.settings = {
            "nats_url": self.url,
            "nats_replicas": 3,
            "nats_monitor_urls": ",".join(self.monitor_urls),
        }

    def __enter__(self) -> Self:
        # Now and then a leader is elected before every route is up, and never lists both its followers.
        for _ in range(5):
            with ExitStack() as stack:
                for server in self.servers.values():
                    stack.enter_context(server)
                if self._forms():
                    self._stack = stack.pop_all()
                    return self
            for server in self.servers.values():
                server.wipe()
        raise AssertionError("the cluster did not form")

    def _forms(self) -> bool:
        deadline = time.monotonic() + 20
        with httpx.Client(trust_env=False) as client:
            while not any(_leads_everyone(client, url) for url in self.monitor_urls):
                if time.monotonic() > deadline:
                    return False
                time.sleep(0.1)
        return True

    def __exit__(self, *_: object) -> None:
        self._stack.close()


def _leads_everyone(client: httpx.Client, monitor_url: str) -> bool:
    followers = client.get(f"{monitor_url}/jsz").json().get("meta_cluster", {}).get("replicas", [])
    return sum(peer["current"] and peer["name"].startswith("n") for peer in followers) == 2


@pytest.fixture
def nats_cluster(tmp_path_factory: pytest.TempPathFactory) -> Iterator[NatsCluster]:
    """Three running servers that this test alone may kill, wipe and start again."""
    with NatsCluster(tmp_path_factory.mktemp("cluster")) as cluster:
        yield cluster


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
