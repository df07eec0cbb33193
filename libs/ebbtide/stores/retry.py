"""How often a failed request is tried again, and after what waits."""

import asyncio
import random
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import TypeVar

from ebbtide.stores.backend import TimedOut, Transient

T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class Retry:
    """By default the waits add up to between 1.5 and 3.1 seconds."""

    max_attempts: int = 6
    max_timeouts: int = 2
    first_wait_seconds: float = 0.1
    random: Callable[[], float] = random.random
    sleep: Callable[[float], Awaitable[None]] = asyncio.sleep

    async def run(self, attempt: Callable[[], Awaitable[T]]) -> T:
        attempts = timeouts = 0
        while True:
            try:
                return await attempt()
            except Transient as error:
                attempts += 1
                timeouts += isinstance(error, TimedOut)
                if attempts >= self.max_attempts or timeouts >= self.max_timeouts:
                    raise type(error)(f"{error} (tried {attempts} times)") from error
            # Half of each wait is fixed, so that waits grow; half is random, so that writers spread out.
            await self.sleep(self.first_wait_seconds * 2 ** (attempts - 1) * (1 + self.random()) / 2)
