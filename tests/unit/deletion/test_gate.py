import asyncio

import pytest
from msgspec.structs import replace

from ebbtide.archive.codec import date_reference
from ebbtide.archive.interface import Archive
from ebbtide.archive.keys import manifest_key
from ebbtide.deletion.gate import by_execution, gate, refusal_of
from ebbtide.lifecycle.v1 import facts_pb2 as pb
from ebbtide.parts.shelf import LoadedPart
from ebbtide.stores.base import InColdStorage, StoreError
from tests.soak.simulation.loop import VirtualLoop
from tests.support.scene import Store, build, record

MIB = 1024 * 1024


@pytest.fixture
def archive():
    return Store("archive")


def part(**histories):
    return LoadedPart("p", build("p", **histories).data)


async def verdict(archive, *spans):
    refusals = await gate(Archive(archive), by_execution([part(a=span) for span in spans]))
    return f"{refusals['a'].reason}: {refusals['a'].detail}" if refusals else None


async def test_records_pass_if_they_are_archived_removed_or_repeats(archive):
    archive.put_history("a", [3], [4, 5], removed_through=2, covered_through=6)
    assert await verdict(archive, [1, 3], [5, record("a", 6, "e4")]) is None


async def test_removed_records_pass_whatever_became_of_the_later_history(archive):
    del archive.objects[archive.put_history("a", [3], removed_through=2).segments[0].data_key]
    assert await verdict(archive, [1, 2]) is None


async def test_records_that_the_archive_lacks_are_refused(archive):
    assert await verdict(archive, [1]) == "not_durable: the archive has no manifest"
    archive.put_history("a", [1, 4], [7])
    assert await verdict(archive, [2, 3], [6]) == "not_durable: the archive lacks 3 hot records"
    assert "only through sequence 7" in await verdict(archive, [8], [1])
    assert "not_durable: two different records" in await verdict(archive, [record("a", 4, "other")])
    archive.put_history("a", removed_through=2)
    assert "only through sequence 2" in await verdict(archive, [3])


async def test_an_archive_that_is_damaged_or_silent_proves_nothing(archive):
    manifest = archive.put_history("a", [1], [2])
    del archive.objects[date_reference(manifest)[0]]
    assert (await verdict(archive, [1])).startswith("unindexed")
    archive.objects[key := manifest.segments[1].data_key] = b"rot"
    assert await verdict(archive, [1]) == f"not_durable: the archive object {key} does not match its digest"
    archive.answer("get", StoreError("down"))
    assert await verdict(archive, [1]) == "unreadable: down"


@pytest.mark.parametrize(("error", "reason"), [(StoreError, "unreadable"), (InColdStorage, "cold_storage")])
async def test_a_segment_that_is_not_given_proves_nothing(archive, error, reason):
    def refuse(key):
        if "/events-" in key:
            raise error("not now")

    archive.put_history("a", [1])
    archive.before("get", refuse)
    assert await verdict(archive, [1]) == f"{reason}: not now"


async def test_what_a_pack_holds_passes_with_no_request_of_its_own(archive):
    await archive.put_pack(a=[1, 2])
    asked = []
    archive.before("get", asked.append)
    archive.before("page", lambda prefix, _: asked.append(prefix))
    assert await verdict(archive, [1], [2]) is None
    assert not any(key.startswith(("execution_id=", "audit/")) for key in asked)


async def test_beside_packs_the_rest_pass_on_their_objects_or_their_audit_entry(archive):
    await archive.put_pack(packed=[1], short=[2])
    archive.put_history("objects", [3])
    archive.put_entry(1, pb.ExecutionErased(execution_id="erased"))
    archive.objects[manifest_key("rotten")] = b"rot"
    hot = part(packed=[1], short=[2, 7], objects=[3], erased=[4], rotten=[5], absent=[6])
    refusals = await gate(Archive(archive), by_execution([hot]))
    assert sorted(refusals) == ["absent", "rotten", "short"]
    assert "is not a manifest" in refusals["rotten"].detail


async def test_a_part_is_refused_for_any_execution_in_its_own_index(archive):
    archive.put_history("a", [1])
    refusals = await gate(Archive(archive), by_execution([both := part(a=[1], b=[2])]))
    assert refusal_of(both, refusals) == refusals["b"]
    assert refusal_of(part(a=[1]), refusals) is None


@pytest.mark.parametrize(("size_bytes", "at_once"), [(1, 32), (12 * MIB, 2), (12 * MIB + 1, 1)])
def test_it_reads_many_executions_at_once_within_a_bound_on_memory(archive, size_bytes, at_once):
    histories = {f"e{n}": [n] for n in range(1, at_once + 2)}
    for name, sequences in histories.items():
        [segment] = archive.put_history(name, sequences).segments
        archive.put_history(name, sequences, segments=[replace(segment, size_bytes=size_bytes)])
    began, get = [], archive.backend.get

    async def slow(key):
        if "/events-" in key:
            began.append(asyncio.get_running_loop().time())
            await asyncio.sleep(1)
        return await get(key)

    archive.backend.get = slow
    with asyncio.Runner(loop_factory=VirtualLoop) as runner:
        assert runner.run(gate(Archive(archive), by_execution([part(**histories)]))) == {}
    assert began == [0] * at_once + [1]
