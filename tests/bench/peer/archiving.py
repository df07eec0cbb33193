"""Archiving to a slow store, against the bare driver making the same requests."""

import asyncio
import base64
import hashlib
import time
from statistics import median

import aioboto3
from aiobotocore.config import AioConfig

from ebbtide.config.urls import parse_store_url
from tests.bench.peer.backlog import backlogs
from tests.bench.peer.report import Row

_ROUNDS = 3
_CONCURRENCY = 64


def measure(folder, scale):
    executions = int(1000 * scale)
    with backlogs(folder) as log:
        ours, bare = [], []
        for _ in range(_ROUNDS):
            ours.append(log.drain(executions))
            objects, sizes = _objects_of_one(log)
            bare.append(_without_us(log, objects, executions, _CONCURRENCY))
        in_turn = _without_us(log, objects, 12, 1)
        with_obstore = log.drain(executions, archive_url=log.up.settings["archive_url"] + "&driver=obstore")
        rounds = {"ours": ours, "bare": bare}
        yield Row(
            "Archiving at 77 ms, against bare aioboto3",
            "executions/s",
            median(ours),
            median(bare),
            0.8,
            None,
            rounds,
        )
        yield Row("Archiving at 77 ms, against one at a time", "executions/s", median(ours), in_turn, 15)
        yield Row(
            "Archiving at 77 ms with `driver=obstore`, against bare aioboto3",
            "executions/s",
            with_obstore,
            median(bare),
        )

        log.up.stop()
        log.up.flags, log.up.settings["prune_grace_secs"] = ["--archive", "--prune"], 0.1
        log.up.settings["archive_url"] += "&driver=obstore"
        log.up.start().wait_for(lambda: log.status()["hot"]["parts"] == 0, 600)
        details = {"marker_requests_in_all": log.relay.others.value, "executions": log.executions} | sizes
        each = log.relay.for_executions.value / log.executions
        # Four to archive, three for the gate, and three as the gate is read again after the grace.
        yield Row(
            "Store requests, archive and prune", "for each execution", each, at_most=10, details=details
        )


def _objects_of_one(log):
    """The segment, manifest and date reference of an execution of the mean size, and the mean sizes."""
    client, bucket = log.server.client, parse_store_url(log.up.settings["archive_url"]).bucket
    found, sizes = [], {}
    for kind, prefix, part in (
        ("segment", "execution_id", "/events"),
        ("manifest", "execution_id", "/manifest"),
        ("date_reference", "date", ""),
    ):
        listed = client.list_objects_v2(Bucket=bucket, Prefix=f"log/{prefix}=")["Contents"]
        listed = [each for each in listed if part in each["Key"]]
        mean = sizes[f"{kind}_bytes"] = sum(each["Size"] for each in listed) // len(listed)
        key = min(listed, key=lambda each, mean=mean: abs(each["Size"] - mean))["Key"]
        found.append(client.get_object(Bucket=bucket, Key=key)["Body"].read())
    return found, sizes


def _without_us(log, objects, executions, concurrency):
    bucket = parse_store_url(log.server.new_url()).bucket
    digests = [base64.b64encode(hashlib.md5(data).digest()).decode() for data in objects]
    numbers = iter(range(executions))

    async def put(client, key, which):
        await client.put_object(
            Bucket=bucket, Key=key, Body=objects[which], ContentMD5=digests[which], IfNoneMatch="*"
        )

    async def work(client):
        for number in numbers:
            await put(client, f"{number}/events.jsonl", 0)
            found = await client.get_object(Bucket=bucket, Key=f"{number}/events.jsonl")
            assert await found["Body"].read() == objects[0]
            await put(client, f"{number}/manifest.json", 1)
            await put(client, f"date/{number}.json", 2)

    async def run():
        config = AioConfig(
            max_pool_connections=128,
            request_checksum_calculation="when_required",
            response_checksum_validation="when_required",
        )
        async with aioboto3.Session().client("s3", endpoint_url=log.relay.endpoint, config=config) as client:
            # As we do: asking leave to send a small body only costs a round trip.
            client.meta.events.register(
                "before-sign.s3.PutObject", lambda request, **_: request.headers.__delitem__("Expect")
            )
            started = time.monotonic()
            await asyncio.gather(*(work(client) for _ in range(concurrency)))
            return executions / (time.monotonic() - started)

    before = log.relay.others.value
    rate = asyncio.run(run())
    assert log.relay.others.value - before >= 4 * executions
    log.relay.others.value -= 4 * executions
    return rate
