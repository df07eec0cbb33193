"""Leases, on a virtual clock, so that their timing is exact."""

import asyncio
from random import Random

import pytest

from ebbtide.bus.leases import Leases
from ebbtide.bus.stream import BusError
from ebbtide.domain.leases import renewed
from tests.soak.simulation.loop import VirtualLoop
from tests.soak.simulation.memory import MemoryStream


def on_a_virtual_clock(play):
    stream = MemoryStream("workers", lambda: 0)

    async def join(name, shard_count=1):
        leases = Leases(name)
        await leases.join(stream, "leases", shard_count)
        return leases, asyncio.create_task(leases.keep(lambda: None))

    with asyncio.Runner(loop_factory=VirtualLoop) as runner:
        runner.run(play(join))


@pytest.mark.parametrize("dies_after", [20, 20.1, 20.7, 21.9])
def test_a_standby_waits_while_the_holder_lives_and_takes_over_within_eleven_seconds(dies_after):
    async def play(join):
        holder, renewing = await join("a")
        await asyncio.sleep(0.6)
        standby, _ = await join("b")
        await asyncio.sleep(dies_after)
        assert (holder.holds(), standby.standby, await standby.others()) == (True, True, ["a"])
        renewing.cancel()
        await asyncio.sleep(11)
        assert (standby.holds(), await standby.others()) == (True, [])
        asyncio.create_task(holder.keep(lambda: None))  # noqa: RUF006 - The loop's end cancels it.
        await asyncio.sleep(3)
        assert (holder.standby, standby.holds()) == (True, True)

    on_a_virtual_clock(play)


def test_a_clean_stop_hands_over_at_the_next_renewal_and_a_restart_resumes_at_once():
    async def play(join):
        (_, renewing), (standby, _) = await join("a"), await join("b")
        renewing.cancel()
        restarted, renewing = await join("a")
        assert restarted.holds()
        renewing.cancel()
        await restarted.leave()
        await asyncio.sleep(2.1)
        assert standby.holds()

    on_a_virtual_clock(play)


def test_copies_that_may_not_write_the_table_do_all_the_work_until_they_may(monkeypatch):
    async def refuse(*args, **kwargs):
        raise BusError("no stream holds this subject, or this user may not publish to it")

    async def play(join):
        (_, renewing), (standby, _) = await join("a"), await join("b")
        renewing.cancel()
        monkeypatch.setattr(MemoryStream, "append", refuse)
        newcomer, _ = await join("c")
        assert (newcomer.holds(), newcomer.standby, standby.standby) == (True, False, True)
        await asyncio.sleep(11)
        assert (standby.holds(), standby.standby, await standby.others()) == (True, False, [])
        monkeypatch.undo()
        await asyncio.sleep(11)
        assert sorted([standby.held, newcomer.held]) == [(), (0,)]

    on_a_virtual_clock(play)


@pytest.mark.parametrize("seed", range(50))
def test_shards_are_never_held_twice_and_come_to_be_shared_evenly(seed):
    random, table = Random(seed), {}
    shard_count = random.randint(0, 9)
    for _ in range(5):
        alive = random.sample("abcde", random.randint(1, 5))
        for name in [name for _ in range(4) for name in random.sample(alive, len(alive))]:
            table = renewed(table, name, table.keys() - alive, shard_count)
            held = [shard for holder in table.values() for shard in holder.shards]
            assert len(held) == len(set(held))
        sizes = [len(table[name].shards) for name in alive]
        assert sorted(held) == list(range(shard_count))
        assert max(sizes) - min(sizes) <= 1


async def passes(leases, broken, shown):
    """As a service does: it fails only at work that it holds a lease for."""
    while True:
        fails = leases.instance in broken and not leases.standby
        shown.append(leases.note_pass({"store_unmarked": "no volume"} if fails else {}))
        await asyncio.sleep(1)


@pytest.mark.parametrize("shard_count", [1, 4])
def test_a_halted_copy_hands_its_leases_over_and_goes_on_saying_why(shard_count):
    async def play(join):
        (a, _), (b, _) = await join("a", shard_count), await join("b", shard_count)
        broken, shown = {"a"}, []
        working = [asyncio.create_task(passes(*each)) for each in ((a, broken, shown), (b, broken, []))]
        await asyncio.sleep(13)
        assert (a.held, b.held, await b.others()) == ((), tuple(range(shard_count)), [])
        await asyncio.sleep(50)
        assert a.held == ()
        assert all(shown)
        broken.clear()
        await asyncio.sleep(90)
        assert (len(a.held), shown[-1], await b.others()) == (shard_count // 2, {}, ["a"])
        assert not any(task.done() for task in working)

    on_a_virtual_clock(play)


@pytest.mark.parametrize("names", ["a", "ab"])
def test_when_every_copy_is_halted_one_keeps_trying_and_all_keep_saying_so(names):
    async def play(join):
        copies, broken, shown = [(await join(name))[0] for name in names], set(names), []
        working = [asyncio.create_task(passes(copy, broken, shown)) for copy in copies]
        await asyncio.sleep(20)
        shown.clear()
        await asyncio.sleep(400)
        assert all(shown)
        broken.clear()
        await asyncio.sleep(6)
        assert [copy.note_pass({}) for copy in copies if copy.holds()] == [{}]
        assert not any(task.done() for task in working)

    on_a_virtual_clock(play)
