"""What every service reports about its stores."""

from prometheus_client import CollectorRegistry, Counter, Histogram

from ebbtide.stores.urls import SCHEMES

PUT_OUTCOMES = ("ok", "already_present", "failed")


class StoreMetrics:
    """One for each process, shared by all the stores that it opens."""

    def __init__(self, registry: CollectorRegistry) -> None:
        self.puts = Counter(
            "ebbtide_object_store_put_total",
            "Puts, each counted once however often it was tried. A lost compare-and-swap is already_present.",
            ["backend", "outcome"],
            registry=registry,
        )
        self.put_seconds = Histogram(
            "ebbtide_object_store_put_seconds",
            "How long a put took, with its retries.",
            buckets=(0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30),
            registry=registry,
        )
        self.bytes_read = Counter(
            "ebbtide_store_bytes_read_total", "Bytes read from stores.", registry=registry
        )
        self.bytes_written = Counter(
            "ebbtide_store_bytes_written_total", "Bytes of the puts that a store accepted.", registry=registry
        )
        for backend in SCHEMES:
            for outcome in PUT_OUTCOMES:
                self.puts.labels(backend, outcome)
