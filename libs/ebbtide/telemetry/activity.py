"""What a worker is doing right now, and how long each stage of its work takes."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from prometheus_client import CollectorRegistry, Histogram
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector


@dataclass(slots=True, eq=False)
class Stage:
    """The step that a worker is at, and its progress."""

    name: str
    total: int
    started: float
    done: int = 0


@dataclass(slots=True)
class _Timing:
    """How often a stage has run, and for how long."""

    runs: int = 0
    last_seconds: float = 0
    total_seconds: float = 0


class Activity(Collector):
    """Tracks and times a worker's stages."""

    def __init__(self, registry: CollectorRegistry) -> None:
        self._running: list[Stage] = []
        self._timings: dict[str, _Timing] = {}
        buckets = (0.01, 0.05, 0.25, 1, 5, 30, 120, 600)
        self._seconds = Histogram(
            "ebbtide_stage_seconds", "Stages of work.", ["stage"], buckets=buckets, registry=registry
        )
        registry.register(self)

    @contextmanager
    def stage(self, name: str, total: int = 0) -> Iterator[Stage]:
        stage = Stage(name, total, time.monotonic())
        self._running.append(stage)
        try:
            yield stage
        finally:
            self._running.remove(stage)
            timing, seconds = self._timings.setdefault(name, _Timing()), time.monotonic() - stage.started
            timing.runs, timing.last_seconds = timing.runs + 1, seconds
            timing.total_seconds += seconds
            self._seconds.labels(name).observe(seconds)

    def report(self) -> dict[str, Any]:
        now = self._running[-1] if self._running else None
        return {
            "stage": now.name if now else "idle",
            "done": now.done if now else 0,
            "total": now.total if now else 0,
            "timings": {
                name: {
                    "runs": t.runs,
                    "last_seconds": round(t.last_seconds, 3),
                    "mean_seconds": round(t.total_seconds / t.runs, 3),
                }
                for name, t in self._timings.items()
            },
        }

    def collect(self) -> Iterator[Metric]:
        """Built at each scrape, so that a stage that has ended leaves no series behind."""
        left = GaugeMetricFamily(
            "ebbtide_work_remaining", "Items left in a stage in progress.", labels=["stage"]
        )
        age = GaugeMetricFamily(
            "ebbtide_work_in_progress_seconds", "Since that stage began.", labels=["stage"]
        )
        for name in {stage.name for stage in self._running}:
            same = [stage for stage in self._running if stage.name == name]
            left.add_metric([name], sum(max(stage.total - stage.done, 0) for stage in same))
            age.add_metric([name], time.monotonic() - same[0].started)
        yield left
        yield age
