"""Trying again until the time is up."""

from collections.abc import Callable
from typing import TypeVar

from tenacity import BaseRetrying, RetryCallState, retry_if_exception

from ebbtide_client.patience import wait_seconds

Loop = TypeVar("Loop", bound=BaseRetrying)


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
