"""Large messages are fetched where small ones are got, with the same answers."""

import pytest

from ebbtide.bus.stream import LARGE_BYTES
from ebbtide.domain.errors import Halted
from ebbtide.markers.rewind import check_message
from tests.support.unlocked import purge


@pytest.fixture
async def tail(rig):
    log = await rig()
    for letter in (b"a", b"b", b"c"):
        await log.bus.tails[0].append(log.bus.names.events(0), letter * 2 * LARGE_BYTES)
    await purge(log.bus.tails[0], below=2)
    return log.bus.tails[0]


async def test_a_short_range_is_fetched_alike_once_messages_are_known_to_be_large(tail):
    expected = [await tail.get(2), await tail.get(3)]
    assert await tail.fetch(2, 2) == expected[:1]
    assert await tail.fetch(2, 3) == expected
    assert await tail.fetch(1, 2) == expected[:1]
    assert await tail.fetch(1, 1) == await tail.fetch(4, 4) == await tail.fetch(3, 2) == []


async def test_a_rewind_is_seen_among_large_messages(tail):
    time = (await tail.get(2)).time
    await check_message(tail, 2, time)
    await check_message(tail, 1, 0)
    for sequence in (3, 4):
        with pytest.raises(Halted, match="once had"):
            await check_message(tail, sequence, time)
