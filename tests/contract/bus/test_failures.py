"""Killing NATS under a log."""

import asyncio
import json
import os
import shutil
import signal
from collections import Counter
from contextlib import suppress

import nats
import pytest
import uvloop

from ebbtide.admin.initialise import initialise
from ebbtide.bus.bus import connected
from ebbtide.bus.connection import Connection
from ebbtide.bus.jetstream import JetStream
from ebbtide.bus.provision import provision
from ebbtide.bus.stream import Fenced, read_all, read_present
from ebbtide.config.settings import load_settings
from ebbtide.domain.errors import EbbtideError
from tests.contract.bus.elections import answered, append_once, takes_appends, until
from tests.support.rig import LONG_AGO, as_sent, event, execution
from tests.support.unlocked import start_afresh


async def leader_of(log, cluster):
    info = await answered(lambda: log.connection.api(f"STREAM.INFO.{log.bus.tails[0].name}"))
    return cluster.servers[info["cluster"]["leader"]]


async def whole_again(log):
    infos = [
        await log.connection.api(f"STREAM.INFO.{s.name}") for s in (*log.bus.tails, log.bus.lifecycle.stream)
    ]
    return all([peer["current"] for peer in info["cluster"]["replicas"]] == [True, True] for info in infos)


async def reconnected(log):
    return log.connection.epoch > 0 and log.connection.connected


class Load:
    """Producers, a reader and the workers, each going on through any refusal."""

    def __init__(self, log):
        self.log = log
        self.acknowledged = {}
        self.done = Counter()
        self.stopping = False

    async def produce(self, producer):
        for number in range(400):
            name = f"{producer}-{number}"
            for step in range(10):
                sent = event(name, event_id=str(step), time=LONG_AGO, body={"n": step})
                sent |= {"outcome": "completed"} if step == 9 else {}
                while (answer := await self.log.ingest.post("/api/events", json=sent)).status_code != 200:
                    assert answer.status_code == 503, answer.text
                    await asyncio.sleep(0.1)
                self.acknowledged.setdefault(name, []).append(sent)
                self.done["appends"] += 1
                if self.stopping:
                    return
                await asyncio.sleep(0.03)

    async def read(self, back):
        while not self.stopping:
            await asyncio.sleep(0.05)
            for name in list(self.acknowledged)[-back:][:1]:
                known = list(self.acknowledged[name])
                answer = await self.log.get(name)
                assert answer.status_code in (200, 503), answer.text
                if answer.status_code == 200:
                    assert as_sent(answer.json()["records"])[: len(known)] == known
                    self.done["reads"] += 1

    async def work(self):
        while not self.stopping:
            with suppress(EbbtideError):
                await self.log.seal()
                for service in ("replicator", "archiver", "pruner"):
                    await self.log.run(service)
                self.done["rounds"] += 1
            await asyncio.sleep(0.3)

    async def goes_on(self):
        wanted = self.done + Counter(appends=60, reads=20, rounds=2)

        async def reached():
            return self.done >= wanted

        await until(reached)


async def test_losing_the_tails_leader_and_its_disk_loses_and_hides_nothing(nats_cluster, rig, tmp_path):
    log = await rig(**nats_cluster.settings, replica_urls=tmp_path / "replica")
    await log.service("ingest"), await log.service("api")
    load = Load(log)
    async with asyncio.TaskGroup() as tasks:
        for job in (load.produce("a"), load.produce("b"), load.read(1), load.read(6), load.work()):
            tasks.create_task(job)
        await load.goes_on()
        leader = await leader_of(log, nats_cluster)
        leader.kill()
        leader.wipe()
        before = set(load.acknowledged)
        await asyncio.to_thread(leader.start)
        await until(lambda: whole_again(log))
        await load.goes_on()
        load.stopping = True

    open_ones = [name for name, events in load.acknowledged.items() if "outcome" not in events[-1]]
    endings = [event(name, event_id="end", time=LONG_AGO, outcome="completed") for name in open_ones]
    await log.seal(endings)
    for ending in endings:
        load.acknowledged[ending["execution_id"]].append(ending)
    await log.settle()
    assert set() < before < set(load.acknowledged)
    for name, events in load.acknowledged.items():
        assert await log.history(name, source="archive") == events
    assert (await log.bus.tails[0].state()).messages == 0
    assert log.parts == []

    await log.restart("replicator")
    await log.run("replicator")
    durability = (await log.status())["durability"]
    assert (durability["tail_replicas"], durability["tail_fsync"]) == (3, True)
    assert await log.metric("replicator", "tail_replicas") == 3


async def test_leader_that_slept_through_an_election_is_not_believed(nats_cluster, new_stream):
    connection, stream = await new_stream(nats_cluster.url)
    info = await connection.api(f"STREAM.INFO.{stream.name}")
    leader, follower = (
        nats_cluster.servers[name]
        for name in (info["cluster"]["leader"], info["cluster"]["replicas"][0]["name"])
    )
    async with (
        connected(load_settings({"EBBTIDE_NATS_URL": leader.url}), "reader") as to_leader,
        connected(load_settings({"EBBTIDE_NATS_URL": follower.url}), "writer") as to_follower,
    ):
        reader, writer = JetStream(to_leader, stream.name), JetStream(to_follower, stream.name)
        before = await append_once(writer, f"{stream.name}.a", b"before", follows=0)
        await answered(reader.state)

        async def another_leads():
            # The signal takes a moment, in which the old leader still answers.
            now = await to_follower.api(f"STREAM.INFO.{stream.name}")
            return now["cluster"]["leader"] != info["cluster"]["leader"]

        os.kill(leader.pid, signal.SIGSTOP)
        await until(another_leads)
        sequence = await append_once(writer, f"{stream.name}.a", b"meanwhile", follows=before)
        asked = asyncio.gather(answered(reader.state), answered(lambda: reader.get(sequence)))
        await answered(writer.state)
        os.kill(leader.pid, signal.SIGCONT)
        state, message = await asked
    assert (state.last, message.data) == (sequence, b"meanwhile")


async def move_forward(log):
    await start_afresh(log, log.bus.identity, [2**32])
    await provision(log.connection, log.settings, log.bus.identity)
    await takes_appends(log.bus.tails[0], log.bus.names.events(0))
    for _ in range(5):
        await log.bus.tails[0].append(log.bus.names.events(0), json.dumps(event("a")).encode())


async def assert_still_forward(log):
    tail = log.bus.tails[0]
    await takes_appends(tail, log.bus.names.events(0))
    assert len([message async for message in read_all(tail, 2**32 + 1, 2**32 + 5)]) == 5
    assert await tail.append(log.bus.names.events(0), json.dumps(event("a")).encode()) == 2**32 + 6


async def test_tail_that_was_moved_forward_survives_a_kill(nats_server, rig):
    log = await rig(nats_url=nats_server.url)
    await move_forward(log)
    nats_server.kill()
    nats_server.start()
    await until(lambda: reconnected(log))
    await assert_still_forward(log)


@pytest.mark.slow
async def test_cluster_is_set_up_again_moved_forward_and_read_with_a_server_down(nats_cluster, rig):
    log = await rig(**nats_cluster.settings)
    assert await initialise(log.settings) == []
    await move_forward(log)
    (await leader_of(log, nats_cluster)).kill()

    async def two_left():
        streams = (log.bus.tails[0], log.bus.lifecycle.stream)
        return [(await stream.state()).replicas for stream in streams] == [2, 2]

    await until(two_left)
    await assert_still_forward(log)


@pytest.mark.parametrize("returning", ["as they may", "all"])
async def test_trimmed_facts_that_come_back_after_a_kill_do_no_harm(nats_server, rig, tmp_path, returning):
    log = await rig(nats_url=nats_server.url)
    stream = log.bus.lifecycle.stream
    histories = {name: execution(name) for name in "abc"} | {"open": execution("open", outcome=None)}
    for events in histories.values():
        await log.seal(events)
        await log.settle()
    keeper, _ = (await log.service("projector")).worker.chores
    newest = {subject: await stream.last_on(subject) for subject in await stream.subjects()}

    async def keep_a_copy(call):
        shutil.copytree(nats_server.data_dir / "jetstream", tmp_path / "unpurged")
        return await call.proceed()

    log.hook(keep_a_copy, place="lifecycle", method="purge", times=1)
    log.advance(721)
    await keeper.run_pass()
    await log.project()
    trimmed = await stream.state()
    assert trimmed.messages == len(newest) + 1 < trimmed.last
    executions = (await log.status())["executions"]

    nats_server.kill()
    if returning == "all":
        nats_server.wipe()
        shutil.copytree(tmp_path / "unpurged", nats_server.data_dir / "jetstream", dirs_exist_ok=True)
    nats_server.start()
    await until(lambda: reconnected(log))
    if returning == "all":
        assert len([message async for message in read_present(stream, 1, trimmed.last)]) == trimmed.last
    assert {subject: await stream.last_on(subject) for subject in newest} == newest
    with pytest.raises(Fenced):
        await stream.append(log.bus.names.fact("PartSealed", 0), b"{}", follows=0)

    await log.restart()
    await log.command("projector", "rebuild-views")
    assert (await log.status())["executions"] == executions
    histories["later"] = execution("later")
    await log.seal(histories["later"])
    await log.settle()
    for name, events in histories.items():
        assert await log.history(name) == events
    keeper, _ = (await log.service("projector")).worker.chores
    await keeper.run_pass()
    assert (await stream.state()).messages <= len(await stream.subjects()) + 1


@pytest.mark.parametrize("since", ["nothing", "a compaction", "a prune"])
async def test_tail_messages_that_come_back_after_a_kill_are_trimmed_again(nats_server, rig, tmp_path, since):
    log = await rig(nats_url=nats_server.url, replica_urls=tmp_path / "replica", compact_enabled=False)
    histories = {name: execution(name, outcome="failed" if since == "a prune" else None) for name in "ab"}
    for events in histories.values():
        await log.seal(events)
    (folder,) = nats_server.data_dir.glob(f"jetstream/*/streams/{log.bus.tails[0].name}")
    shutil.copytree(folder, tmp_path / "unpurged")
    await log.settle()
    if since == "a compaction":
        await log.command("pruner", "compact", force=True)
        await log.settle()
    assert (await log.bus.tails[0].state()).messages == 0

    nats_server.kill()
    shutil.rmtree(folder)
    shutil.copytree(tmp_path / "unpurged", folder)
    nats_server.start()
    await until(lambda: reconnected(log))
    assert (await log.bus.tails[0].state()).messages == 2
    await log.settle()

    assert (await log.bus.tails[0].state()).messages == 0
    assert {name: await log.history(name) for name in histories} == histories


@pytest.mark.parametrize("turns", range(3))
def test_a_connection_closes_when_nats_goes_at_that_very_moment(nats_server, turns):
    """On uvloop, as a service runs. One that went on reconnecting could keep its process from ending."""

    async def close_as_it_dies():
        connection = Connection(load_settings({"EBBTIDE_NATS_URL": nats_server.url}), "test")
        await connection.open(timeout_seconds=30)
        with suppress(nats.errors.NoRespondersError):
            await connection.client.request("nobody", b"", 30)
        nats_server.kill()
        for _ in range(turns):
            await asyncio.sleep(0)
        await connection.close()
        return connection.client.is_closed

    assert uvloop.run(close_as_it_dies())
