"""The problems of a real `ebbtide up`, and their commands pasted into a real shell."""

import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import system as systems
from tests.support.system import EBBTIDE, environment

pytestmark = pytest.mark.slow


def problems(up, kind):
    return [each for each in up.api.get("/api/status").json().get("problems", ()) if each["kind"] == kind]


def paste(up, command):
    addresses = {f"{name}_url": up.endpoints[name] for name in ("api", "ingest", "nats")}
    script = f'ebbtide() {{ {shlex.join(EBBTIDE)} "$@"; }}\n{command}'
    done = subprocess.run(["bash", "-c", script], env=environment(addresses), capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_the_printed_command_abandons_a_silent_run_whatever_its_id(system):
    up = system("--archive", retention_hours=0.0001)
    for name in ('-it\'s "a"  $(run) !', "--help\xa0\u202e'me"):
        up.ingest.post("/api/events", json={"execution_id": name, "event_type": "start"}).raise_for_status()
        up.cli("seal")
        up.wait_for(
            lambda name=name: name in [each["execution_id"] for each in problems(up, "stuck_execution")]
        )
        (line,) = (each for each in up.cli("status").stdout.splitlines() if each.startswith("  command"))
        paste(up, line.removeprefix("  command"))
        up.cli("seal")
        up.wait_for(lambda: not problems(up, "stuck_execution"))


def test_a_volume_that_another_program_fills_is_named(system, tmp_path, monkeypatch):
    volume = tmp_path / "volume"
    volume.mkdir()
    # A mount namespace of its own needs no root, and ends with the process.
    mounted = ["unshare", "-rm", "sh", "-c", 'mount -t tmpfs -o size=8m tmpfs "$0" && exec "$@"', str(volume)]
    if not shutil.which("unshare") or subprocess.run([*mounted, sys.executable, "-V"]).returncode:
        pytest.skip("this machine lets no user mount a small volume")
    with monkeypatch.context() as patch:
        patch.setattr(systems, "EBBTIDE", (*mounted, *EBBTIDE))
        up = system(hot_url=volume / "hot")
    up.ingest.post("/api/events", json={"execution_id": "a", "event_type": "start"}).raise_for_status()
    up.cli("seal")
    assert problems(up, "disk_full") == []

    inside = Path(f"/proc/{up.process.pid}/root{volume}")
    (inside / "filler").write_bytes(bytes(shutil.disk_usage(inside).free - os.statvfs(inside).f_bsize))
    (problem,) = up.wait_for(lambda: problems(up, "disk_full"))
    assert "of 8.4 MB free" in problem["cause"]
    assert "running" in paste(up, problem["command"])
    (inside / "filler").unlink()
    assert problems(up, "disk_full") == []
