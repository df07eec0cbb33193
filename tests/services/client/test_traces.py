import asyncio

import pytest
from opentelemetry import trace

import ebbtide

PARENT = f"00-{7:032x}-{9:016x}-01"


def in_a_span():
    return trace.use_span(trace.NonRecordingSpan(trace.SpanContext(7, 9, False, trace.TraceFlags(1))))


async def test_a_message_carries_the_span_of_its_caller_and_of_no_earlier_one(rig, connect):
    log = await rig()
    client = connect(log, via="nats")
    with in_a_span():
        await client.append(execution_id="a", event_type="step")
    await client.append(execution_id="b", event_type="step")
    assert [(await log.bus.tails[0].get(n)).headers.get("traceparent") for n in (1, 2)] == [PARENT, None]


async def test_a_shared_request_carries_the_span_of_the_caller_that_has_one(rig, connect, wire):
    client = connect(await rig())
    untraced = asyncio.create_task(client.append(execution_id="a", event_type="step"))
    with in_a_span():
        traced = asyncio.create_task(client.append(execution_id="b", event_type="step"))
    await asyncio.gather(untraced, traced)
    assert [each.headers.get("traceparent") for each in wire.requests] == [PARENT]


async def test_the_blocking_client_carries_its_threads_span_on_appends_and_reads(wire):
    async def refuse(forward):
        raise LookupError

    wire.faults = [refuse, refuse]
    with ebbtide.Client() as client, in_a_span():
        with pytest.raises(LookupError):
            client.append(execution_id="a", event_type="step")
        with pytest.raises(LookupError):
            client.execution("a")
    assert [each.headers.get("traceparent") for each in wire.requests] == [PARENT, PARENT]
