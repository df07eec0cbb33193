"""A source as text."""

import io
import re
from collections.abc import Iterator

import chardet

from ebbtide.domain.errors import EbbtideError
from ebbtide.domain.events import MAX_EVENT_BYTES
from ebbtide.importers.files.parsed_file import BadRow
from ebbtide.importers.files.source import Source

LEGACY_ENCODING = "Windows-1252"

# Only one code page, since two exports that overlap must decode alike, whatever else they hold.
_ENCODINGS = {
    "ascii": "UTF-8",
    "utf-8": "UTF-8",
    "utf-8-sig": "UTF-8",
    "utf-16": "UTF-16",
    "utf-16-le": "UTF-16LE",
    "utf-16-be": "UTF-16BE",
    "cp1252": LEGACY_ENCODING,
}
_BLOCK_BYTES = 256 * 1024
_LONGEST_LINE = MAX_EVENT_BYTES + len("\r\n")
_UNDECODED = re.compile("[\udc80-\udcff]")
_OPENING = re.compile(rb".{0,48}[\x80-\xff]*", re.DOTALL)
_NOT_ASCII = re.compile(rb"[\x80-\xff]{1,16}.?", re.DOTALL)


class Text:
    """A source's decoded text, which any number of readers can go through."""

    def __init__(self, source: Source, encoding: str | None = None) -> None:
        self.name = source.name
        self._source = source
        self.encoding = encoding or _encoding_of(source)

    @property
    def details(self) -> str:
        return ", ".join(filter(None, (self._source.compression, self.encoding)))

    @property
    def undecodable(self) -> str:
        return f"the text is not valid {self.encoding}; name its encoding with --encoding"

    def head(self) -> str:
        return next(self.blocks(), "").removeprefix("\ufeff")

    def blocks(self) -> Iterator[str]:
        """Yield the text in pieces, with every line end as "\\n" and stray bytes as lone surrogates."""
        with self._source.reading() as data:
            stream = io.TextIOWrapper(data, self.encoding, "surrogateescape")
            try:
                while block := stream.read(_BLOCK_BYTES):
                    yield block
            except UnicodeError:
                raise EbbtideError(f"{self.name}: {self.undecodable}") from None

    def lines(self) -> Iterator[str]:
        """Yield each line from the first, with its line end, whichever kind that is."""
        with self._source.reading() as data:
            stream = io.TextIOWrapper(data, self.encoding, "surrogateescape", newline="")
            number = 1
            try:
                while line := stream.readline(_LONGEST_LINE + 1):
                    if len(line) > _LONGEST_LINE:
                        cause = f"an event may take {MAX_EVENT_BYTES:,} bytes at most"
                        raise BadRow(self.name, number, cause)
                    if not line.isascii() and _UNDECODED.search(line):
                        raise UnicodeError
                    # Files joined with `cat` have a byte-order mark at each seam.
                    yield line.removeprefix("\ufeff")
                    number += 1
            except UnicodeError:
                raise BadRow(self.name, number, self.undecodable) from None


def _encoding_of(source: Source) -> str:
    found = chardet.detect(b"".join(_sample(source)), include_encodings=_ENCODINGS, compat_names=False)
    return _ENCODINGS.get(found["encoding"] or "", "UTF-8")


def _sample(source: Source) -> Iterator[bytes]:
    """The opening and the first letters beyond ASCII. With more, one stray byte would outvote the rest."""
    with source.reading() as stream:
        block = stream.read(_BLOCK_BYTES) + stream.readline(_BLOCK_BYTES)
        yield from _OPENING.findall(block[:1024])[:1]
        while block and block.isascii():
            block = stream.read(_BLOCK_BYTES) + stream.readline(_BLOCK_BYTES)
        if letters := _NOT_ASCII.search(block):
            yield letters[0]
