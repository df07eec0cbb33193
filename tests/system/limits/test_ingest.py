"""Each limit of a request, at its edge and beyond, against one real ingest that must stay under the cap."""

import asyncio
import gzip
import json

import pytest

from tests.support.rig import event
from tests.system.limits.capped import MIB, needs_proc

pytestmark = needs_proc
LINE = b'{"execution_id":"a","event_type":"t"}'


def line(**fields):
    return json.dumps(event("a") | fields, ensure_ascii=False).encode()


def padded(size):
    return (LINE + b"\n").ljust(size)


def packed(size):
    spaces = gzip.compress(b" " * MIB)
    return gzip.compress(padded(MIB + size % MIB)) + spaces * (size // MIB - 1)


EDGES = {
    "event": (4 * MIB, lambda n: (LINE[:-1] + b',"body":"').ljust(n - 2, b"x") + b'"}', 413),
    "request": (64 * MIB, padded, 413),
    "unpacked request": (64 * MIB, packed, 413),
    "depth": (200, lambda n: LINE[:-1] + b',"body":' + b"[" * (n - 1) + b"]" * (n - 1) + b"}", 422),
    "id": (512, lambda n: line(execution_id="é" * 200 + "x" * (n - 400)), 422),
    "parent": (512, lambda n: line(parent_id="x" * n), 422),
    "workflow": (512, lambda n: line(workflow="x" * n), 422),
    "kind": (512, lambda n: line(kind="x" * n), 422),
    "ref": (512, lambda n: line(refs=["x" * n]), 422),
    "refs": (1000, lambda n: line(refs=list(range(n))), 422),
    "labels": (16, lambda n: line(labels={str(key): "" for key in range(n)}), 422),
    "label key": (128, lambda n: line(labels={"x" * n: ""}), 422),
    "label value": (512, lambda n: line(labels={"k": "x" * n}), 422),
}


def test_each_limit_holds_at_its_edge(capped):
    for name, (most, make, refusal) in EDGES.items():
        statuses = [capped.http.post("/api/events", content=make(n)).status_code for n in (most, most + 1)]
        assert statuses == [200, refusal], name
    assert capped.http.post("/api/events", content=iter([padded(MIB)] * 65)).status_code == 413
    capped.check_memory()


def test_many_tiny_values_do_not_multiply_in_memory(capped):
    for path, body, status in (
        ("/api/events", b"[" + b"1," * 12 * MIB + b"1]", 422),
        ("/api/v1/lineage", b'{"job":[' + b"[]," * 8 * MIB + b"1]}", 413),
    ):
        assert capped.http.post(path, content=body).status_code == status
    capped.check_memory()


@pytest.mark.slow
async def test_small_requests_are_all_served_amid_the_largest_and_bombs(capped):
    large = [padded(64 * MIB)] * 8 + [packed(1024 * MIB)] * 8
    answers = await asyncio.gather(*map(capped.ask, large + [LINE] * 256))
    assert {status for status, _ in answers[:8]} <= {200, 503}
    assert {status for status, _ in answers[8:16]} <= {413, 503}
    assert {status for status, _ in answers[16:]} == {200}
    assert all("retry-after: 1" in head for status, head in answers if status == 503)
    assert (await capped.ask(padded(5 * MIB)))[0] == 200
    capped.check_memory()


@pytest.mark.slow
@pytest.mark.timeout(1200)
async def test_the_most_events_that_a_request_can_hold_fit_beside_a_crowd(capped):
    most = b"[" + b",".join([LINE] * (64 * MIB // (len(LINE) + 1) - 1)) + b"]"
    crowd = [padded(4 * MIB)] * 150 + [padded(64 * 1024)] * 256
    answers = await asyncio.gather(*map(capped.ask, [most, *crowd]))
    assert answers[0][0] == 200
    assert {status for status, _ in answers} <= {200, 503}
    capped.check_memory()
