"""What every `Stream` promises, on one server, on three, and in the simulation."""

import asyncio
from functools import partial

import pytest

from ebbtide.bus.stream import Fenced, Gap, NoStream, StreamFull, read_all, read_present
from ebbtide.runtime.clock import SystemClock
from tests.soak.simulation.memory import MemoryStream
from tests.support.unlocked import purge


@pytest.fixture(params=["nats_url", "calm_cluster", "memory"])
def make(request, new_stream):
    """`await make(**config)` returns an empty stream, and a function that deletes it."""
    server = None if request.param == "memory" else request.getfixturevalue(request.param)

    async def on_nats(**config):
        connection, stream = await new_stream(getattr(server, "url", server), **config)
        return stream, partial(connection.api, f"STREAM.DELETE.{stream.name}")

    async def in_memory(max_bytes=-1, allow_direct=False):
        stream = MemoryStream("s", SystemClock().now, max_bytes)
        return stream, stream.delete

    return on_nats if server else in_memory


@pytest.fixture
async def stream(make):
    return (await make())[0]


async def fill(stream, tokens):
    return [await stream.append(f"{stream.name}.{token}", token.encode()) for token in tokens]


async def held(stream):
    return [message.sequence async for message in read_present(stream, 1, (await stream.state()).last)]


async def test_purge_removes_only_what_is_below_its_bound(stream):
    await fill(stream, "aaaaa")
    for below in (-1, 0, 1):
        await purge(stream, below)
        await purge(stream, below, f"{stream.name}.a")
        assert await held(stream) == [1, 2, 3, 4, 5]
    await purge(stream, 3)
    assert await held(stream) == [3, 4, 5]
    assert await stream.get(2) is None
    with pytest.raises(Gap):
        await anext(read_all(stream, 2, 5))


async def test_append_that_was_refused_as_full_is_stored_when_sent_again(make):
    stream, _ = await make(max_bytes=3000)
    subject, headers = f"{stream.name}.a", {"ce-id": "same"}
    await stream.append(subject, b"x" * 2000)
    for _ in range(2):
        with pytest.raises(StreamFull):
            await stream.append(subject, b"y" * 2000, headers)
    await purge(stream, 2)
    message = await stream.get(await stream.append(subject, b"y" * 2000, headers))
    assert (message.sequence, message.data) == (2, b"y" * 2000)
    assert "Nats-Msg-Id" not in message.headers


async def test_acknowledged_message_is_seen_at_once_by_every_kind_of_read(make):
    stream, _ = await make(allow_direct=True)
    subject = f"{stream.name}.a"
    for _ in range(100):
        sequence = await stream.append(subject, b"x")
        assert (await stream.get(sequence)).sequence == sequence
        assert (await stream.last_on(subject)).sequence == sequence
        assert (await stream.state()).last == sequence
        if sequence % 5 == 0:
            assert len([message async for message in read_all(stream, sequence - 4, sequence)]) == 5


async def test_fence_holds_while_a_purge_keeps_the_subjects_newest_message(stream):
    await fill(stream, "abab")
    subject = f"{stream.name}.a"
    await purge(stream, 3, subject)
    assert await held(stream) == [2, 3, 4]
    for stale in (0, 1):
        with pytest.raises(Fenced):
            await stream.append(subject, b"late", follows=stale)
    assert await stream.append(subject, b"next", follows=3) == 5


async def test_of_appends_that_race_for_one_fence_all_but_one_are_fenced(stream):
    subject, last = f"{stream.name}.a", 0
    for _ in range(30):
        racing = [stream.append(subject, b"x", follows=last) for _ in range(4)]
        outcomes = await asyncio.gather(*racing, return_exceptions=True)
        assert sorted(type(each).__name__ for each in outcomes) == ["Fenced", "Fenced", "Fenced", "int"]
        last = next(each for each in outcomes if isinstance(each, int))
    assert await held(stream) == list(range(1, 31))


async def test_fence_is_lost_with_the_subjects_newest_message(stream):
    await fill(stream, "ab")
    await purge(stream, 2, f"{stream.name}.a")
    assert await stream.append(f"{stream.name}.a", b"late", follows=0) == 3


async def test_purge_past_the_end_moves_the_stream_forward(stream):
    await purge(stream, 2**32 + 1)
    assert (await stream.state()).last == 2**32
    assert await fill(stream, "a") == [2**32 + 1]


async def test_messages_are_found_by_subject_and_by_wildcard(stream):
    await fill(stream, "abab")
    a, b = f"{stream.name}.a", f"{stream.name}.b"
    found = [
        stream.last_on(a),
        stream.last_on(f"{stream.name}.*"),
        stream.next_on(a, 1),
        stream.next_on(">", 1),
    ]
    assert [(await message).sequence for message in found] == [3, 4, 3, 2]
    assert await stream.next_on(a, 3) is await stream.last_on(f"{stream.name}.c") is None
    assert sorted(await stream.subjects()) == [a, b]
    await purge(stream, 5)
    state = await stream.state()
    assert (state.first, state.last, state.messages, state.size_bytes) == (5, 4, 0, 0)


async def test_deleted_stream_is_absent_rather_than_empty(make):
    stream, delete = await make()
    await delete()
    with pytest.raises(NoStream):
        await stream.state()
    with pytest.raises(NoStream):
        await stream.get(1)
