"""Keeping a long-running process's memory level."""

import ctypes
from contextlib import suppress

_M_MMAP_THRESHOLD, _M_ARENA_MAX = -3, -8


def keep_heap_compact() -> None:
    """glibc would give each thread a heap, and move ever larger buffers into heaps that never shrink."""
    with suppress(AttributeError, OSError):  # Another C library.
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_ARENA_MAX, 2)
        mallopt(_M_MMAP_THRESHOLD, 256 * 1024)
