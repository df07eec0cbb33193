"""Loopback ports for local processes."""

import random
import socket
from pathlib import Path

from ebbtide.domain.errors import EbbtideError
from ebbtide.local.nats_server import LOOPBACK

_LOWEST_PICKED = 10_000


def is_free(port: int) -> bool:
    with socket.socket() as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind((LOOPBACK, port))
            probe.listen()
        except OSError:
            return False
    return True


def free_ports(count: int) -> list[int]:
    """Picks below the range that the kernel hands out.

    Within it, any outgoing connection could take a port while its process starts or restarts.
    """
    candidates = range(_LOWEST_PICKED, max(_first_ephemeral_port(), 2 * _LOWEST_PICKED))
    ports = []
    for port in random.SystemRandom().sample(candidates, 1000):
        if is_free(port):
            ports.append(port)
        if len(ports) == count:
            return ports
    raise EbbtideError(f"found no {count} free ports on {LOOPBACK}")


def _first_ephemeral_port() -> int:
    try:
        return int(Path("/proc/sys/net/ipv4/ip_local_port_range").read_text().split()[0])
    except OSError:
        return 32_768
