"""gzip and zstd, unpacked as they are read."""

import gzip
import io
import re
import zlib
from collections.abc import Iterator
from enum import StrEnum

import zstandard

from ebbtide.domain.errors import EbbtideError


class Compression(StrEnum):
    """How a file is packed."""

    GZIP = "gzip"
    ZSTD = "zstd"


# A zstd file may open with a skippable frame, as those of pzstd do.
_MAGIC = {
    Compression.GZIP: re.compile(rb"\x1f\x8b"),
    Compression.ZSTD: re.compile(rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18"),
}
_BLOCK_BYTES = 256 * 1024
# Four bytes of zstd can stand for 128 KiB, so this is what bounds one step's output.
_ZSTD_STEP_BYTES = 512
# gzip reaches about 1,000 at most, so only zstd is checked.
MAX_RATIO = 10_000
_ANY_RATIO_BYTES = 64 * 1024 * 1024


def compression_of(head: bytes) -> Compression | None:
    return next((name for name, magic in _MAGIC.items() if magic.match(head)), None)


class Unpacked(io.RawIOBase):
    """A compressed file, read as its plain bytes."""

    def __init__(self, name: str, compression: Compression, packed: io.BufferedIOBase) -> None:
        self._problem = f"{name} is not whole {compression}"
        self._blocks = _gzip_blocks(packed) if compression is Compression.GZIP else _zstd_blocks(name, packed)
        self._left = memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: "memoryview") -> int:  # type: ignore[override]
        try:
            self._left = self._left or memoryview(next(self._blocks, b""))
        except (EOFError, gzip.BadGzipFile, zlib.error, zstandard.ZstdError) as error:
            raise EbbtideError(f"{self._problem} ({error})") from None
        size = min(len(buffer), len(self._left))
        buffer[:size], self._left = self._left[:size], self._left[size:]
        return size


def _gzip_blocks(packed: io.BufferedIOBase) -> Iterator[bytes]:
    with gzip.GzipFile(fileobj=packed, mode="rb") as file:
        while block := file.read(_BLOCK_BYTES):
            yield block


def _zstd_blocks(name: str, packed: io.BufferedIOBase) -> Iterator[bytes]:
    # The library's own stream reader takes a file that was cut short for a whole one.
    decompressor = zstandard.ZstdDecompressor()
    frame = decompressor.decompressobj()
    taken = given = 0
    while step := packed.read(_ZSTD_STEP_BYTES):
        taken += len(step)
        while step:
            if frame.eof:
                frame = decompressor.decompressobj()
            if block := frame.decompress(step):
                given += len(block)
                if given > max(_ANY_RATIO_BYTES, taken * MAX_RATIO):
                    raise EbbtideError(
                        f"{name} unpacks to more than {MAX_RATIO:,} times its size; "
                        "if that is right, unpack it and import the result"
                    )
                yield block
            step = frame.unused_data
    if not frame.eof:
        raise EOFError("it ends in the middle of a frame")
