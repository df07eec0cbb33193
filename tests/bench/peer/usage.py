"""What a running process has used, from Linux's /proc."""

import ctypes
import time
from pathlib import Path


def cpu_seconds(pid):
    """From the process's own CPU clock: /proc counts in ticks, too coarse for an idle service."""
    clock = ctypes.c_int()
    assert ctypes.CDLL(None).clock_getcpuclockid(pid, ctypes.byref(clock)) == 0, f"no process {pid}"
    return time.clock_gettime(clock.value)


def peak_megabytes(pid):
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith("VmHWM:")) * 1024 / 1e6
