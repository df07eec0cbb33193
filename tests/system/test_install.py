"""What a user installs works away from the checkout."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.system import environment

ROOT = Path(__file__).parents[2]


@pytest.mark.timeout(900)
def test_installed_wheel_runs_the_demo_and_leaves_nothing_behind(tmp_path: Path) -> None:
    uv = shutil.which("uv") or shutil.which("uv", path=ROOT / ".tools/bin")
    if uv is None:
        pytest.skip("uv is needed to build and install the wheel")
    venv, scratch, real_archive = tmp_path / "venv", tmp_path / "scratch", tmp_path / "real-archive"
    scratch.mkdir()

    def run(*command: object, **settings: object) -> str:
        done = subprocess.run(
            list(map(str, command)), cwd=tmp_path, env=environment(settings), capture_output=True, text=True
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    run(uv, "build", "--wheel", "--out-dir", tmp_path, ROOT)
    (wheel,) = tmp_path.glob("*.whl")
    run(uv, "venv", "--python", sys.executable, venv)
    run(uv, "pip", "install", "--python", venv, "--constraint", ROOT / "requirements/runtime.txt", wheel)

    shown = run(
        venv / "bin/ebbtide", "demo", TMPDIR=scratch, archive_url=real_archive, retention_hours="junk"
    )

    stages = [line.split()[0] for line in shown.splitlines() if line[:1].isalpha()]
    assert stages == ["Start", "Ingest", "Seal", "Finish", "Archive", "Prune", "Read", "Check"]
    assert "bytes in 2 Parquet files" in shown
    assert "bytes before" in shown
    assert "source: archive" in shown
    assert not real_archive.exists()
    assert not list(scratch.iterdir())
