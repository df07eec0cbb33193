"""Temporary folders lie in memory where there is room, since the product syncs every write."""

import os
import tempfile
from pathlib import Path

import pytest

_MEMORY = "/dev/shm"
_ROOM_BYTES = 8 * 2**30
# Workers inherit the changed TMPDIR, and learn from this where the disk is.
_DISK = "TESTS_DISK_FOLDER"


def memory_will_do():
    """A container's is small, and may forbid running what a test installs."""
    if not os.access(_MEMORY, os.W_OK):
        return False
    found = os.statvfs(_MEMORY)
    return found.f_bavail * found.f_frsize >= _ROOM_BYTES and not found.f_flag & os.ST_NOEXEC


def pytest_configure():
    if "TMPDIR" not in os.environ and memory_will_do():
        os.environ[_DISK] = tempfile.gettempdir()
        os.environ["TMPDIR"] = tempfile.tempdir = _MEMORY


@pytest.fixture
def disk_path():
    """For a test of how files behave. A disk's file system hands out an inode again, for one."""
    with tempfile.TemporaryDirectory(prefix="ebbtide-test-", dir=os.environ.get(_DISK)) as folder:
        yield Path(folder).resolve()
