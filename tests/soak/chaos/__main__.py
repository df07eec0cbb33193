"""Partitions, pauses, resets, full disks and kills, under load, on three NATS nodes and MinIO."""

import argparse
import logging
import secrets
import shutil
import signal
import sys
import tempfile
import traceback
from pathlib import Path

import pytest

from tests.soak.chaos.disks import take_own_mounts
from tests.soak.chaos.run import Chaos


def listed(counter):
    return ", ".join(f"{name} {count:,}" for name, count in sorted(counter.items()))


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.soak.chaos", description=__doc__)
    parser.add_argument("--faults", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=secrets.randbelow(10**6))
    parser.add_argument("--shards", type=int, default=1)
    parser.add_argument("--layout", choices=("packed", "per-execution"), default="packed")
    parser.add_argument("--pause", type=float, default=0.4, help="mean seconds between two faults' starts")
    parser.add_argument("--planted", action="store_true", help="break ingest, so that the run must fail")
    parser.add_argument("--keep", action="store_true", help="keep the logs of a run that passes")
    asked = parser.parse_args()
    if min(asked.faults, asked.shards) < 1 or asked.pause < 0:
        parser.error("--faults and --shards must be positive, and --pause not negative")
    take_own_mounts()
    logging.disable(logging.WARNING)  # The operator's own connection to NATS breaks as well.
    # The servers would outlive a run that `timeout` ends.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    folder = Path(tempfile.mkdtemp(prefix="ebbtide-chaos-")).resolve()
    print(f"Seed {asked.seed}; the faults are noted in {folder / 'faults.log'}", file=sys.stderr)
    try:
        run = Chaos(folder, asked.seed, asked.shards, asked.layout, asked.planted)
        seconds, faults, counts = run.go(asked.faults, asked.pause)
    except pytest.skip.Exception as lack:
        shutil.rmtree(folder)
        sys.exit(str(lack))
    except Exception:
        traceback.print_exc()
        sys.exit(f"Seed {asked.seed} FAILED. The data and the logs are in {folder}")
    dealt = f"{faults.total():,} faults ({listed(faults)})"
    print(f"Seed {asked.seed} passed in {seconds:.0f} s: {dealt}; {listed(counts)}.")
    if not asked.keep:
        shutil.rmtree(folder)


main()
