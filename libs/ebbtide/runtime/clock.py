"""The time. Services are handed a clock, so that tests can move it."""

import time
from typing import Protocol


class Clock(Protocol):
    def now(self) -> int:
        """Return microseconds since 1970."""


class SystemClock:
    def now(self) -> int:
        return time.time_ns() // 1000
