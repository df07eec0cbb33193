"""Finding a port for a server, and waiting until the server answers on it."""

import time
from collections.abc import Callable

from ebbtide.local.ports import free_ports


def free_port() -> int:
    return free_ports(1)[0]


def wait_until_serving(answers: Callable[[], bool], alive: Callable[[], bool], seconds: float = 90) -> bool:
    """False if the server died or ran out of time first."""
    deadline = time.monotonic() + seconds
    while alive() and time.monotonic() < deadline:
        if answers():
            return True
        time.sleep(0.05)
    return False
