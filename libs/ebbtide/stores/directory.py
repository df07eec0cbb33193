"""A store in a directory, shared safely by any number of processes."""

import asyncio
import errno
import os
import stat
from collections.abc import AsyncGenerator, Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import TypeVar

from ebbtide.config.urls import StoreUrl
from ebbtide.stores import staged_files, tree
from ebbtide.stores.base import Entry, ShortRead, Space, Stored, StoreDenied, StoreError, StoreFull
from ebbtide.stores.keys import STAGING

T = TypeVar("T")

# Far more than there are cores: the threads wait on fsync, and those that wait together share a commit.
_THREADS = 32
_PAGE_ENTRIES = 1000
_UNLISTED = (STAGING, "lost+found")
_ERRORS: dict[int | None, type[StoreError]] = {
    errno.ENOSPC: StoreFull,
    errno.EDQUOT: StoreFull,
    errno.EACCES: StoreDenied,
    errno.EPERM: StoreDenied,
    errno.EROFS: StoreDenied,
}


class DirectoryBackend:
    """A store in a directory."""

    def __init__(self, url: StoreUrl) -> None:
        self._name = url.name
        self._path = url.path
        self._threads = ThreadPoolExecutor(_THREADS, thread_name_prefix="store")
        self._swept = False

    async def make_root(self) -> None:
        await self._run("create the directory", lambda: _make_durably(Path(self._path)))

    async def get(self, key: str) -> Stored | None:
        return await self._in_root(f"read {key}", lambda root: tree.get(root, key))

    async def get_range(self, key: str, start: int, length: int) -> bytes | None:
        data = await self._in_root(f"read {key}", lambda root: tree.get_range(root, key, start, length))
        if data is not None and len(data) != length:
            raise ShortRead(f"{self._name}: {key} has {len(data)} of the {length} bytes asked for at {start}")
        return data

    async def size(self, key: str) -> int | None:
        return await self._in_root(f"read {key}", lambda root: tree.size(root, key))

    async def pages(self, prefix: str, after: str) -> AsyncGenerator[Sequence[Entry], None]:
        folder, slash, _ = prefix.rpartition("/")
        entries = self._walk(folder + slash, prefix, after)
        while True:
            page = await self._run(f"list {prefix!r}", lambda: list(islice(entries, _PAGE_ENTRIES)))
            yield page
            if len(page) < _PAGE_ENTRIES:
                return

    async def space(self) -> Space:
        volume = await self._in_root("measure the volume", os.fstatvfs)
        return Space(volume.f_blocks * volume.f_frsize, volume.f_bavail * volume.f_frsize)

    async def create(self, key: str, data: bytes) -> bool:
        return await self._change(f"write {key}", lambda root: tree.create(root, key, data))

    async def replace(self, key: str, data: bytes, version: str) -> bool:
        return await self._change(f"write {key}", lambda root: tree.replace(root, key, data, version))

    async def delete(self, keys: Sequence[str]) -> None:
        await self._change("delete", lambda root: self._delete(root, keys))

    async def delete_if(self, key: str, version: str) -> None:
        await self._change("delete", lambda root: self._delete(root, [key], version))

    async def close(self) -> None:
        self._threads.shutdown(wait=False)

    def _delete(self, root: int, keys: Sequence[str], version: str | None = None) -> None:
        failures: dict[str, OSError] = {}
        for key in keys:
            try:
                tree.unlink(root, key, version)
            except OSError as error:
                failures[key] = error
        for folder in {key.rpartition("/")[0] for key in keys if key not in failures}:
            tree.tidy(root, folder)
        if failures:
            kind = _ERRORS.get(next(iter(failures.values())).errno, StoreError)
            reasons = ", ".join(f"{key} ({error.strerror})" for key, error in failures.items())
            raise kind(f"{self._name}: can't delete {reasons}")

    def _walk(self, folder: str, prefix: str, after: str) -> Iterator[Entry]:
        for key, size, written_at in self._children(folder, prefix, after):
            if key.endswith("/"):
                yield from self._walk(key, prefix, after)
            else:
                yield Entry(key, size, written_at)

    def _children(self, folder: str, prefix: str, after: str) -> list[tuple[str, int, int]]:
        """A folder's name ends with `/`, which sorts it exactly where the keys inside it belong."""
        names = folder.split("/")[:-1]
        children = []
        with self._root() as root, tree.descend(root, names) as folders:
            for name in os.listdir(folders[-1]) if len(folders) > len(names) else ():
                key = folder + name
                holds_after = after.startswith(key + "/")
                if key in _UNLISTED or not key.startswith(prefix) or not (key + "/" > after or holds_after):
                    continue
                try:
                    status = os.lstat(name, dir_fd=folders[-1])
                except FileNotFoundError:
                    continue
                tree.refuse_link(status, key)
                if stat.S_ISDIR(status.st_mode):
                    children.append((key + "/", 0, 0))
                elif stat.S_ISREG(status.st_mode) and key > after:
                    children.append((key, status.st_size, status.st_mtime_ns // 1000))
        return sorted(children)

    @contextmanager
    def _root(self) -> Iterator[int]:
        # Opened afresh each time, so that a volume that has gone, or come back, is noticed.
        try:
            root = os.open(self._path, os.O_RDONLY | os.O_DIRECTORY)
        except FileNotFoundError:
            raise StoreError(f"{self._name}: the directory does not exist; is its volume mounted?") from None
        try:
            yield root
        finally:
            os.close(root)

    async def _change(self, action: str, operation: Callable[[int], T]) -> T:
        def after_sweeping(root: int) -> T:
            # Only a killed process leaves files behind, so once for each process that follows is enough.
            if not self._swept:
                self._swept = True
                staged_files.sweep(root)
            return operation(root)

        return await self._in_root(action, after_sweeping)

    async def _in_root(self, action: str, operation: Callable[[int], T]) -> T:
        def with_root() -> T:
            with self._root() as root:
                return operation(root)

        return await self._run(action, with_root)

    async def _run(self, action: str, operation: Callable[[], T]) -> T:
        try:
            return await asyncio.get_running_loop().run_in_executor(self._threads, operation)
        except OSError as error:
            kind = _ERRORS.get(error.errno, StoreError)
            raise kind(f"{self._name}: can't {action}: {error.strerror}") from error


def _make_durably(path: Path) -> None:
    if path.is_dir():
        return
    _make_durably(path.parent)
    path.mkdir(exist_ok=True)
    parent = os.open(path.parent, os.O_RDONLY)
    try:
        os.fsync(parent)
    finally:
        os.close(parent)
