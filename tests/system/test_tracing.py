"""An application's trace through a real `up`, in which each service exports its own spans."""

import pytest
from opentelemetry.sdk.trace import TracerProvider

from ebbtide_client import Client
from tests.support.otlp import Receiver

LIFE = {
    ("ingest", "append"),
    ("ingest", "publish"),
    ("sealer", "seal"),
    ("projector", "apply"),
    ("replicator", "replicate"),
    ("archiver", "archive"),
    ("pruner", "prune"),
    ("api", "request"),
}


@pytest.mark.slow
def test_one_trace_follows_an_event_to_its_pruning_and_the_expirer_tells_of_its_end(system, tmp_path):
    with Receiver() as receiver:
        up = system(
            *("--archive", "--prune"),
            expire_enabled=True,
            replica_urls=tmp_path / "replica",
            seal_max_age_secs=0.2,
            seal_tick_secs=0.1,
            retention_hours=0.0003,
            OTEL_EXPORTER_OTLP_ENDPOINT=receiver.url,
            OTEL_BSP_SCHEDULE_DELAY=100,
            no_proxy="127.0.0.1",
        )

        def seen(wanted):
            spans = filter(wanted, list(receiver.spans))
            return {(receiver.services[each.span_id].removeprefix("ebbtide-"), each.name) for each in spans}

        with (
            Client(api_url=up.endpoints["api"], ingest_url=up.endpoints["ingest"]) as client,
            TracerProvider().get_tracer("shop").start_as_current_span("checkout") as checkout,
        ):
            client.append(execution_id="order-1", event_type="paid", outcome="completed", body="hush")
            assert len(list(client.history("order-1"))) == 1
        trace_id = checkout.get_span_context().trace_id.to_bytes(16)
        up.wait_for(lambda: seen(lambda span: span.trace_id == trace_id) == LIFE, what="the whole trace")

        up.cli("erase", "order-1", "--reason", "hush", "--yes")
        ends = {("expirer", "decide"), ("expirer", "remove")}
        up.wait_for(lambda: seen(lambda span: "order-1" in str(span.attributes)) >= ends, what="the erasure")
        assert "hush" not in str(receiver.spans)
