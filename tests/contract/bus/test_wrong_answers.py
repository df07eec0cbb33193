"""Answers such as a server gives that was just wiped, restarted or deposed."""

import json

import pytest

from ebbtide.bus.stream import BusError
from ebbtide_client.bus.cluster import is_from_leader


@pytest.fixture
async def cluster_stream(calm_cluster, new_stream):
    connection, stream = await new_stream(calm_cluster.url)
    for _ in range(5):
        await stream.append(f"{stream.name}.a", b"x")
    return connection, stream


def answer_first(monkeypatch, connection, operation, answer, times=1000):
    """Put the answer in the asker's inbox before the question is even sent."""
    publish, given = connection.client.publish, []

    async def publishing(subject, payload=b"", reply="", **options):
        if subject.startswith(f"$JS.API.{operation}.") and len(given) < times:
            given.append(answer)
            await publish(reply, json.dumps(answer).encode())
        await publish(subject, payload, reply, **options)

    monkeypatch.setattr(connection.client, "publish", publishing)
    return given


@pytest.mark.parametrize("sender", ["follower", "cut off", "leaderless", "wiped"])
async def test_state_comes_from_the_leader_whoever_answers_first(cluster_stream, monkeypatch, sender):
    connection, stream = cluster_stream
    stale = await connection.api(f"STREAM.INFO.{stream.name}")
    stale["state"]["last_seq"] = 2
    cluster = stale["cluster"]
    if sender == "follower":
        cluster["leader"] = cluster["replicas"][0]["name"]
    elif sender == "cut off":
        cluster["replicas"] = [peer | {"active": 5 * 10**9} for peer in cluster["replicas"]]
    elif sender == "leaderless":
        del cluster["leader"]
    else:
        stale = {"error": {"err_code": 10059, "description": "stream not found"}}
    given = answer_first(monkeypatch, connection, "STREAM.INFO", stale)
    assert (await stream.state()).last == 5
    assert given


@pytest.mark.parametrize("code", [10037, 10059, 10008])
async def test_one_denial_does_not_hide_a_message(cluster_stream, monkeypatch, code):
    connection, stream = cluster_stream
    given = answer_first(monkeypatch, connection, "STREAM.MSG.GET", {"error": {"err_code": code}}, times=1)
    assert (await stream.get(5)).sequence == 5
    assert given


async def test_messages_are_read_when_no_consumer_can_be_placed(cluster_stream, monkeypatch):
    connection, stream = cluster_stream
    request = connection.client.request

    async def requesting(subject, *args, **options):
        if ".CONSUMER.CREATE." in subject:
            raise TimeoutError
        return await request(subject, *args, **options)

    monkeypatch.setattr(connection.client, "request", requesting)
    assert [message.sequence for message in await stream.fetch(1, 4)] == [1, 2, 3, 4]


async def test_acknowledgement_of_sequence_zero_is_a_failure(nats_url, new_stream):
    connection, stream = await new_stream(nats_url)

    async def acknowledge(message):
        await message.respond(json.dumps({"stream": stream.name, "seq": 0, "duplicate": True}).encode())

    await connection.client.subscribe(f"unstored.{stream.name}", cb=acknowledge)
    with pytest.raises(BusError, match="without storing"):
        await stream.append(f"unstored.{stream.name}", b"x")


def test_server_that_knows_no_peers_yet_is_not_the_leader_of_three():
    info = {"cluster": {"name": "c", "leader": "n0"}}
    assert not is_from_leader(info | {"config": {"num_replicas": 3}})
    assert is_from_leader(info | {"config": {"num_replicas": 1}})
