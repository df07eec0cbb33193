"""When an execution is due for the archive, and which due ones a pass takes."""

from typing import TypeVar

from ebbtide.domain.times import DAY, SECOND

AT_ONCE = -(2**62)
"""Sorts before every real end, so that no retention window holds the execution back."""

PARKED = 2**62
"""Stands as the time of the next attempt, which never comes."""
_PARK_AFTER = DAY

T = TypeVar("T")


def waits_since(*, ended_at: int | None, archived: bool, behind: bool, damaged: bool) -> int | None:
    """Return the instant from which the retention window runs, or None if there is nothing to archive.

    `behind` says that some sealed record is above what the archive covers.
    """
    if ended_at is None or not (behind or damaged):
        return None
    return AT_ONCE if archived or damaged else ended_at


def choose_batch(fresh: list[T], retries: list[T], bound: int) -> list[T]:
    """Earlier failures get the spare room, or a tenth of the pass, so that neither kind starves."""
    retried = retries[: max(bound - len(fresh), bound // 10, min(bound - 1, 1))]
    return fresh[: bound - len(retried)] + retried


def retry_delay(failures: int, longest_seconds: float) -> int:
    return int(min(2.0 ** min(failures, 30), longest_seconds) * SECOND)


def is_time_to_retry(retry_at: int, now: int, longest_seconds: float) -> bool:
    """A wait that is longer than any can be was set by a clock that was ahead, and is over too."""
    return not 0 < retry_at - now <= longest_seconds * SECOND


def is_parked(failures: int, longest_seconds: float) -> bool:
    """By the time that its retries have taken, so that an outage of some hours still mends itself."""
    doubling = min(failures - 1, 30)
    waited = sum(retry_delay(n, longest_seconds) for n in range(1, doubling + 1))
    waited += (failures - 1 - doubling) * retry_delay(30, longest_seconds)
    return waited >= _PARK_AFTER
