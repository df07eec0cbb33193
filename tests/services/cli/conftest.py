import os
import subprocess
import sys
from collections.abc import Callable, Mapping

import pytest

from ebbtide.local.ports import free_ports


@pytest.fixture
def ebbtide() -> Callable[..., subprocess.CompletedProcess[str]]:
    """Run a command. A service that `env` does not name is at a port where nothing listens."""
    (port,) = free_ports(1)
    base = {name: value for name, value in os.environ.items() if not name.startswith("EBBTIDE_")} | {
        "EBBTIDE_API_URL": f"http://127.0.0.1:{port}",
        "EBBTIDE_INGEST_URL": f"http://127.0.0.1:{port}",
        "EBBTIDE_NATS_URL": f"nats://127.0.0.1:{port}",
    }

    def run(
        *arguments: str, env: Mapping[str, str] | None = None, stdin: str = ""
    ) -> subprocess.CompletedProcess[str]:
        result = subprocess.run(
            [sys.executable, "-m", "ebbtide", *arguments],
            env=base | dict(env or {}),
            input=stdin,
            capture_output=True,
            encoding="utf-8",
            timeout=120,
        )
        assert "Traceback" not in result.stderr, result.stderr
        return result

    return run
