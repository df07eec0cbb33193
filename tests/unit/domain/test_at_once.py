import asyncio

import pytest

from ebbtide.domain.at_once import each_at_once


async def test_items_are_begun_in_order_and_only_so_many_are_in_hand():
    begun, in_hand = [], set()

    async def work(item):
        begun.append((item, len(in_hand)))
        in_hand.add(item)
        await asyncio.sleep(0)
        in_hand.remove(item)

    await each_at_once(work, range(5), 3)
    assert (begun, in_hand) == ([(0, 0), (1, 1), (2, 2), (3, 2), (4, 2)], set())


async def test_a_failure_waits_for_those_in_hand_and_begins_no_more():
    done = []

    async def work(item):
        for _ in range(item + 1):
            await asyncio.sleep(0)
        done.append(1 // item and item)

    with pytest.raises(ZeroDivisionError):
        await each_at_once(work, range(9), 2)
    assert done == [1]
