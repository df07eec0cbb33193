"""One process that is kept running: when it is ready, and when to start it again."""

import ssl
import time
from collections.abc import Callable

import httpx

from ebbtide.domain.backoff import backoff_seconds
from ebbtide.domain.errors import EbbtideError
from ebbtide.local.nats_server import LOOPBACK
from ebbtide.local.processes import Process, Report

_LONGEST_WAIT_SECONDS = 10.0
_STEADY_SECONDS = 30.0
# A probe speaks no TLS, and httpx would load every authority for each.
_NO_AUTHORITIES = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)


class Supervised:
    """A process that is started again when it ends."""

    def __init__(self, spawn: Callable[[], Process], probe: Callable[[], bool], report: Report) -> None:
        self._spawn = spawn
        self._probe = probe
        self._report = report
        self._restart_at: float | None = None
        self._retries = 0
        self.process = spawn()
        self.name = self.process.name
        self.ready = False
        self.deaths = 0
        self.listed_pid = self.process.pid
        """Follows a restart once the new process is ready, or has long been alive without being so."""

    def tend(self) -> None:
        now = time.monotonic()
        steady = now - self.process.started_at > _STEADY_SECONDS
        if self._restart_at is not None:
            if now >= self._restart_at:
                self._restart()
        elif (code := self.process.exit_code) is not None:
            # A kill from outside says nothing against the next start; a crash soon after starting does.
            if steady or (self.ready and code < 0):
                self._retries = 0
            self.ready = False
            self.deaths += 1
            self._postpone(f"{self.name} {self.process.ending()}")
        elif not self.ready:
            self.ready = self._probe()
            if self.ready or steady:
                self.listed_pid = self.process.pid

    def _restart(self) -> None:
        try:
            self.process = self._spawn()
            self._restart_at = None
        except EbbtideError as error:
            self._postpone(str(error))

    def _postpone(self, reason: str) -> None:
        wait = backoff_seconds(self._retries, _LONGEST_WAIT_SECONDS)
        self._report("up", f"{reason}; starting it again in {wait:.1f} s")
        self._restart_at = time.monotonic() + wait
        self._retries += 1


def service_is_ready(port: int) -> bool:
    try:
        url = f"http://{LOOPBACK}:{port}/readyz"
        return httpx.get(url, timeout=1, trust_env=False, verify=_NO_AUTHORITIES).status_code == 200
    except httpx.HTTPError:
        return False
