from pathlib import Path

import pytest

from ebbtide.domain.errors import EbbtideError, UsageError
from ebbtide.local.nats_binary import find_nats_server, version_of

needs_no_installed_server = pytest.mark.skipif(
    (version_of(Path("/usr/sbin/nats-server")) or ()) >= (2, 10), reason="the system's nats-server is found"
)


def stand_in(folder: Path, version: str) -> Path:
    folder.mkdir()
    program = folder / "nats-server"
    program.write_text(f"#!/bin/sh\necho 'nats-server: v{version}'\n")
    program.chmod(0o755)
    return program


def test_older_server_on_path_is_passed_over(tmp_path):
    old, new = stand_in(tmp_path / "old", "2.9.10"), stand_in(tmp_path / "new", "2.10.1")
    assert find_nats_server(None, {"PATH": f"{old.parent}:{new.parent}"}) == new


def test_configured_server_that_is_old_or_missing_is_refused(tmp_path):
    for program in (stand_in(tmp_path / "old", "2.9.10"), tmp_path / "missing"):
        with pytest.raises(UsageError, match="EBBTIDE_NATS_SERVER"):
            find_nats_server(program, {})


@needs_no_installed_server
def test_cached_server_is_used_without_apt(tmp_path):
    cached = stand_in(tmp_path / "ebbtide", "2.11.0")
    assert find_nats_server(None, {"PATH": str(tmp_path), "XDG_CACHE_HOME": str(tmp_path)}) == cached


@needs_no_installed_server
def test_system_without_apt_is_told_how_to_install(tmp_path):
    with pytest.raises(EbbtideError, match="put it on PATH"):
        find_nats_server(None, {"PATH": str(tmp_path), "XDG_CACHE_HOME": str(tmp_path)})
