"""A real service, and the most memory that it has ever held."""

import asyncio
import re
import subprocess
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
import pytest

from ebbtide.admin.initialise import initialise
from ebbtide.config.settings import load_settings
from tests.support.ports import free_port
from tests.support.system import EBBTIDE, environment

MIB = 1024 * 1024
CAP_MB = 400
needs_proc = pytest.mark.skipif(not Path("/proc/self/status").exists(), reason="peaks are read from /proc")


def peak_mb(pid):
    return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) * 1024 // 10**6


class Capped:
    def __init__(self, process, port):
        self.process, self.port = process, port
        self.http = httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=120, trust_env=False)

    @classmethod
    @contextmanager
    def run(cls, service, settings):
        port = free_port()
        process = subprocess.Popen([*EBBTIDE, "run", service], env=environment(settings | {"port": port}))
        made, deadline = cls(process, port), time.monotonic() + 120
        try:
            while True:
                with suppress(httpx.TransportError):
                    if made.http.get("/readyz").is_success:
                        break
                assert process.poll() is None and time.monotonic() < deadline, f"{service} did not start"
                time.sleep(0.1)
            yield made
        finally:
            made.http.close()
            process.kill()
            process.wait()

    @classmethod
    def ingest(cls, folder, nats_url):
        settings = {
            "nats_url": nats_url,
            "hot_url": folder / "hot",
            "snapshot_url": folder / "snapshots",
            "database_url": f"sqlite:///{folder / 'views.db'}",
        }
        asyncio.run(initialise(load_settings(environment(settings))))
        return cls.run("ingest", settings)

    def check_memory(self):
        print(f"peak: {peak_mb(self.process.pid)} MB")
        assert peak_mb(self.process.pid) < CAP_MB

    async def ask(self, body=None, path="/api/events"):
        """The status and headers of an answer, on a connection of its own. The body is read and dropped."""
        reader, writer = await asyncio.open_connection("127.0.0.1", self.port)
        try:
            head = f"{'GET' if body is None else 'POST'} {path} HTTP/1.1\r\nHost: localhost\r\n"
            writer.write(f"{head}Content-Length: {len(body or b'')}\r\n\r\n".encode())
            answer = asyncio.ensure_future(reader.readuntil(b"\r\n\r\n"))
            for start in range(0, len(body or b""), MIB):
                if not answer.done():
                    writer.write(body[start : start + MIB])
                    await writer.drain()
            head = (await answer).decode().lower()
            left = int(re.search(r"content-length: (\d+)", head)[1])
            while left:
                left -= len(await reader.readexactly(min(left, MIB)))
            return int(head.split()[1]), head
        finally:
            writer.transport.abort()
