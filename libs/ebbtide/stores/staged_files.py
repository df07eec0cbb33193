"""Unfinished writes of a directory store.

A writer holds a lock on its file, which the kernel releases only when the writer is gone. So a file that
can be locked is abandoned, and one that can't is in use, however long its writer has slept.
"""

import fcntl
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from ebbtide.stores.keys import STAGING


@contextmanager
def staged(root: int, data: bytes) -> Iterator[str]:
    """Yield the path, relative to `root`, of a durable file that holds `data`."""
    path, file = _claim(root)
    try:
        rest = memoryview(data)
        while rest:
            rest = rest[os.write(file, rest) :]
        os.fsync(file)
        yield path
    finally:
        # It may have been renamed into place; if it stays for another reason, a sweep takes it.
        with suppress(OSError):
            os.unlink(path, dir_fd=root)
        os.close(file)


def sweep(root: int) -> None:
    """Remove what dead writers left."""
    try:
        folder = os.open(STAGING, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=root)
    except FileNotFoundError:
        return
    try:
        for name in os.listdir(folder):
            # Locked, just finished or another user's: none is a reason to fail the caller's write.
            with suppress(OSError):
                file = os.open(name, os.O_RDWR | os.O_NOFOLLOW, dir_fd=folder)
                try:
                    if try_lock(file):
                        os.unlink(name, dir_fd=folder)
                finally:
                    os.close(file)
    finally:
        os.close(folder)


def try_lock(file: int) -> bool:
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _claim(root: int) -> tuple[str, int]:
    while True:
        path = f"{STAGING}/{uuid.uuid4().hex}"
        try:
            file = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666, dir_fd=root)
        except FileNotFoundError:
            try:
                os.mkdir(STAGING, dir_fd=root)
            except FileExistsError:
                # Another writer made it, unless it is a dangling link, which would keep us here for ever.
                os.stat(STAGING, dir_fd=root)
            continue
        try:
            # A file is ours only once it is locked: a sweep may get to the empty name first.
            if try_lock(file) and os.fstat(file).st_nlink:
                return path, file
        except OSError:
            os.close(file)
            raise
        os.close(file)
