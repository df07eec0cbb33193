"""What every service reports about its stores."""

from prometheus_client import CollectorRegistry, Counter, Histogram

from ebbtide.domain.durability import SCHEMES

PUT_OUTCOMES = ("ok", "already_present", "failed")
_RESULTS = ("ok", "failed")
_REQUEST_BUCKETS = (0.001, 0.005, 0.025, 0.1, 0.5, 2.5, 10, 60)


class RetryCost:
    """Counts the attempts and time that retries take."""

    def __init__(self, store: str, attempts: Histogram, requests: Histogram, wasted: Counter) -> None:
        self.wasted_seconds = wasted.labels(store)
        self._attempts = {result: attempts.labels(store, result) for result in _RESULTS}
        self._requests = {
            (result, retried): requests.labels(store, result, str(retried).lower())
            for result in _RESULTS
            for retried in (False, True)
        }

    def attempted(self, result: str, seconds: float) -> None:
        self._attempts[result].observe(seconds)

    def ended(self, result: str, retried: bool, seconds: float) -> None:
        self._requests[result, retried].observe(seconds)


class StoreMetrics:
    """The metrics of requests to stores. One for each process, shared by all the stores that it opens."""

    def __init__(self, registry: CollectorRegistry) -> None:
        self._attempts = Histogram(
            "ebbtide_store_attempt_seconds",
            "One attempt at a request to a store.",
            ["store", "result"],
            buckets=_REQUEST_BUCKETS,
            registry=registry,
        )
        self._requests = Histogram(
            "ebbtide_store_request_seconds",
            "A request to a store, with all its attempts and waits.",
            ["store", "result", "retried"],
            buckets=_REQUEST_BUCKETS,
            registry=registry,
        )
        self._wasted = Counter(
            "ebbtide_store_wasted_seconds_total",
            "In failed attempts and in waits.",
            ["store"],
            registry=registry,
        )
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

    def retry_cost(self, store: str) -> RetryCost:
        return RetryCost(store, self._attempts, self._requests, self._wasted)
