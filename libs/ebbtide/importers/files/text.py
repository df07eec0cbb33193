"""A file or a pipe as text that can be read more than once."""

import codecs
import io
import os
import re
import shutil
import stat
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import IO

from ebbtide.domain.errors import EbbtideError
from ebbtide.domain.events import MAX_EVENT_BYTES
from ebbtide.importers.files.compression import Unpacked, compression_of
from ebbtide.importers.files.parsed_file import BadRow

STANDARD_INPUT = "-"
LEGACY_ENCODING = "Windows-1252"

_BLOCK_BYTES = 256 * 1024
_LONGEST_LINE = MAX_EVENT_BYTES + len("\r\n")
_UNDECODED = re.compile("[\udc80-\udcff]")
_NOT_TEXT = {
    b"PK\x03\x04": "a workbook or a zip archive; save it as CSV",
    b"\xd0\xcf\x11\xe0": "a workbook; save it as CSV",
    b"PAR1": "Parquet; convert it to CSV or JSON",
    b"\xfd7zX": "compressed with xz; pipe it through `xz -dc`",
    b"BZh9": "compressed with bzip2; pipe it through `bzip2 -dc`",
}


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


class Text:
    """A source's decoded text, which any number of readers can go through."""

    def __init__(self, name: str, file: IO[bytes], encoding: str | None = None) -> None:
        self.name = name
        self._descriptor = file.fileno()
        self._start = file.tell()
        self._cursors: list[_Cursor] = []
        self.size_bytes = os.fstat(self._descriptor).st_size - self._start
        self._compression = compression_of(self._cursor().read(4) or b"")
        head = self._bytes(self._cursor()).read(4)
        for magic, what in _NOT_TEXT.items():
            if head.startswith(magic):
                raise EbbtideError(f"{name} is {what}")
        self.encoding = encoding or self._encoding(head)

    @property
    def details(self) -> str:
        return ", ".join(filter(None, (self._compression, self.encoding)))

    @property
    def undecodable(self) -> str:
        return f"the text is not valid {self.encoding}; name its encoding with --encoding"

    @property
    def read_bytes(self) -> int:
        """How far the slowest unfinished reader has come."""
        return min((cursor.position - self._start for cursor in self._cursors), default=self.size_bytes)

    def head(self) -> str:
        return next(self.blocks(), "").removeprefix("\ufeff")

    def blocks(self) -> Iterator[str]:
        """Yield the text in pieces, with every line end as "\\n" and stray bytes as lone surrogates."""
        cursor = self._cursor()
        stream = io.TextIOWrapper(self._bytes(cursor), self.encoding, "surrogateescape")
        self._cursors.append(cursor)
        try:
            while block := stream.read(_BLOCK_BYTES):
                yield block
        except UnicodeError:
            raise EbbtideError(f"{self.name}: {self.undecodable}") from None
        finally:
            self._cursors.remove(cursor)

    def lines(self) -> Iterator[str]:
        """Yield each line from the first, with its line end, whichever kind that is."""
        cursor = self._cursor()
        stream = io.TextIOWrapper(self._bytes(cursor), self.encoding, "surrogateescape", newline="")
        self._cursors.append(cursor)
        number = 1
        try:
            while line := stream.readline(_LONGEST_LINE + 1):
                if len(line) > _LONGEST_LINE:
                    raise BadRow(self.name, number, f"an event may take {MAX_EVENT_BYTES:,} bytes at most")
                if not line.isascii() and _UNDECODED.search(line):
                    raise UnicodeError
                # Files joined with `cat` have a byte-order mark at each seam.
                yield line.removeprefix("\ufeff")
                number += 1
        except UnicodeError:
            raise BadRow(self.name, number, self.undecodable) from None
        finally:
            self._cursors.remove(cursor)

    def _cursor(self) -> _Cursor:
        return _Cursor(self._descriptor, self._start)

    def _bytes(self, cursor: _Cursor) -> IO[bytes]:
        stream = io.BufferedReader(cursor, _BLOCK_BYTES)
        if self._compression:
            return io.BufferedReader(Unpacked(self.name, self._compression, stream), _BLOCK_BYTES)
        return stream

    def _encoding(self, head: bytes) -> str:
        # A rule and no statistical guess: two exports that overlap must decode alike.
        if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            return "UTF-16"
        if b"\0" in head[:2]:
            return "UTF-16BE" if head[0] == 0 else "UTF-16LE"
        stream = self._bytes(self._cursor())
        while block := stream.read(_BLOCK_BYTES) + stream.readline(_BLOCK_BYTES):
            if not block.isascii():
                return LEGACY_ENCODING if block.decode(errors="ignore").isascii() else "UTF-8"
        return "UTF-8"


@contextmanager
def open_text(path: str, encoding: str | None = None) -> Iterator[Text]:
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
        yield Text(name, file, encoding)
