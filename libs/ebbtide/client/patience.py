"""Trying again until the time is up."""

import random
from collections.abc import Awaitable, Callable
from typing import TypeVar

from tenacity import AsyncRetrying, BaseRetrying, RetryCallState, retry_if_exception

from ebbtide.client.errors import Unavailable
from ebbtide.domain.backoff import backoff_seconds

T = TypeVar("T")
Loop = TypeVar("Loop", bound=BaseRetrying)

_LONGEST_WAIT_SECONDS = 2.0


def wait_seconds(retries: int, error: BaseException) -> float:
    backoff = backoff_seconds(retries, _LONGEST_WAIT_SECONDS, draw=random.random())
    return max(backoff, getattr(error, "retry_after_seconds", 0))


def patiently(
    loop: type[Loop],
    may_pass: Callable[[BaseException], bool],
    patience_seconds: Callable[[], float],
    on_wait: Callable[[BaseException, int], None] = lambda error, failures: None,
) -> Loop:
    """A blocking or an asynchronous loop. It tries once more as patience ends, and raises that error."""

    def error_of(state: RetryCallState) -> BaseException:
        error = state.outcome.exception() if state.outcome else None
        assert error is not None
        return error

    def left(state: RetryCallState) -> float:
        return patience_seconds() - (state.seconds_since_start or 0)

    return loop(
        retry=retry_if_exception(may_pass),
        stop=lambda state: left(state) <= 0,
        wait=lambda state: min(wait_seconds(state.attempt_number - 1, error_of(state)), left(state)),
        before_sleep=lambda state: on_wait(error_of(state), state.attempt_number),
        reraise=True,
    )


async def persist(attempt: Callable[[], Awaitable[T]], retry_seconds: float) -> T:
    async def call() -> T:
        # Tenacity awaits only what it can tell is a coroutine function, which a lambda is not.
        return await attempt()

    loop = patiently(AsyncRetrying, lambda error: isinstance(error, Unavailable), lambda: retry_seconds)
    return await loop(call)
