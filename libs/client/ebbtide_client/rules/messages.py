"""How events lie in the tail's messages, and how large a message may be."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from ebbtide_client.rules.events import MAX_EVENT_BYTES

FORMAT_VERSION = 1
LINES_PER_MESSAGE = 1024
LINES_HEADER = "Ebbtide-Lines"
"""Lets a message be counted without being read. Only reports go by it, so it need not be trusted."""
_KIB = 1024


@dataclass(frozen=True, slots=True)
class Limits:
    """Sizes that follow from the server's, chosen so that the fact about one message always fits."""

    max_payload: int

    @property
    def message_bytes(self) -> int:
        return min(MAX_EVENT_BYTES + 16 * _KIB, (self.max_payload - 640 * _KIB) * 2 // 3)

    @property
    def fact_bytes(self) -> int:
        return min(2048 * _KIB, self.max_payload // 2)


def cut_messages(lines: Iterable[bytes], target_bytes: int) -> Iterator[list[bytes]]:
    """Group lines into messages, in order. A line above the target travels alone."""
    batch: list[bytes] = []
    size = 0
    for line in lines:
        if batch and (len(batch) == LINES_PER_MESSAGE or size + len(line) > target_bytes):
            yield batch
            batch, size = [], 0
        batch.append(line)
        size += len(line) + 1
    if batch:
        yield batch
