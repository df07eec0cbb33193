"""A file or a pipe as bytes that can be read more than once."""

import hashlib
import io
import os
import shutil
import stat
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import IO

from ebbtide.domain.errors import EbbtideError
from ebbtide.importers.files.compression import Unpacked, compression_of

STANDARD_INPUT = "-"

_BUFFER_BYTES = 256 * 1024


class _Cursor(io.RawIOBase):
    """A position of its own in a shared file, so that looking ahead disturbs no other reader."""

    def __init__(self, descriptor: int, position: int) -> None:
        self._descriptor = descriptor
        self.position = position

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: "memoryview") -> int:  # type: ignore[override]
        block = os.pread(self._descriptor, len(buffer), self.position)
        buffer[: len(block)] = block
        self.position += len(block)
        return len(block)


class Source:
    """The bytes of one file, which any number of readers can go through."""

    def __init__(self, name: str, file: IO[bytes]) -> None:
        self.name = name
        self._file = file
        self._start = file.tell()
        self._cursors: list[_Cursor] = []
        self.size_bytes = os.fstat(file.fileno()).st_size - self._start
        self.compression = compression_of(self._cursor().read(4) or b"")
        with self.reading() as stream:
            self.head = stream.read(16)

    @property
    def read_bytes(self) -> int:
        """How far the slowest unfinished reader has come."""
        return min((cursor.position - self._start for cursor in self._cursors), default=self.size_bytes)

    @contextmanager
    def reading(self) -> Iterator[IO[bytes]]:
        """Yield the bytes from the first, unpacked."""
        cursor = self._cursor()
        stream = io.BufferedReader(cursor, _BUFFER_BYTES)
        self._cursors.append(cursor)
        try:
            if self.compression:
                yield io.BufferedReader(Unpacked(self.name, self.compression, stream), _BUFFER_BYTES)
            else:
                yield stream
        finally:
            self._cursors.remove(cursor)

    def seekable(self) -> IO[bytes]:
        """Return the file itself, for a format that is read from its end."""
        if self.compression:
            raise EbbtideError(f"{self.name} can't be read inside {self.compression}; unpack it first")
        return self._file

    def digest(self) -> str:
        return hashlib.file_digest(io.BufferedReader(self._cursor()), "sha256").hexdigest()

    def _cursor(self) -> _Cursor:
        return _Cursor(self._file.fileno(), self._start)


@contextmanager
def open_source(path: str) -> Iterator[Source]:
    """Open a file. A pipe is first copied to a temporary one, so that it too is checked whole."""
    name = "standard input" if path == STANDARD_INPUT else path
    with ExitStack() as stack:
        file: IO[bytes] = (
            sys.stdin.buffer if path == STANDARD_INPUT else stack.enter_context(open(path, "rb"))
        )
        if not stat.S_ISREG(os.fstat(file.fileno()).st_mode):
            copy = stack.enter_context(tempfile.TemporaryFile())
            shutil.copyfileobj(file, copy)
            copy.flush()
            copy.seek(0)
            file = copy
        yield Source(name, file)
