"""The metrics that every service has."""

from collections.abc import Iterable

from prometheus_client import CollectorRegistry, Counter, Gauge, ProcessCollector, disable_created_metrics

from ebbtide.domain.version import __version__
from ebbtide.telemetry.activity import Activity
from ebbtide.telemetry.store_metrics import StoreMetrics

HALT_REASONS = (
    "rewind",
    "store_ahead",
    "superseded",
    "archive_behind",
    "read_only",
    "clock_skew",
    "stream_gap",
    "bad_fact",
    "newer_format",
    "wrong_store",
    "note_damaged",
    "not_initialised",
    "nats_unavailable",
    "views_unavailable",
    "store_unavailable",
    "store_unmarked",
    "store_denied",
    "store_full",
    "paused",
    "other",
)


class Metrics:
    def __init__(self, service: str) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)
        self.stores = StoreMetrics(self.registry)
        self.activity = Activity(self.registry)
        self.records_read = self.counter("records_read_total", "Records read from any tier.")
        self.records_written = self.counter("records_written_total", "Records written to any tier.")
        self._halted = self.gauge("halted", "1 while this stops the service's work.", reason=HALT_REASONS)
        Gauge("ebbtide_build_info", "The version.", ["service", "version"], registry=self.registry).labels(
            service, __version__
        ).set(1)

    def counter(self, name: str, meaning: str, **label: Iterable[str]) -> Counter:
        """Return a counter that exists from the start, with every value of its label."""
        counter = Counter(f"ebbtide_{name}", meaning, list(label), registry=self.registry)
        _seed(counter, label)
        return counter

    def gauge(self, name: str, meaning: str, **label: Iterable[str]) -> Gauge:
        gauge = Gauge(f"ebbtide_{name}", meaning, list(label), registry=self.registry)
        _seed(gauge, label)
        return gauge

    def show_halted(self, reasons: Iterable[str]) -> None:
        shown = {reason if reason in HALT_REASONS else "other" for reason in reasons}
        for reason in HALT_REASONS:
            self._halted.labels(reason).set(reason in shown)


def _seed(metric: Counter | Gauge, label: dict[str, Iterable[str]]) -> None:
    for values in label.values():
        for value in values:
            metric.labels(value)
