"""A system in a temporary folder, and the steps that take generated executions through it."""

import asyncio
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.util import cache_from_source
from pathlib import Path
from typing import Any

import msgspec

from ebbtide.bus.commands import send_command
from ebbtide.client.api import Api
from ebbtide.client.batches import in_batches
from ebbtide.client.ingest import Ingest
from ebbtide.config.settings import NOETL_PREFIX, PREFIX, variable
from ebbtide.domain.errors import EbbtideError
from ebbtide.domain.events import Event, encode_event
from ebbtide.local.plan import plan_local
from ebbtide.local.supervisor import Supervisor

_PATIENCE_SECONDS = 120
_POLL_SECONDS = 0.2
_LOG_LINES_SHOWN = 20
_SETTINGS = {
    "archive_layout": "packed",
    "archive_interval_secs": "1",
    "prune_interval_secs": "1",
    "prune_grace_secs": "1",
}


@dataclass(frozen=True)
class Demo:
    """The steps of `ebbtide demo`, on a system of its own."""

    supervisor: Supervisor
    api: Api
    ingest: Ingest

    def send(self, events: Iterable[Event]) -> int:
        """Return the bytes sent."""
        batches = list(in_batches(enumerate(map(encode_event, events))))
        for batch in batches:
            self.ingest.append(batch.lines)
        return sum(len(batch.lines) for batch in batches)

    def seal(self) -> None:
        asyncio.run(send_command(self.supervisor.plan.settings, "seal", {}, timeout_seconds=30))

    def status_when(self, what: str, condition: Callable[[dict[str, Any]], bool]) -> dict[str, Any]:
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while not condition(status := self.api.get("/api/status")):
            if time.monotonic() > deadline:
                raise EbbtideError(f"waited {_PATIENCE_SECONDS} seconds for {what}")
            time.sleep(_POLL_SECONDS)
        return status

    def pack_file_sizes(self) -> list[int]:
        files = (self.supervisor.plan.data_dir / "archive").rglob("*.parquet")
        return [file.stat().st_size for file in files]

    def check(self, execution_id: str, sent: list[Event]) -> tuple[str, list[bytes]]:
        """Return a history's source and records, or raise unless it equals what was sent."""
        with self.api.history(execution_id) as history:
            records = list(history.records)
        if [encode_event(msgspec.json.decode(line, type=Event)) for line in records] != [
            encode_event(event) for event in sent
        ]:
            raise EbbtideError(
                f"{execution_id} did not read back as sent: {len(sent)} events in, {len(records)} out"
            )
        return history.source, records


@contextmanager
def start_demo(environ: Mapping[str, str]) -> Iterator[Demo]:
    with tempfile.TemporaryDirectory(prefix="ebbtide-demo-") as folder:
        environ = _own_environ(environ) | _bytecode_cache(Path(folder, "bytecode"))
        plan = plan_local(Path(folder, "data"), environ, port=0, archive=True, prune=True)
        log_path = Path(folder, "services.log")
        with (
            log_path.open("w", encoding="utf-8", errors="replace", buffering=1) as log,
            Supervisor(plan, lambda line: log.write(f"{line}\n"), _PATIENCE_SECONDS) as supervisor,
            Api(plan.settings.api_url) as api,
            Ingest(plan.settings.ingest_url) as ingest,
        ):
            try:
                yield Demo(supervisor, api, ingest)
            except EbbtideError as error:
                ending = "\n".join(log_path.read_text("utf-8", "replace").splitlines()[-_LOG_LINES_SHOWN:])
                raise EbbtideError(f"{error}\nThe services' log ends:\n{ending}") from None


def _own_environ(environ: Mapping[str, str]) -> dict[str, str]:
    """The user's settings could point the demo at a real archive, so none that names a place applies."""
    kept = {
        name: value
        for name, value in environ.items()
        if name == variable("nats_server") or not name.startswith((PREFIX, NOETL_PREFIX))
    }
    return kept | {variable(name): value for name, value in _SETTINGS.items()}


def _bytecode_cache(folder: Path) -> dict[str, str]:
    """Where the installation keeps no bytecode, each process would compile every library for itself."""
    if all(Path(cache_from_source(file)).exists() for file in (tempfile.__file__, msgspec.__file__)):
        return {}
    return {"PYTHONPYCACHEPREFIX": str(folder), "PYTHONDONTWRITEBYTECODE": ""}
