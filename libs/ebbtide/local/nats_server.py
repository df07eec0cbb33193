"""How a local NATS is configured and run, and how to tell that it is ready."""

import json
import socket
from pathlib import Path

LOOPBACK = "127.0.0.1"
# JetStream reserves each stream's limit up front, and by default against the disk's free space at
# start: on a nearly full disk, the very time we are needed, it would refuse to load its own streams.
_ROOM_FOR_STREAMS_BYTES = 2**50


def nats_command(
    program: Path, folder: Path, port: int, monitor_port: int, extra_config: str = ""
) -> list[str]:
    """Writes the configuration into `folder`, which also takes the data, and returns the command."""
    folder = folder.absolute()
    folder.mkdir(parents=True, exist_ok=True)
    config = folder / "nats.conf"
    config.write_text(
        f'listen: "{LOOPBACK}:{port}"\n'
        f'http: "{LOOPBACK}:{monitor_port}"\n'
        "max_payload: 8MB\n"
        "jetstream {\n"
        f"  max_file_store: {_ROOM_FOR_STREAMS_BYTES}\n"
        "  sync_interval: always\n"
        "}\n"
        f"{extra_config}\n"
    )
    return [str(program), "--config", str(config), "--store_dir", str(folder)]


def nats_url(port: int) -> str:
    return f"nats://{LOOPBACK}:{port}"


def greeting(port: int) -> dict[str, object]:
    """What the NATS on this loopback port says of itself; empty if none answers."""
    try:
        with socket.create_connection((LOOPBACK, port), timeout=1) as connection:
            line = connection.makefile("rb").readline(65536)
        return dict(json.loads(line[5:])) if line.startswith(b"INFO {") else {}
    except (OSError, ValueError):
        return {}


def nats_is_ready(port: int) -> bool:
    """NATS greets clients only once JetStream has recovered its streams."""
    return greeting(port).get("jetstream") is True
