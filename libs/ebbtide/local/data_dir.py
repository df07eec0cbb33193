"""The folder of a local system: who may use it, and the file that says where the system listens."""

import fcntl
import json
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path

from ebbtide.domain.errors import EbbtideError

ENDPOINTS_FILE = "endpoints.json"
# The children of a killed supervisor hold the lock for a moment longer than it did.
_LOCK_WAIT_SECONDS = 2.0


@dataclass(frozen=True)
class Endpoints:
    """Where a running local system listens."""

    api: str
    ingest: str
    nats: str
    metrics: dict[str, str]
    pids: dict[str, int]


def write_endpoints(data_dir: Path, endpoints: Endpoints) -> None:
    draft = data_dir / f".{ENDPOINTS_FILE}.new"
    draft.write_text(json.dumps(asdict(endpoints), indent=2) + "\n")
    draft.replace(data_dir / ENDPOINTS_FILE)


@contextmanager
def claim(data_dir: Path) -> Iterator[int]:
    """Yields the descriptor of an exclusive lock. No endpoints file is there before or after."""
    try:
        data_dir.mkdir(parents=True, exist_ok=True)
        lock = (data_dir / ".lock").open("a")
    except OSError as error:
        raise EbbtideError(f"{data_dir} can't be used as the data folder: {error.strerror}") from None
    with lock:
        deadline = time.monotonic() + _LOCK_WAIT_SECONDS
        while not _try_lock(lock.fileno()):
            if time.monotonic() > deadline:
                raise EbbtideError(f"{data_dir} is in use: Ebbtide is already running there")
            time.sleep(0.05)
        (data_dir / ENDPOINTS_FILE).unlink(missing_ok=True)
        try:
            yield lock.fileno()
        finally:
            (data_dir / ENDPOINTS_FILE).unlink(missing_ok=True)


def _try_lock(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
