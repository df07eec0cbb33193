"""How often a failed request is tried again, and after what waits."""

import asyncio
import random
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import TypeVar

from ebbtide.domain.backoff import backoff_seconds
from ebbtide.stores.backend import TimedOut, Transient
from ebbtide.telemetry.store_metrics import RetryCost

T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class Retry:
    """How a failed request is tried again. By default the waits add up to between 1.5 and 3.1 seconds."""

    max_attempts: int = 6
    max_timeouts: int = 2
    first_wait_seconds: float = 0.1
    random: Callable[[], float] = random.random
    sleep: Callable[[float], Awaitable[None]] = asyncio.sleep
    seconds: Callable[[], float] = time.perf_counter

    async def run(self, attempt: Callable[[], Awaitable[T]], cost: RetryCost) -> T:
        """A request that is cancelled has no result, and is not measured."""
        # Not tenacity's loop, which keeps a failed request, and the part in it, until a garbage collection.
        attempts = timeouts = 0
        first_began = began = self.seconds()
        while True:
            attempts += 1
            try:
                answer = await attempt()
            except Exception as error:
                failed_at = self.seconds()
                cost.attempted("failed", failed_at - began)
                cost.wasted_seconds.inc(failed_at - began)
                timeouts += isinstance(error, TimedOut)
                spent = attempts >= self.max_attempts or timeouts >= self.max_timeouts
                if spent or not isinstance(error, Transient):
                    cost.ended("failed", attempts > 1, failed_at - first_began)
                    if isinstance(error, Transient):
                        raise type(error)(f"{error} (tried {attempts} times)") from error
                    raise
            else:
                answered_at = self.seconds()
                cost.attempted("ok", answered_at - began)
                cost.ended("ok", attempts > 1, answered_at - first_began)
                return answer
            await self.sleep(
                backoff_seconds(attempts - 1, first_seconds=self.first_wait_seconds, draw=self.random())
            )
            began = self.seconds()
            cost.wasted_seconds.inc(began - failed_at)
