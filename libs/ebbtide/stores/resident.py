"""Reading a small file that the kernel already holds in memory, which takes less than a hop to a thread.

Linux can be told to fail rather than wait for a disk. Every failure here means only "ask in the usual way",
so absence, links and errors are all judged there.
"""

import ctypes
import os
import stat
import struct
import sys
from pathlib import Path

MAX_BYTES = 256 * 1024

# Elsewhere, as on NFS or FUSE, even opening a known name may wait for a server.
_LOCAL = ("ext4", "xfs", "btrfs", "f2fs")
_OPENAT2, _AT_FDCWD = 437, -100
_NO_XDEV, _NO_SYMLINKS, _BENEATH, _CACHED = 0x01, 0x04, 0x08, 0x20
_HOW = struct.Struct("QQQ")


class ResidentFiles:
    def __init__(self, root: str) -> None:
        self._root = os.fsencode(root)
        self._devices = _local_devices()
        if self._devices:
            self._syscall = ctypes.CDLL(None).syscall
            number = ctypes.c_long
            self._syscall.argtypes = (number, number, ctypes.c_char_p, ctypes.c_char_p, ctypes.c_size_t)
            self._root_how = _HOW.pack(os.O_PATH | os.O_DIRECTORY | os.O_CLOEXEC, 0, _CACHED)
            self._file_how = _HOW.pack(
                os.O_RDONLY | os.O_NONBLOCK | os.O_CLOEXEC, 0, _CACHED | _BENEATH | _NO_SYMLINKS | _NO_XDEV
            )
        self._local = False

    def note_root(self, root: int) -> None:
        """Learn where the root lies now, from a caller that may wait."""
        self._local = os.fstat(root).st_dev in self._devices

    def read(self, key: str, start: int = 0, length: int | None = None) -> bytes | None:
        """Return the whole range, or without a length the whole file; otherwise None."""
        if not self._local or (length or 0) > MAX_BYTES or (file := self._open(key)) < 0:
            return None
        try:
            status = os.fstat(file)
            length = status.st_size if length is None else length
            if not stat.S_ISREG(status.st_mode) or length > MAX_BYTES or start + length > status.st_size:
                return None
            data = bytearray(length)
            return bytes(data) if os.preadv(file, [data], start, os.RWF_NOWAIT) == length else None
        except OSError:
            return None
        finally:
            os.close(file)

    def _open(self, key: str) -> int:
        root: int = self._syscall(_OPENAT2, _AT_FDCWD, self._root, self._root_how, _HOW.size)
        if root < 0:
            return root
        try:
            return int(self._syscall(_OPENAT2, root, os.fsencode(key), self._file_how, _HOW.size))
        finally:
            os.close(root)


def _local_devices() -> set[int]:
    if sys.platform != "linux" or not hasattr(os, "RWF_NOWAIT"):
        return set()
    try:
        mounts = Path("/proc/self/mountinfo").read_text(errors="replace").splitlines()
    except OSError:
        return set()
    return {
        os.makedev(*map(int, mount.split()[2].split(":")))
        for mount in mounts
        if mount.partition(" - ")[2].partition(" ")[0] in _LOCAL
    }
