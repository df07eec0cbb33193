"""What each store really holds, read from its bytes with none of the product's code."""

import gzip
import io
import re
from functools import lru_cache

import zstandard

from tests.soak.simulation.faults import GARBLED, garble
from tests.soak.simulation.memory import MemoryBackend

_MARK = re.compile(rb'"mark":(\d+)')


def marks_in_lines(data):
    """Every event has a number of its own in its body, which its repeats share."""
    return frozenset(map(int, _MARK.findall(data)))


@lru_cache(maxsize=512)
def lines_in(key, data):
    if ".jsonl" not in key or data.endswith(GARBLED):
        return b""
    if key.endswith(".zst"):
        return zstandard.ZstdDecompressor().stream_reader(io.BytesIO(data), read_across_frames=True).read()
    return gzip.decompress(data) if key.endswith(".gz") else data


@lru_cache(maxsize=512)
def marks_in(key, data):
    return marks_in_lines(lines_in(key, data))


class Place:
    def __init__(self, name, now):
        self.name = name
        self.down = False
        self.backend = MemoryBackend(now=now)
        self.objects = self.backend.objects
        self.rotten = {}
        """What objects held before they rotted. The product took them for good, and rightly."""
        self.backend.on_write.append(lambda key: self.rotten.pop(key, None))
        self.backend.on_delete.append(lambda gone: [self.rotten.pop(key, None) for key in gone])

    def is_good(self, key):
        return key in self.objects and not self.objects[key].endswith(GARBLED)

    def marks(self, *, with_rotten=False):
        objects = self.objects | self.rotten if with_rotten else self.objects
        return frozenset().union(*(marks_in(key, data) for key, data in objects.items()))

    def rot(self, key, vanish):
        self.rotten[key] = self.objects.pop(key)
        if not vanish:
            self.objects[key] = garble(self.rotten[key])

    def is_damaged(self, prefix):
        keys = (key for key in (*self.rotten, *self.objects) if key.startswith(prefix))
        return not all(map(self.is_good, keys))
