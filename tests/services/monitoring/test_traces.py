import asyncio
import json
import logging
import os
import subprocess
import sys
from functools import partial

import pytest

from ebbtide.bus.appender import Appender
from ebbtide.runtime.logs import JsonLines
from ebbtide.stores.base import StoreError
from ebbtide.telemetry import tracing
from ebbtide.telemetry.followers import FOLLOWERS_HEADER, MOST
from tests.services.packs.packed import AT_ONCE
from tests.support.otlp import Receiver
from tests.support.rig import execution


def traceparent(number):
    return f"00-{number:032x}-{number:016x}-01"


@pytest.fixture
def spans(monkeypatch):
    """What a collector on loopback has received. It has everything once `exporting` has ended."""
    for name in [name for name in os.environ if name.startswith("OTEL_")]:
        monkeypatch.delenv(name)
    with Receiver() as receiver:
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", receiver.url)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield receiver.spans


def steps(spans, number):
    """The names of a trace's spans, by their start."""
    own = (span for span in spans if int.from_bytes(span.trace_id) == number and span.name != "apply")
    return [span.name for span in sorted(own, key=lambda span: span.start_time_unix_nano)]


async def append(log, number, events, traceparent=traceparent):
    answer = await log.ingest.post("/api/events", json=events, headers={"traceparent": traceparent(number)})
    answer.raise_for_status()


def named(spans, name, **attributes):
    return [
        span
        for span in spans
        if span.name == name
        and attributes.items() <= {(a.key, a.value.string_value) for a in span.attributes}
    ]


def linked(spans, span):
    wanted = {(link.trace_id, link.span_id) for link in span.links}
    return [other for other in spans if (other.trace_id, other.span_id) in wanted]


def children(spans, span):
    return [
        other for other in spans if (other.trace_id, other.parent_span_id) == (span.trace_id, span.span_id)
    ]


async def test_an_execution_is_followed_from_append_to_prune_across_restarts(rig, spans, tmp_path):
    log = await rig(replica_urls=tmp_path / "replica")
    with tracing.exporting("test", "log"):
        answer = await log.ingest.post(
            "/api/events", json=execution("a"), headers={"traceparent": traceparent(7)}
        )
        assert answer.status_code == 200
        await log.seal()
    await log.restart()
    with tracing.exporting("test", "log"):
        await log.settle()
    assert log.parts == []

    assert steps(spans, 7) == ["append", "publish", "seal", "replicate", "archive", "prune"]
    [repeat] = (span for span in named(spans, "archive") if int.from_bytes(span.trace_id) == 7)
    [archive] = named(linked(spans, repeat), "archive", execution_id="a")
    [seal] = linked(spans, archive)
    assert {span.name for span in children(spans, seal)} >= {"replicate", "prune"}
    [publish] = linked(spans, seal)
    [append] = named(spans, "append")
    assert publish in children(spans, append)
    assert int.from_bytes(append.trace_id) == int.from_bytes(append.parent_span_id) == 7
    fact = await log.bus.lifecycle.stream.last_on(log.bus.names.fact("ExecutionArchived", 0))
    assert archive.span_id.hex() in fact.headers["traceparent"]


async def test_a_long_execution_is_followed_through_a_compaction(rig, spans):
    log = await rig()
    with tracing.exporting("test", "log"):
        await log.seal(execution("long", steps=1, outcome=None) + execution("short", steps=200))
        await log.settle()
        await log.seal(execution("long")[1:])
        await log.settle()

    archive = next(span for span in named(spans, "archive", execution_id="long") if not span.parent_span_id)
    [compact] = named(linked(spans, archive), "compact")
    [first_seal] = linked(spans, compact)
    assert named(linked(spans, first_seal), "publish")
    assert named(children(spans, first_seal), "prune")
    assert named(children(spans, compact), "prune")


async def test_a_bad_traceparent_is_ignored_and_a_failed_copy_is_marked(rig, spans):
    log = await rig()
    log.fail(StoreError("down"), place="archive", method="create", containing="events-")
    with tracing.exporting("test", "log"):
        answer = await log.ingest.post(
            "/api/events", json=execution("a"), headers={"traceparent": "00-nonsense"}
        )
        assert answer.status_code == 200
        await log.seal()
        await log.run("archiver")
    assert named(spans, "append")[0].parent_span_id == b""
    own, repeat = named(spans, "archive")
    assert own.status.code == repeat.status.code == own.status.STATUS_CODE_ERROR


@pytest.mark.parametrize("layout", ["per-execution", "packed"])
async def test_appends_that_share_a_message_and_a_part_each_follow_their_own_event(rig, spans, layout):
    log = await rig(archive_layout=layout, archive_interval_secs=AT_ONCE)
    with tracing.exporting("test", "log"):
        await asyncio.gather(
            append(log, 1, execution("short", steps=200)),
            append(log, 2, execution("long", steps=1, outcome=None)),
            append(log, 3, execution("unsampled"), lambda number: traceparent(number)[:-1] + "0"),
            append(log, 4, execution("other")),
        )
        await log.seal()
        await log.settle()
        await log.restart()
        await log.seal(execution("long")[1:])
        await log.settle()
        await log.command("projector", "rebuild-views")
    assert log.parts == []

    def later(number):
        return [step for step in steps(spans, number) if step != "publish"]

    assert later(1) == later(4) == ["append", "seal", "archive", "prune"]
    assert later(2) == ["append", "seal", "compact", "archive", "prune"]
    assert later(3) == []
    assert [int.from_bytes(span.trace_id) for span in named(spans, "apply")].count(4) == 1


async def test_a_producer_on_nats_is_followed_and_its_mistakes_do_no_harm(rig, spans):
    log = await rig()
    tail, subject = log.bus.tails[0], log.bus.names.events(0)
    with tracing.exporting("test", "log"):
        for name, headers in {
            "good": {"traceparent": traceparent(5)},
            "beyond": {FOLLOWERS_HEADER: f"{traceparent(6)}@ffff"},
            "noise": {"traceparent": "00-é", FOLLOWERS_HEADER: "@@ nonsense"},
        }.items():
            await tail.append(subject, json.dumps(execution(name)[-1]).encode(), headers)
        await log.seal()
        await log.settle()
    assert (steps(spans, 5), steps(spans, 6), log.parts) == (["seal", "archive", "prune"], [], [])


async def test_a_part_takes_along_a_bounded_number_of_traces(rig, spans):
    log = await rig()
    appender = Appender(partial(log.bus.tails[0].append, log.bus.names.events(0)), 10_000)

    async def send(number):
        with tracing.span("append", parent=traceparent(number)):
            await appender.append([json.dumps(execution("a")[0]).encode()])

    with tracing.exporting("test", "log"):
        await asyncio.gather(*map(send, range(1, MOST + 50)))
        await log.seal()
    assert len(named(spans, "seal")) == MOST + 1


async def test_a_request_to_the_api_is_in_its_callers_trace_without_its_query(rig, spans):
    log = await rig()
    await log.seal(execution("a/b"))
    with tracing.exporting("test", "log"):
        await log.api.get("/api/executions/a%2Fb/events", headers={"traceparent": traceparent(8)})
        await log.api.get("/api/executions?label=customer:hush")
        await log.api.get("/openapi.json")
    read, listing = named(spans, "request")
    assert int.from_bytes(read.parent_span_id) == 8
    assert named(
        [read], "request", execution_id="a/b", **{"http.route": "/api/executions/{execution_id}/events"}
    )
    assert "hush" not in str(listing)


async def test_no_append_is_lost_from_a_large_batch(spans):
    async def send(data, headers):
        pass

    async def append(number):
        with tracing.span("append", parent=traceparent(number)):
            await appender.append([b"{}"])

    appender = Appender(send, 10_000)
    with tracing.exporting("test", "log"):
        await asyncio.gather(*map(append, range(1, 301)))
    [publish] = named(spans, "publish")
    links = [link for span in (publish, *children(spans, publish)) for link in span.links]
    assert sorted(int.from_bytes(each.trace_id) for each in (publish, *links)) == list(range(1, 301))


def test_a_parts_trace_is_sampled_whole_or_not_at_all(spans, monkeypatch):
    monkeypatch.setenv("OTEL_TRACES_SAMPLER", "parentbased_traceidratio")
    monkeypatch.setenv("OTEL_TRACES_SAMPLER_ARG", "0.5")
    with tracing.exporting("test", "log"):
        for part in map(str, range(40)):
            with tracing.span("seal", makes_part=part), tracing.part_span("prune", part):
                pass
    sealed, pruned = ({span.trace_id for span in named(spans, name)} for name in ("seal", "prune"))
    assert sealed == pruned
    assert 0 < len(sealed) < 40


def test_a_log_line_names_the_span_that_it_was_written_in(spans):
    with tracing.exporting("test", "log"), tracing.span("seal"):
        line = json.loads(JsonLines("sealer").format(logging.makeLogRecord({"msg": "sealed"})))
    assert (line["trace_id"], line["span_id"]) == (spans[0].trace_id.hex(), spans[0].span_id.hex())


@pytest.mark.parametrize(
    ("name", "value"),
    [("SDK_DISABLED", "true"), ("TRACES_EXPORTER", "none"), ("EXPORTER_OTLP_PROTOCOL", "grpc")],
)
def test_the_standard_variables_turn_traces_off(spans, monkeypatch, name, value):
    monkeypatch.setenv(f"OTEL_{name}", value)
    with tracing.exporting("test", "log"), tracing.span("seal"):
        assert tracing.headers() == {}
    assert spans == []


def test_without_an_endpoint_the_sdk_is_not_imported():
    # FastStream looks for the empty package `opentelemetry.semconv` whatever we do.
    script = (
        "import sys, ebbtide.cli.run, ebbtide_sealer.service\n"
        "from ebbtide.telemetry import tracing\n"
        "with tracing.exporting('sealer', 'log'), tracing.span('seal'):\n"
        "    assert not {f'opentelemetry.{part}' for part in ('sdk', 'trace', 'exporter')} & set(sys.modules)"
    )
    environ = {name: value for name, value in os.environ.items() if not name.startswith("OTEL_")}
    subprocess.run([sys.executable, "-c", script], env=environ, check=True)
