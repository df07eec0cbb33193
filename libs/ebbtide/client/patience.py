"""How long, and how often, to try again."""

import asyncio
import random
import time
from collections.abc import Awaitable, Callable
from itertools import count
from typing import TypeVar

from ebbtide.client.errors import Unavailable

T = TypeVar("T")

_LONGEST_WAIT_SECONDS = 2.0


def wait_seconds(failures: int, error: Unavailable) -> float:
    backoff = min(0.1 * (1 << min(failures, 10)), _LONGEST_WAIT_SECONDS) * random.uniform(0.5, 1)
    return max(backoff, error.retry_after_seconds)


async def persist(attempt: Callable[[], Awaitable[T]], retry_seconds: float) -> T:
    deadline, failures = time.monotonic() + retry_seconds, count()
    while True:
        try:
            return await attempt()
        except Unavailable as error:
            if (left := deadline - time.monotonic()) <= 0:
                raise
            await asyncio.sleep(min(wait_seconds(next(failures), error), left))
