"""Requests kept on disk until their whole source has proved valid."""

from collections.abc import Iterator
from typing import IO

import zstandard

from ebbtide.client.batches import Batch


class Spool:
    """Batches kept on disk, so that what is sent is what was checked, even if the source changes."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._frames: list[tuple[int, int, int]] = []
        self.events = 0

    def add(self, batch: Batch) -> None:
        size = self._file.write(zstandard.compress(batch.lines, level=1))
        self._frames.append((size, batch.events, batch.last_line))
        self.events += batch.events

    def __iter__(self) -> Iterator[Batch]:
        self._file.seek(0)
        for size, events, last_line in self._frames:
            yield Batch(zstandard.decompress(self._file.read(size)), events, last_line)
