from types import SimpleNamespace

import pytest

from ebbtide.bus.stream import NoStream
from ebbtide.deletion import streams
from ebbtide.markers.restore_note import RestoreNote
from tests.soak.simulation.memory import MemoryStream
from tests.support.scene import OURS, Store, refused

SETTINGS = SimpleNamespace(log="log", shard_count=2)
NAMES = LIFECYCLE, *TAILS = "log-lifecycle", "log-events-0", "log-events-1"


class Nats(dict):
    """Streams by name, in the place of a connection. As on a server, making one that exists keeps it."""

    def make(self, name, **metadata):
        if name not in self or not self[name].exists:
            self.setdefault(name, MemoryStream(name, int)).__init__(name, int, metadata=metadata)

    async def make_tail(self, settings, shard):
        self.make(f"{settings.log}-events-{shard}")

    async def make_lifecycle(self, settings, identity):
        self.make(f"{settings.log}-lifecycle", incarnation=identity.incarnation)

    async def fill(self, **metadata):
        for name in NAMES:
            self.make(name, **metadata)
            await self[name].append("subject", b"old")
        return self

    async def restore(self, note, after=(7, 9)):
        hot = Store("hot")
        if note:
            hot.put_note("restore", note)
        await streams.start_afresh(self, SETTINGS, OURS, list(after), hot)


@pytest.fixture(autouse=True)
def in_memory(monkeypatch):
    monkeypatch.setattr(streams, "JetStream", Nats.__getitem__)
    monkeypatch.setattr(streams, "make_held_tail", Nats.make_tail)
    monkeypatch.setattr(streams, "make_held_lifecycle", Nats.make_lifecycle)


def note(replaces="old", stage="announcing", incarnation=OURS.incarnation):
    return RestoreNote(incarnation, [], [], [], replaces, stage)


@pytest.mark.parametrize("held", ["old", OURS.incarnation, "no stream", "no name"])
async def test_the_streams_that_were_read_out_give_way_to_empty_ones_further_on(held):
    nats = await Nats().fill(**({} if held == "no name" else {"incarnation": held}))
    nats[LIFECYCLE].exists = held != "no stream"
    await nats.restore(note("" if held == "no name" else "old"))
    states = [await nats[name].state() for name in NAMES]
    assert [(state.messages, state.last) for state in states] == [(0, 0), (0, 7), (0, 9)]
    assert states[0].metadata == {"incarnation": OURS.incarnation}


@pytest.mark.parametrize("noted", [None, note(stage="rescuing"), note(stage="done"), note("another")])
async def test_streams_that_no_restore_has_read_out_stay(noted):
    nats = await Nats().fill(incarnation="old")
    with refused("rewind", "s3://hot has no note"):
        await nats.restore(noted)
    assert [(await nats[name].get(1)).data for name in NAMES] == [b"old"] * 3


async def test_no_log_begins_on_a_tail_that_would_use_its_sequences_again():
    nats = await Nats().fill(incarnation="old")

    async def ignore(below):
        pass

    nats[TAILS[1]].purge = ignore
    with refused("nats_unavailable", "log-events-1 forward to message 9; it is at 0"):
        await nats.restore(note())
    with pytest.raises(NoStream):
        await nats[LIFECYCLE].state()


async def test_no_log_begins_with_a_tail_left_out():
    nats = await Nats().fill(incarnation="old")
    with pytest.raises(ValueError, match="shorter"):
        await nats.restore(note(), after=[7])
    assert not nats[LIFECYCLE].exists
