import os
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.slow
@pytest.mark.timeout(1200)
def test_an_ingest_that_acknowledges_what_nats_did_not_take_is_caught(disk_path):
    done = subprocess.run(
        [sys.executable, "-m", "tests.soak.chaos", "--planted", "--faults", "200", "--seed", "1"],
        cwd=Path(__file__).parents[3],
        env=os.environ | {"TMPDIR": str(disk_path)},
        capture_output=True,
        text=True,
    )
    if "user namespaces" in done.stderr or "minio is not available" in done.stderr:
        pytest.skip(done.stderr)
    verdicts = [line for line in done.stderr.splitlines() if "ledger.Wrong: " in line]
    assert done.returncode == 1 and verdicts, done.stdout + done.stderr
    assert "events lost" in verdicts[0] or "acknowledged or read events" in verdicts[0]
    print(verdicts[0])
