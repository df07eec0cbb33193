"""The collector's sources, in a status."""

from typing import Any

from ebbtide.domain.collecting import nears_retention
from ebbtide.domain.times import SECOND, format_time
from ebbtide_api.workers import Workers

Json = dict[str, Any]
_LAGGING_SECONDS = 15 * 60


def describe_sources(workers: Workers) -> list[Json]:
    """From the last collector that worked, so that the lag goes on growing when none does."""
    return [_source(each, workers.now) for each in workers.last_said("collector", "sources") or ()]


def _source(reported: Json, now: int) -> Json:
    source = dict(reported)
    through, cleaning = source["through"], source["clean_up"]
    lag = None if through is None else round(max(now - through, 0) / SECOND, 1)
    source |= _trouble(source.pop("collecting"))
    usual_lag = source.pop("usual_lag_seconds", 0)
    return source | {
        "through": through and format_time(through),
        "lag_seconds": lag,
        "lagging": (lag or 0) > _LAGGING_SECONDS + 2 * usual_lag,
        "near_retention": nears_retention(lag, source["retention_seconds"]),
        "clean_up": cleaning and _trouble(cleaning),
    }


def _trouble(reported: Json) -> Json:
    shown = {name: value for name, value in reported.items() if name != "in_a_row"}
    return shown | {"last_error_at": reported["last_error_at"] and format_time(reported["last_error_at"])}
