"""`make bench-import`: one large file into a real `ebbtide up`, and the importer's peak memory."""

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

from tests.support.system import EBBTIDE, System, environment

MEMORY_LIMIT_BYTES = 300_000_000
STEPS = 100
_MAXRSS_UNIT_BYTES = 1 if sys.platform == "darwin" else 1024


def write_export(path: Path, size_bytes: int) -> int:
    """Flat JSON in an envelope, all on one line: the layout that is hardest to stream."""
    rng, events = random.Random(0), 0
    with path.open("wb") as file:
        file.write(b'{"status":"ok","result":[')
        while file.tell() < size_bytes or events % STEPS:
            run, step = divmod(events, STEPS)
            row = {
                "run_id": f"run-{run}",
                "activity": "finish" if step == STEPS - 1 else f"step-{step}",
                "timestamp": 1_700_000_000 + events,
                "result": {"rows": events, "output": rng.randbytes(250).hex() * 8},
            }
            file.write(b"," * bool(events) + json.dumps(row).encode())
            events += 1
        file.write(b"]}")
    return events


def import_peak_bytes(system: System, path: Path) -> int:
    addresses = {f"{name}_url": system.endpoints[name] for name in ("api", "ingest", "nats")}
    command = [*EBBTIDE, "import", str(path), "--completed-on", "finish"]
    with subprocess.Popen(command, env=environment(addresses)) as importer:
        _, status, usage = os.wait4(importer.pid, 0)
    if status:
        sys.exit(f"The import failed.\n{system.logs[-4000:]}")
    return usage.ru_maxrss * _MAXRSS_UNIT_BYTES


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=int, default=1000)
    size_bytes = parser.parse_args().megabytes * 1_000_000
    with tempfile.TemporaryDirectory() as folder, closing(System(Path(folder, "data"), (), {})) as system:
        events = write_export(path := Path(folder, "export.json"), size_bytes)
        system.start()
        started = time.monotonic()
        peak_bytes = import_peak_bytes(system, path)
        seconds = time.monotonic() - started
        print(f"{path.stat().st_size / 1e6:,.0f} MB and {events:,} events in {seconds:.0f} s")
        print(f"The importer's peak memory: {peak_bytes / 1e6:.0f} MB")
        system.wait_for(
            lambda: system.api.get("/api/status").json()["executions"]["total"] == events // STEPS,
            timeout=300,
            what="every execution to be sealed",
        )
        last = system.api.get(f"/api/executions/run-{events // STEPS - 1}/events").json()
        system.stop()
    if len(last["records"]) != STEPS:
        sys.exit("The last execution does not read back whole.")
    if peak_bytes >= MEMORY_LIMIT_BYTES:
        sys.exit("The importer took too much memory.")


if __name__ == "__main__":
    main()
