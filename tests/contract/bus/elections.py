"""Getting through an election, in which any request may go unanswered, as the product's callers do."""

import asyncio

from ebbtide.bus.stream import BusError, Fenced


async def answered(ask):
    """Only a refusal is asked again. A wrong answer reaches the test."""
    async with asyncio.timeout(90):
        while True:
            try:
                return await ask()
            except BusError:
                await asyncio.sleep(0.1)


async def until(condition):
    async with asyncio.timeout(90):
        while not await answered(condition):
            await asyncio.sleep(0.1)


async def append_once(stream, subject, data, follows):
    """An unanswered message may be stored, even later. The fence lets only one of the tries in."""
    try:
        return await answered(lambda: stream.append(subject, data, follows=follows))
    except Fenced:
        stored = await answered(lambda: stream.last_on(subject))
        assert stored.sequence > follows and stored.data == data
        return stored.sequence


async def takes_appends(stream, subject):
    """A new leader answers questions before every server routes messages to it. This stores nothing."""
    try:
        await answered(lambda: stream.append(subject, b"", follows=2**60))
    except Fenced:
        return
    raise AssertionError("the fence let a message in")
