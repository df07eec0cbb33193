"""Keeping a long-running process's memory level."""

import ctypes
import gc
from collections.abc import Iterator
from contextlib import contextmanager, suppress

_M_MMAP_THRESHOLD, _M_ARENA_MAX = -3, -8


def keep_heap_compact() -> None:
    """glibc would give each thread a heap, and move ever larger buffers into heaps that never shrink."""
    with suppress(AttributeError, OSError):  # Another C library.
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_ARENA_MAX, 2)
        mallopt(_M_MMAP_THRESHOLD, 256 * 1024)


@contextmanager
def loading() -> Iterator[None]:
    """What imports create lives for ever, so the collector need never walk it: now, or in any later pass."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
