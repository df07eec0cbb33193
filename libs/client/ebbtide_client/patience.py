"""Trying again until the time is up."""

import asyncio
import random
import time
from collections.abc import Awaitable, Callable
from typing import TypeVar

from ebbtide_client.errors import Unavailable
from ebbtide_client.rules.backoff import backoff_seconds

T = TypeVar("T")

_LONGEST_WAIT_SECONDS = 2.0


def wait_seconds(retries: int, error: BaseException) -> float:
    backoff = backoff_seconds(retries, _LONGEST_WAIT_SECONDS, draw=random.random())
    return max(backoff, getattr(error, "retry_after_seconds", 0))


async def persist(attempt: Callable[[], Awaitable[T]], retry_seconds: float) -> T:
    """It tries once more as patience ends, and raises that error."""
    deadline, retries = time.monotonic() + retry_seconds, 0
    while True:
        try:
            return await attempt()
        except Unavailable as error:
            if (left := deadline - time.monotonic()) <= 0:
                raise
            await asyncio.sleep(min(wait_seconds(retries, error), left))
            retries += 1
