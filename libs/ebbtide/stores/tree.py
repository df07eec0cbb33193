"""The blocking file operations of a directory store.

Each takes a descriptor of the root and descends one name at a time without following links, so it can
neither leave the root nor create it.
"""

import errno
import hashlib
import os
import stat
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress

from ebbtide.stores.base import Stored
from ebbtide.stores.staged_files import staged, try_lock

_LOCK_WAIT_SECONDS = 3.0
_LOCK_POLL_SECONDS = 0.002
_MAX_LINK_ATTEMPTS = 100


def get(root: int, key: str) -> Stored | None:
    with _object(root, key, os.O_RDONLY) as (_, file):
        if file is None:
            return None
        data = _read(file, 0, os.fstat(file).st_size)
    return stored(data)


def stored(data: bytes) -> Stored:
    return Stored(data, _version(data))


def get_range(root: int, key: str, start: int, length: int) -> bytes | None:
    """Return as much of the range as there is."""
    with _object(root, key, os.O_RDONLY) as (_, file):
        return None if file is None else _read(file, start, min(length, os.fstat(file).st_size - start))


def size(root: int, key: str) -> int | None:
    with _object(root, key, os.O_RDONLY) as (_, file):
        return None if file is None else os.fstat(file).st_size


def create(root: int, key: str, data: bytes) -> bool:
    *names, name = key.split("/")
    with staged(root, data) as source:
        for _ in range(_MAX_LINK_ATTEMPTS):
            # A deleter may remove an empty folder between our making it and linking into it.
            with suppress(FileNotFoundError), descend(root, names, make=True) as folders:
                try:
                    _link(root, source, folders[-1], name)
                    created = True
                except FileExistsError:
                    if not stat.S_ISREG(os.lstat(name, dir_fd=folders[-1]).st_mode):
                        raise
                    created = False
                    # The name is refused before the link is, so a copied store would pass `ebbtide check`.
                    _link(root, source, root, f"{source}.link")
                    os.unlink(f"{source}.link", dir_fd=root)
                # Even what we found in place: whoever made it may not have synced it yet, or ever.
                _sync(folders)
                return created
    raise OSError(errno.EBUSY, "its folder keeps being removed")


def _link(root: int, source: str, folder: int, name: str) -> None:
    """Only a hard link puts a finished file in place on the condition that its name is free."""
    try:
        os.link(source, name, src_dir_fd=root, dst_dir_fd=folder)
    except OSError as error:
        if error.errno not in (errno.EPERM, errno.EOPNOTSUPP, errno.ENOSYS, errno.EXDEV):
            raise
        raise OSError(
            errno.EOPNOTSUPP,
            f"a hard link was refused ({error.strerror}); "
            "a directory store must lie on one file system that has them",
        ) from None


def replace(root: int, key: str, data: bytes, version: str) -> bool:
    with staged(root, data) as source, _locked_object(root, key) as (folders, file):
        if file is None or not _has_version(file, version):
            return False
        os.rename(source, key.rpartition("/")[2], src_dir_fd=root, dst_dir_fd=folders[-1])
        _sync(folders)
        return True


def unlink(root: int, key: str, version: str | None = None) -> None:
    """Not durable until `tidy` has run on the key's folder."""
    # Without the lock, a replace that had already compared could bring the object back.
    with _locked_object(root, key) as (folders, file):
        if file is not None and (version is None or _has_version(file, version)):
            os.unlink(key.rpartition("/")[2], dir_fd=folders[-1])


def tidy(root: int, folder: str) -> None:
    """Remove the folder and its parents as far as they are empty, and make the removals durable."""
    names = folder.split("/") if folder else []
    with descend(root, names) as folders:
        depth = len(folders) - 1
        # rmdir refuses a folder that a writer has just filled, so there is no check to race with.
        with suppress(OSError):
            while depth:
                os.rmdir(names[depth - 1], dir_fd=folders[depth - 1])
                depth -= 1
        os.fsync(folders[depth])


@contextmanager
def descend(root: int, names: Sequence[str], make: bool = False) -> Iterator[list[int]]:
    """Yield descriptors of the root and of each folder below it, as far as they exist."""
    folders = [root]
    with ExitStack() as opened:
        for name in names:
            if make:
                with suppress(FileExistsError):
                    os.mkdir(name, dir_fd=folders[-1])
            try:
                folders.append(
                    os.open(name, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=folders[-1])
                )
            except (FileNotFoundError, NotADirectoryError) as error:
                if isinstance(error, NotADirectoryError):
                    refuse_link(os.lstat(name, dir_fd=folders[-1]), name)
                if make:
                    raise
                break
            opened.callback(os.close, folders[-1])
        yield folders


def refuse_link(status: os.stat_result, name: str) -> None:
    # Objects may lie behind it, so passing over it would report them as absent.
    if stat.S_ISLNK(status.st_mode):
        raise OSError(errno.ELOOP, f"{name} is a symbolic link, which a store never follows")


@contextmanager
def _object(root: int, key: str, mode: int) -> Iterator[tuple[list[int], int | None]]:
    *names, name = key.split("/")
    with descend(root, names) as folders:
        file = None
        if len(folders) > len(names):
            with suppress(FileNotFoundError, IsADirectoryError):
                file = os.open(name, mode | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folders[-1])
        try:
            yield folders, file if file is not None and stat.S_ISREG(os.fstat(file).st_mode) else None
        finally:
            if file is not None:
                os.close(file)


@contextmanager
def _locked_object(root: int, key: str) -> Iterator[tuple[list[int], int | None]]:
    deadline = time.monotonic() + _LOCK_WAIT_SECONDS
    while True:
        # NFS grants an exclusive lock only on a file that is open for writing.
        with _object(root, key, os.O_RDWR) as (folders, file):
            if file is None or (try_lock(file) and _is_at(file, folders[-1], key.rpartition("/")[2])):
                yield folders, file
                return
        if time.monotonic() > deadline:
            raise OSError(errno.EBUSY, "another process holds its lock")
        time.sleep(_LOCK_POLL_SECONDS)


def _is_at(file: int, folder: int, name: str) -> bool:
    """The lock's last holder may have replaced or removed the file since we opened it."""
    try:
        return os.path.samestat(os.fstat(file), os.lstat(name, dir_fd=folder))
    except FileNotFoundError:
        return False


def _read(file: int, start: int, length: int) -> bytes:
    chunks = []
    while length > 0 and (chunk := os.pread(file, length, start)):
        chunks.append(chunk)
        start += len(chunk)
        length -= len(chunk)
    return b"".join(chunks)


def _has_version(file: int, version: str) -> bool:
    return _version(_read(file, 0, os.fstat(file).st_size)) == version


def _version(data: bytes) -> str:
    # Inode numbers are reused and file times are coarse, so only the content tells two writes apart.
    return hashlib.sha256(data).hexdigest()


def _sync(folders: Sequence[int]) -> None:
    for folder in reversed(folders):
        os.fsync(folder)
