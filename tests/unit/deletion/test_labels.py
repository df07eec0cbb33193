from dataclasses import replace

import pytest

from ebbtide.bus.lifecycle import decode_fact
from ebbtide.bus.redactions import Facts
from ebbtide.deletion.labels import Redaction
from ebbtide.domain.records import END_OF_LOG
from ebbtide.lifecycle.v1 import facts_pb2 as pb
from ebbtide.views.log import ProgressInfo
from tests.support.scene import AHEAD_OF_NATS, Scene, refused


def summary(key, labelled=True):
    return pb.ExecutionSummary(workflow="w", labels={"who": f"label-{key}"} if labelled else {})


def sealed(without=""):
    extents = [pb.Extent(execution_id=key, summary=summary(key, key not in without)) for key in "abk"]
    return pb.PartSealed(part=pb.Part(name="p", executions=extents), sealed_through=7)


class Log(Scene):
    """a and b are erased, and k is kept."""

    def __init__(self):
        super().__init__()
        for key in "ab":
            self.archive.put_history(key, removed_through=END_OF_LOG)

    async def with_two_seals(self):
        await self.publish(sealed())
        await self.publish(pb.PartSealed())
        return self

    async def redact(self, sequence, nominated="a", progress=None):
        redaction = await Redaction.begin(self.agreement, set(nominated), progress or ProgressInfo())
        return await redaction.redact(self.facts.messages[sequence])

    async def read(self):
        return [each async for each in Facts(self.facts, self.bus.names).read(1, self.facts.last)]

    def has_label_of(self, key):
        return any(f"label-{key}".encode() in each.data for each in self.facts.messages.values())


async def nothing(*_):
    return None


async def test_a_fact_gives_way_to_a_copy_that_lacks_only_the_erased_labels():
    log = await Log().with_two_seals()
    original = log.facts.messages[1]
    log.time += 1
    assert await log.redact(1, "ak") is True
    assert (list(log.facts.messages), log.has_label_of("a")) == ([2, 3], False)
    copy = (await log.read())[0]
    assert (copy.sequence, copy.subject, copy.time) == (1, original.subject, original.time)
    assert decode_fact(copy) == sealed(without="a")
    assert copy.headers["ce-id"] != original.headers["ce-id"]


async def test_a_copy_is_redacted_in_its_turn_and_leaves_no_gap():
    log = await Log().with_two_seals()
    await log.redact(1)
    assert await log.redact(3, "b") is True
    assert (list(log.facts.messages), log.has_label_of("b")) == ([2, 4, 5], False)
    read = await log.read()
    assert [each.sequence for each in read] == [1, 2, 3, 4, 5]
    assert (decode_fact(read[0]), read[2].data) == (sealed(without="ab"), b"")


@pytest.mark.parametrize(("sequence", "nominated"), [(1, "k"), (2, "a")])
async def test_a_fact_with_no_label_of_an_erased_execution_stays(sequence, nominated):
    log = await Log().with_two_seals()
    await log.publish(pb.PartSealed())
    assert await log.redact(sequence, nominated) is False
    assert list(log.facts.messages) == [1, 2, 3]


async def test_the_last_seal_of_a_shard_stays_and_the_last_of_any_other_fact_goes():
    log = Log()
    await log.publish(sealed())
    await log.publish(pb.PartSealed(), shard=1)
    await log.publish(pb.ExecutionArchived(execution_id="a", summary=summary("a")))
    assert (await log.redact(1), await log.redact(3)) == (False, True)
    assert list(log.facts.messages) == [1, 2, 4]


async def test_a_seal_stays_if_the_stream_shows_no_last_one():
    log = await Log().with_two_seals()
    log.facts.last_on = nothing
    assert await log.redact(1) is False
    assert list(log.facts.messages) == [1, 2]


@pytest.mark.parametrize("lost", [True, False])
async def test_a_fact_stays_unless_its_copy_reads_back(lost):
    log = await Log().with_two_seals()

    def spoil(message):
        log.facts.messages[message.sequence] = replace(message, data=b"rot")
        if lost:
            del log.facts.messages[message.sequence]

    log.facts.on_append.append(spoil)
    with refused("nats_unavailable", "copy of fact 1 does not read back"):
        await log.redact(1)
    assert decode_fact(log.facts.messages[1]) == sealed()


async def test_a_fact_that_will_not_go_is_named_and_copied_only_once():
    log = await Log().with_two_seals()
    log.facts.erase = nothing
    for _ in range(2):
        with refused("nats_unavailable", "erasing fact 1, but still holds it"):
            await log.redact(1)
    assert list(log.facts.messages) == [1, 2, 3]


async def test_no_fact_goes_after_a_rewind():
    log = await Log().with_two_seals()
    with refused("rewind"):
        await log.redact(1, progress=AHEAD_OF_NATS)
    assert list(log.facts.messages) == [1, 2]


@pytest.mark.parametrize("code", ["rewind", "store_unmarked"])
async def test_a_long_batch_stops_once_the_log_or_the_archive_is_another(code):
    log = Log()
    redaction = await Redaction.begin(log.agreement, {"a"}, ProgressInfo())
    await redaction.check_again(ProgressInfo())
    if code == "store_unmarked":
        log.archive.unmount()
    with refused(code):
        await redaction.check_again(AHEAD_OF_NATS if code == "rewind" else ProgressInfo())
