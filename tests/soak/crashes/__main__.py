"""Kills real processes under load, and checks that no event is lost, doubled or brought back."""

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

from tests.soak.crashes.run import LAYOUTS, Run


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.soak.crashes", description=__doc__)
    parser.add_argument("--kills", type=int, default=200, help="how many SIGKILLs; stops come on top")
    parser.add_argument("--seed", type=int, default=secrets.randbelow(10**6))
    parser.add_argument("--shards", type=int, default=1)
    parser.add_argument(
        "--layout", choices=LAYOUTS, default=LAYOUTS[0], help="repacked: an old archive is moved into packs"
    )
    parser.add_argument("--pause", type=float, default=0.7, help="mean seconds between kills, at least")
    parser.add_argument("--keep", action="store_true", help="keep the data and the logs of a run that passes")
    asked = parser.parse_args()
    if min(asked.kills, asked.shards) < 1 or asked.pause < 0:
        parser.error("--kills and --shards must be positive, and --pause not negative")
    logging.disable(logging.WARNING)  # The operator's own connection to NATS breaks as well.
    # MinIO and PostgreSQL would outlive a run that `timeout` ends.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    folder = Path(tempfile.mkdtemp(prefix="ebbtide-crashes-")).resolve()
    print(f"Seed {asked.seed}; the faults are noted in {folder / 'faults.log'}", file=sys.stderr)
    try:
        print(Run(folder, asked.seed, asked.shards, asked.layout).go(asked.kills, asked.pause))
    except pytest.skip.Exception as lack:
        shutil.rmtree(folder)
        sys.exit(str(lack))
    except Exception:
        traceback.print_exc()
        sys.exit(f"Seed {asked.seed} FAILED. The data and the logs are in {folder}")
    if not asked.keep:
        shutil.rmtree(folder)


main()
