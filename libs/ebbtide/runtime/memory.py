"""Keeping a long-running process's memory level."""

import ctypes
import gc
from collections.abc import Iterator
from contextlib import contextmanager, suppress

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8
_MIB = 1024 * 1024


def keep_heap_compact(*, reuses_buffers: bool = False) -> None:
    """glibc would give each thread a heap, and move ever larger buffers into heaps that never shrink.

    Where every event passes through, freed buffers are kept: fresh pages cost more than the work on them.
    """
    with suppress(AttributeError, OSError):  # Another C library.
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_ARENA_MAX, 2)
        mallopt(_M_MMAP_THRESHOLD, 4 * _MIB if reuses_buffers else 256 * 1024)
        if reuses_buffers:
            mallopt(_M_TRIM_THRESHOLD, 32 * _MIB)


@contextmanager
def loading() -> Iterator[None]:
    """What imports create lives for ever, so the collector need never walk it: now, or in any later pass."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
