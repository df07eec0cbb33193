"""Events gathered into requests, and kept on disk until their whole source has proved valid."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import IO

import zstandard

MAX_BATCH_EVENTS = 4096
MAX_BATCH_BYTES = 2 * 1024 * 1024


@dataclass(frozen=True)
class Batch:
    lines: bytes
    events: int
    last_line: int
    """Where in the source its last event begins."""


def in_batches(events: Iterable[tuple[int, bytes]]) -> Iterator[Batch]:
    lines: list[bytes] = []
    size = last_line = 0
    for last_line, event in events:
        lines.append(event)
        size += len(event)
        if len(lines) == MAX_BATCH_EVENTS or size >= MAX_BATCH_BYTES:
            yield Batch(b"\n".join(lines) + b"\n", len(lines), last_line)
            lines, size = [], 0
    if lines:
        yield Batch(b"\n".join(lines) + b"\n", len(lines), last_line)


class Spool:
    """What is sent is what was checked, even if the source changes in between."""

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
