"""Unsealed events are counted from headers where producers give them, and from the data where not."""

from functools import partial

import pytest

from ebbtide.bus.appender import Appender
from ebbtide.bus.unsealed import UnsealedCounter
from ebbtide.domain.tail import LINES_HEADER

DATA = b"{}\n{}\n{}"


async def appended(log, messages):
    tail = log.bus.tails[0]
    appender = Appender(partial(tail.append, log.bus.names.events(0)), 1000)
    for _ in range(messages):
        await appender.append(DATA.split())
    return tail


async def test_our_own_messages_are_counted_without_their_data(rig):
    tail = await appended(await rig(), 6)
    assert [message.data for message in await tail.fetch(1, 6, headers_only=True)] == [b""] * 6

    unsealed = await UnsealedCounter(tail).count(1)

    assert (unsealed.messages, unsealed.records, unsealed.size_bytes) == (5, 15, 5 * len(DATA))
    assert unsealed.oldest_at == (await tail.get(2)).time


@pytest.mark.parametrize("headers", [{}, {LINES_HEADER: "many"}, {LINES_HEADER: "900"}])
async def test_a_message_that_states_no_possible_count_is_read(rig, headers):
    log = await rig()
    tail = await appended(log, 3)
    await tail.append(log.bus.names.events(0), DATA, headers)
    await tail.append(log.bus.names.events(0), b"")
    await appended(log, 3)

    unsealed = await UnsealedCounter(tail).count(0)

    assert (unsealed.messages, unsealed.records, unsealed.size_bytes) == (8, 21, 7 * len(DATA))
