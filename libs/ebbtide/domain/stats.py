"""Counts, failure rates and durations of executions, in groups."""

from array import array
from collections import defaultdict
from collections.abc import Collection, Iterable
from functools import cache, partial
from typing import Any

from ebbtide.domain.errors import UsageError
from ebbtide.domain.filters import STATUSES
from ebbtide.domain.summary import RUNNING
from ebbtide.domain.times import DAY, HOUR, SECOND, format_date, format_time, from_datetime, to_datetime

MAX_GROUPS = 50_000
PERCENTILES = {"p50": 50, "p90": 90, "p95": 95, "p99": 99, "max": 100}

Sample = tuple[str, int, str, int | None]
"""An execution's workflow (empty for none), start, status and duration."""


class _Tally:
    """One group. The percentiles are exact, for eight bytes an execution."""

    __slots__ = ("counts", "durations")

    def __init__(self) -> None:
        self.counts = dict.fromkeys(STATUSES, 0)
        self.durations = array("q")

    def add(self, status: str, duration: int | None) -> None:
        self.counts[status] += 1
        if duration is not None:
            self.durations.append(duration)

    def describe(self) -> dict[str, Any]:
        executions, durations = sum(self.counts.values()), sorted(self.durations)
        ended = executions - self.counts[RUNNING]
        ranks = {name: -(-len(durations) * percent // 100) for name, percent in PERCENTILES.items()}
        return {
            "executions": executions,
            **self.counts,
            "failure_rate": self.counts["failed"] / ended if ended else None,
            **{f"{name}_seconds": durations[n - 1] / SECOND if n else None for name, n in ranks.items()},
        }


def summarise(
    samples: Iterable[Sample], groupings: Collection[str], period: str | None = None
) -> dict[str, Any]:
    """Return the total, and a list for each grouping and for the period. Those go by the start, in UTC."""
    total = _Tally()
    workflows: dict[str, _Tally] = defaultdict(_Tally)
    days: dict[int, _Tally] = defaultdict(_Tally)
    periods: dict[int, _Tally] = defaultdict(_Tally)
    start_of = cache(partial(_start_of, period))
    by_workflow, by_day = "workflow" in groupings, "day" in groupings
    for workflow, started_at, status, duration in samples:
        total.add(status, duration)
        if by_workflow:
            workflows[workflow].add(status, duration)
        if by_day:
            days[started_at // DAY].add(status, duration)
        if period:
            periods[start_of(started_at // HOUR)].add(status, duration)
            if len(periods) > MAX_GROUPS:
                raise UsageError(f"over {MAX_GROUPS:,} {period}s match; add a filter, or a longer `period`")
        if len(workflows) > MAX_GROUPS or len(days) > MAX_GROUPS:
            many, other = ("days", "workflow") if len(days) > MAX_GROUPS else ("workflows", "day")
            raise UsageError(f"over {MAX_GROUPS:,} {many} match; add a filter, or group by {other} alone")
    answer: dict[str, Any] = {"total": total.describe()}
    if by_workflow:
        answer["by_workflow"] = [{"workflow": w or None} | workflows[w].describe() for w in sorted(workflows)]
    if by_day:
        answer["by_day"] = [{"day": format_date(day * DAY)} | days[day].describe() for day in sorted(days)]
    if period:
        answer["by_period"] = [{"start": format_time(at)} | periods[at].describe() for at in sorted(periods)]
    return answer


def _start_of(period: str | None, hour: int) -> int:
    """Return the first instant of the period that an hour lies in. A week begins on Monday."""
    if period == "hour":
        return hour * HOUR
    midnight = hour // 24 * DAY
    date = to_datetime(midnight)
    if period == "week":
        return midnight - date.weekday() * DAY
    return from_datetime(date.replace(day=1)) if period == "month" else midnight
