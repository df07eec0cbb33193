"""`make bench-erasure`: one customer of a real `ebbtide up` is erased by label, and the rewrites counted."""

import argparse
import hashlib
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path
from typing import Any

from tests.support.rig import execution
from tests.support.system import EBBTIDE, System, environment

SETTINGS = {
    "archive_enabled": True,
    "prune_enabled": True,
    "expire_enabled": True,
    "compact_enabled": False,
    "archive_interval_secs": 2,
    "prune_interval_secs": 1,
    "prune_grace_secs": 0.5,
    "seal_max_age_secs": "off",
}
BATCH = 1000
KEPT_ONE_IN = 6
RUNNING_ONE_IN = 5


def send(system: System, numbers: range, outcome: str | None) -> None:
    for start in range(0, len(numbers), BATCH):
        events = [
            event
            for number in numbers[start : start + BATCH]
            for event in execution(
                hashlib.sha256(b"%d" % number).hexdigest()[:32],
                outcome=outcome,
                labels={"customer": "bolt" if number % KEPT_ONE_IN else "acme"},
            )
        ]
        system.ingest.post("/api/events", json=events).raise_for_status()
    system.cli("seal")


def fill(system: System, total: int) -> None:
    """Most are archived and pruned. The rest are running, and so in parts."""
    ended = total - total // RUNNING_ONE_IN
    send(system, range(ended), "completed")
    system.wait_for(lambda: status(system)["executions"]["archived"] == ended, 600, "archiving")
    system.wait_for(lambda: not status(system)["hot"]["parts"], 600, "pruning")
    send(system, range(ended, total), None)
    system.wait_for(lambda: status(system)["executions"]["total"] == total, what="the last seal")
    # With a hold on a label, every execution's labels must be read from the stores.
    system.cli("hold", "place", "--label", "customer:acme", "--reason", "a test")


def status(system: System) -> dict[str, Any]:
    time.sleep(0.4)
    return system.api.get("/api/status").raise_for_status().json()


def request(system: System) -> dict[str, Any]:
    time.sleep(0.4)
    return next(iter(system.api.get("/api/erasures").raise_for_status().json()["erasures"]), {})


def cpu_seconds(system: System) -> dict[str, float]:
    return {name: system.metric(name, "process_cpu_seconds_total") for name in system.endpoints["metrics"]}


def erase(system: System, count: int, *, kill: bool) -> None:
    addresses = {f"{name}_url": system.endpoints[name] for name in ("api", "ingest", "nats")}
    command = [*EBBTIDE, "erase", "--label", "customer:bolt", "--reason", "a test", "--expect", str(count)]
    started, shown = time.monotonic(), None

    def is_complete() -> bool:
        nonlocal shown
        found = request(system)
        if (stage := (found.get("state", "planning"), *sorted(found.get("remaining", ())))) != shown:
            print(f"{time.monotonic() - started:6.1f} s  {' '.join(shown := stage)}", flush=True)
        return stage[0] == "complete"

    with subprocess.Popen(command, env=environment(addresses), stdout=subprocess.DEVNULL) as asking:
        if kill:
            system.wait_for(lambda: request(system).get("erased"), 120, "the first decisions")
            asking.kill()
            system.kill("expirer")
        system.wait_for(is_complete, 120 + count / 10, "the erasure")


def measure(count: int, layout: str, *, kill: bool) -> None:
    kept = count // (KEPT_ONE_IN - 1)
    with (
        tempfile.TemporaryDirectory() as folder,
        closing(System(Path(folder, "data"), (), SETTINGS | {"archive_layout": layout})) as system,
    ):
        fill(system.start(), count + kept)
        packs = len(list(system.data_dir.glob("archive/packs/executions/*.parquet")))
        parts, before = status(system)["hot"]["parts"], cpu_seconds(system)
        print(f"Layout {layout}: erasing {count:,} of {count + kept:,}, in {packs} packs and {parts} parts")
        erase(system, count, kill=kill)
        before["expirer"] *= not kill
        used = (f"{name} {now - before[name]:.1f}" for name, now in cpu_seconds(system).items())
        print(f"Seconds of CPU: {', '.join(used)}")
        pack_rewrites = system.metric("expirer", "packs_rewritten_total", cause="removal")
        part_rewrites = system.metric("pruner", "compactions_total")
        print(f"Rewritten: {pack_rewrites:.0f} packs, {part_rewrites:.0f} parts")
        left = status(system)["executions"]["total"]
        system.stop()
    if left != kept:
        sys.exit(f"{left:,} executions are left, and {kept:,} should be.")
    if pack_rewrites > packs or part_rewrites > parts:
        sys.exit("A pack or a part was rewritten more than once.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--executions", type=int, default=10_000, help="how many to erase; a multiple of 5")
    parser.add_argument("--layout", nargs="+", default=["packed", "per-execution"])
    parser.add_argument("--kill", action="store_true", help="kill the command and the expirer on the way")
    asked = parser.parse_args()
    for layout in asked.layout:
        measure(asked.executions, layout, kill=asked.kill)


if __name__ == "__main__":
    main()
