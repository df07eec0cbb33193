"""This machine's clock."""

import time


class SystemClock:
    """This machine's clock."""

    def now(self) -> int:
        return time.time_ns() // 1000
