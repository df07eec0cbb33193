"""A set of files with their checksums, as a folder or as a tar stream."""

import hashlib
import io
import os
import shutil
import tarfile
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import IO

from ebbtide.export.destination import whole_file, whole_folder

CHECKSUMS = "SHA256SUMS"

Put = Callable[[str, IO[bytes]], None]


class Bundle:
    """The files of one export, with their checksums."""

    def __init__(self, put: Put, checksums: IO[bytes]) -> None:
        self._put = put
        self._checksums = checksums

    def add(self, name: str, data: bytes) -> None:
        self.add_file(name, io.BytesIO(data))

    def add_file(self, name: str, file: IO[bytes]) -> None:
        file.seek(0)
        digest = hashlib.sha256()
        while block := file.read(1024 * 1024):
            digest.update(block)
        self._put(name, file)
        self._checksums.write(f"{digest.hexdigest()}  {name}\n".encode())


@contextmanager
def open_bundle(folder: Path | None) -> Iterator[Bundle]:
    """The checksums come last, so a stream that breaks off has none."""
    with _in_folder(folder) if folder else _in_tar() as put, tempfile.TemporaryFile() as checksums:
        yield Bundle(put, checksums)
        put(CHECKSUMS, checksums)


@contextmanager
def _in_folder(path: Path) -> Iterator[Put]:
    with whole_folder(path) as folder:
        yield partial(_write_file, folder)


def _write_file(folder: Path, name: str, file: IO[bytes]) -> None:
    path = folder / name
    path.parent.mkdir(exist_ok=True)
    file.seek(0)
    # Exclusive: where the file system ignores case, two ids could share a folder.
    with path.open("xb") as copy:
        shutil.copyfileobj(file, copy)


@contextmanager
def _in_tar() -> Iterator[Put]:
    with whole_file(None) as stream:
        yield partial(_write_member, stream)
        stream.write(bytes(2 * tarfile.BLOCKSIZE))


def _write_member(stream: IO[bytes], name: str, file: IO[bytes]) -> None:
    # Not through TarFile, which keeps every member's header in memory.
    member = tarfile.TarInfo(name)
    member.size, member.mtime = file.seek(0, os.SEEK_END), int(time.time())
    file.seek(0)
    stream.write(member.tobuf())
    shutil.copyfileobj(file, stream)
    stream.write(bytes(-member.size % tarfile.BLOCKSIZE))
