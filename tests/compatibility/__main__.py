"""Writes this release's baseline, which every later version is tested against."""

import argparse
import asyncio
import json
import shutil
import sys
import tempfile
from pathlib import Path

from tests.compatibility.baselines import HERE, RELEASES, THIS_RELEASE, opened
from tests.compatibility.interfaces import IMAGE, openapi_documents, write_image
from tests.compatibility.writing import write_data


async def write_baseline(target):
    await write_data(target)
    write_image(target / IMAGE)
    with tempfile.TemporaryDirectory() as empty:
        async with opened(Path(empty)) as log:
            for name, document in (await openapi_documents(log)).items():
                (target / name).write_text(json.dumps(document, indent=1, sort_keys=True) + "\n")


def main(arguments=None):
    parser = argparse.ArgumentParser(prog="python -m tests.compatibility", description=__doc__)
    parser.add_argument("--overwrite", action="store_true", help="for a version that is not released yet")
    parser.add_argument("--into", type=Path, default=RELEASES, help="the folder of the baselines")
    asked = parser.parse_args(arguments)
    target = asked.into.resolve() / THIS_RELEASE
    if target.exists() and not asked.overwrite:
        sys.exit(f"{target} exists. Raise the version, or pass --overwrite if this one is not released yet.")
    if not HERE.exists():
        sys.exit(f"A baseline is written on Linux, since it needs {HERE}.")
    # The old one stays until the new one is whole.
    with tempfile.TemporaryDirectory() as scratch:
        asyncio.run(write_baseline(Path(scratch)))
        if target.exists():
            shutil.rmtree(target)
        shutil.copytree(scratch, target)
    target.chmod(0o755)
    print(f"Wrote {target}")


if __name__ == "__main__":
    main()
