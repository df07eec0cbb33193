"""What this machine can run a server with: a container, a local program, or neither."""

import functools
import os
import shutil
from pathlib import Path

import pytest

_TOOLS = Path(__file__).parents[2] / ".tools" / "bin"


@functools.cache
def docker_answers() -> bool:
    import docker

    try:
        client = docker.from_env(timeout=5)
        client.ping()
        client.close()
    except (docker.errors.DockerException, OSError):
        return False
    return True


def find_program(name: str) -> str | None:
    return shutil.which(name) or shutil.which(name, path=_TOOLS)


def fail_if_real_servers_are_required(lack: str) -> None:
    if os.environ.get("REQUIRE_REAL_SERVERS") == "1":
        pytest.fail(f"{lack}, and REQUIRE_REAL_SERVERS=1", pytrace=False)
