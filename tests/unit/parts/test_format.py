import asyncio
import shutil
import subprocess

import pytest

from ebbtide.domain.errors import NewerFormat
from ebbtide.domain.events import Event
from ebbtide.domain.records import join_records, make_record
from ebbtide.domain.summary import Summary
from ebbtide.parts import format as part_format
from ebbtide.parts.shelf import PartUnavailable, Shelf
from ebbtide.parts.writer import PartWriter
from ebbtide.stores.base import ShortRead, Stored


class OneFile:
    name = "memory"

    def __init__(self, data, ignores_range=False):
        self.data, self.ignores_range, self.ranges = data, ignores_range, []

    async def get(self, key):
        return Stored(self.data, "")

    async def get_range(self, key, start, length):
        self.ranges.append((start, length))
        await asyncio.sleep(0)
        if start + length > len(self.data):
            raise ShortRead("the file is short")
        return self.data[:length] if self.ignores_range else self.data[start : start + length]


def build(**counts):
    writer, records = PartWriter(), {}
    for position, (name, count) in enumerate(counts.items()):
        event = Event(name, "t" * 1000)
        records[name] = [make_record(event, 1024 + 3 * n + position, b"now") for n in range(count)]
        writer.add(records[name])
        writer.close_execution(name, Summary(0, 0))
    return writer.finish(name="p", shard=0, tail_ranges=[(1, 9)], inputs=[], oldest_received_at=0), records


async def read(store, part, name):
    return [r for chunk in await Shelf(store).chunks(part.ref, name) for r in await chunk.load()]


@pytest.mark.skipif(not shutil.which("zstd"), reason="zstd is not installed")
@pytest.mark.parametrize("counts", [{}, {"a": 2, "b": 2500, "c": 1}])
def test_zstd_prints_exactly_the_records(counts):
    part, records = build(**counts)
    printed = subprocess.run(["zstd", "-dc"], input=part.data, capture_output=True, check=True).stdout
    assert printed == b"".join(map(join_records, records.values()))


async def test_reading_an_execution_touches_only_its_frames():
    part, records = build(a=2500, b=2)
    store = OneFile(part.data)
    assert len(part.index.frames) == 4
    assert await read(store, part, "b") == records["b"]
    assert store.ranges[1:] == [(part.index.frames[3].offset, part.index.frames[3].length)]
    assert await read(store, part, "a") == records["a"]


async def test_neighbours_that_are_read_at_once_share_a_read_of_their_frame_but_not_its_failure():
    part, records = build(a=2, b=2, c=2)
    store = OneFile(part.data)
    shelf = Shelf(store)
    chunks = [chunk for name in records for chunk in await shelf.chunks(part.ref, name)]
    store.data, store.ranges = b"", []
    failures = await asyncio.gather(*(chunk.load() for chunk in chunks), return_exceptions=True)
    assert ([type(each) for each in failures], len(store.ranges)) == ([PartUnavailable] * 3, 3)
    store.data, store.ranges = part.data, []
    assert await asyncio.gather(*(chunk.load() for chunk in chunks)) == list(records.values())
    assert len(store.ranges) == 1


async def test_any_flipped_bit_or_cut_is_an_error_or_the_right_answer():
    part, records = build(a=3, b=2)
    data = part.data
    for at in range(len(data)):
        flipped = [data[:at] + bytes([data[at] ^ 1 << bit]) + data[at + 1 :] for bit in range(8)]
        for damaged in [*flipped, data[:at], data[at + 1 :]]:
            with pytest.raises(PartUnavailable):
                await Shelf(OneFile(damaged)).load(part.ref)
            try:
                assert await read(OneFile(damaged), part, "a") == records["a"]
            except PartUnavailable as error:
                assert error.code == "part_damaged"


async def test_bytes_from_the_wrong_range_are_an_error():
    part, _ = build(a=2500, b=2)
    with pytest.raises(PartUnavailable):
        await read(OneFile(part.data, ignores_range=True), part, "b")


async def test_a_newer_format_is_refused_by_name(monkeypatch):
    with monkeypatch.context() as later:
        later.setattr(part_format, "FORMAT_VERSION", 2)
        part, _ = build(a=1)
    with pytest.raises(NewerFormat):
        await read(OneFile(part.data), part, "a")
