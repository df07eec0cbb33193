"""Events gathered into requests."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

MAX_BATCH_EVENTS = 4096
MAX_BATCH_BYTES = 2 * 1024 * 1024


@dataclass(frozen=True)
class Batch:
    """The events of one request."""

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
