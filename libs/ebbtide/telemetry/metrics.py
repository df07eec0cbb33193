"""The metrics that every service has."""

from collections.abc import Iterable

from prometheus_client import CollectorRegistry, Counter, Gauge, ProcessCollector, disable_created_metrics

from ebbtide.domain.errors import HaltReason
from ebbtide.domain.version import __version__
from ebbtide.telemetry.activity import Activity
from ebbtide.telemetry.store_metrics import StoreMetrics


class Metrics:
    """One process's metrics."""

    def __init__(self, service: str) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)
        self.stores = StoreMetrics(self.registry)
        self.activity = Activity(self.registry)
        self.records_read = self.counter("records_read_total", "Records read from any tier.")
        self.records_written = self.counter("records_written_total", "Records written to any tier.")
        self._halted = self.gauge("halted", "1 while this stops the service's work.", reason=HaltReason)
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
        shown = {reason if reason in list(HaltReason) else HaltReason.OTHER for reason in reasons}
        for reason in HaltReason:
            self._halted.labels(reason).set(reason in shown)


def _seed(metric: Counter | Gauge, label: dict[str, Iterable[str]]) -> None:
    for values in label.values():
        for value in values:
            metric.labels(value)
