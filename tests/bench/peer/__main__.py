"""Ebbtide beside a PostgreSQL event table, on the same events: `make bench`."""

import argparse
import importlib
import json
import sys
import tempfile
from pathlib import Path

import pytest

from tests.bench.peer.report import as_json, as_table

# Each is a module with `measure(folder, scale)`, which yields rows.
PARTS = (
    *("ingesting", "living", "sizes", "archiving", "scaling", "reading", "million"),
    *("footprint", "packing", "restoring", "huge", "searching", "querying"),
)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", action="append", choices=PARTS)
    parser.add_argument("--scale", type=float, default=1, help="multiplies the amount of work")
    parser.add_argument("--dir", help="where both sides keep their data; it should be a real disk")
    parser.add_argument("--json", type=Path, default=Path("bench.json"))
    parser.add_argument(
        "--data", type=Path, help="the folder of real event logs, for `sizes` and `footprint`"
    )
    options = parser.parse_args()
    rows = []
    for part in options.only or PARTS:
        print(f"measuring: {part}", file=sys.stderr)
        given = {"data": options.data} if part in ("sizes", "footprint") and options.data else {}
        with tempfile.TemporaryDirectory(prefix="ebbtide-bench-", dir=options.dir) as folder:
            rows += importlib.import_module(f"tests.bench.peer.{part}").measure(
                Path(folder), options.scale, **given
            )
        options.json.write_text(json.dumps(as_json(rows), indent=1) + "\n")
    print(as_table(rows))
    print(f"\nThe same, with details, is in {options.json}.")


if __name__ == "__main__":
    try:
        main()
    except pytest.skip.Exception as lack:
        sys.exit(f"{lack}; `bash .ci/run` installs the servers")
