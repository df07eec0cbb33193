"""Health and lag of an import that follows a table, for deployments."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import msgspec
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, CollectorRegistry, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from ebbtide.domain.errors import UsageError
from ebbtide.domain.version import __version__
from ebbtide.importers.table.copier import ImportStatus


class _Metrics(Collector):
    """The import's status as Prometheus metrics."""

    def __init__(self, import_status: ImportStatus) -> None:
        self._status = import_status
        self._started_at = time.time()

    def collect(self) -> Iterator[Metric]:
        now = self._status
        build = GaugeMetricFamily("ebbtide_build_info", "The version.", labels=["service", "version"])
        build.add_metric(["import", __version__], 1)
        yield build
        yield CounterMetricFamily("ebbtide_import_rows", "Rows that ingest acknowledged.", now.sent)
        lag = time.time() - (now.caught_up_at or self._started_at)
        yield GaugeMetricFamily(
            "ebbtide_import_lag_seconds", "Since every committed row was last in Ebbtide.", lag
        )
        yield GaugeMetricFamily(
            "ebbtide_import_open_transactions",
            "Transactions that may yet commit behind the cursor.",
            now.open_transactions,
        )
        yield GaugeMetricFamily(
            "ebbtide_import_waiting", "1 while the database or ingest is away.", bool(now.waiting)
        )


@contextmanager
def monitoring(import_status: ImportStatus, host: str, port: int) -> Iterator[None]:
    registry = CollectorRegistry()
    registry.register(_Metrics(import_status))

    class Handler(BaseHTTPRequestHandler):
        """Answers requests for health and metrics."""

        def do_GET(self) -> None:
            status, kind, body = 200, "application/json", b'{"status":"ok"}'
            if self.path == "/metrics":
                kind, body = CONTENT_TYPE_PLAIN_0_0_4, generate_latest(registry)
            elif self.path == "/readyz" and import_status.waiting:
                status, body = (
                    503,
                    msgspec.json.encode({"error": "not_ready", "detail": import_status.waiting}),
                )
            elif self.path not in ("/healthz", "/readyz"):
                status, body = 404, b'{"error":"no_route","detail":"try /healthz, /readyz or /metrics"}'
            self.send_response(status)
            self.send_header("Content-Type", kind)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, format: str, *args: object) -> None:
            pass

    try:
        server = ThreadingHTTPServer((host, port), Handler)
    except OSError as error:
        raise UsageError(f"can't listen on {host}:{port} ({error.strerror}); set EBBTIDE_PORT") from None
    with server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield
        finally:
            server.shutdown()
