"""How concurrent appends are gathered into requests."""

import asyncio

import pytest

from ebbtide_client.batcher import Batcher
from ebbtide_client.lines import Line


@pytest.mark.parametrize(("callers", "under_way"), [(1, [1]), (64, [64]), (256, [128, 128])])
async def test_many_callers_keep_two_requests_under_way_and_a_few_share_one(callers, under_way):
    requests, answered = [], asyncio.Event()

    async def send(lines, trace):
        requests.append(lines)
        await answered.wait()

    async def call(name):
        for step in range(3):
            await batcher.append([Line(name, b"%d" % step)])

    batcher = Batcher(send, retry_seconds=1)
    calls = asyncio.gather(*(call(str(n)) for n in range(callers)))
    while sum(map(len, requests)) < callers:
        await asyncio.sleep(0)
    assert list(map(len, requests)) == under_way
    answered.set()
    await calls
    sent = [line for request in requests for line in request]
    assert sorted(sent, key=lambda line: int(line.execution_id)) == [
        Line(str(n), b"%d" % step) for n in range(callers) for step in range(3)
    ]
