"""An application that has only `ebbtide-client`, on any Python that it supports, and a running Ebbtide.

Usage: application.py http | subscribe
"""

import asyncio
import importlib.util
import os
import pickle
import sys
import time
from datetime import datetime, timedelta, timezone
from decimal import Decimal

import ebbtide_client
from ebbtide_client import AsyncClient, Client, InvalidEvent, NotFound, Rejected, Unavailable, UsageError

RUN = os.urandom(4).hex()
NOBODY = "127.0.0.1:1"
BODY = {"total": Decimal("19.90"), "count": 2**70, "note": "größer\n€"}
TIMES = {
    datetime(2024, 3, 4, 13, tzinfo=timezone(timedelta(hours=1))): "2024-03-04T12:00:00Z",
    "2024-03-04T12:00:01.5Z": "2024-03-04T12:00:01.5Z",
    "2024-03-04T13:00:02.123456789+01:00": "2024-03-04T12:00:02.123456789Z",
}
BAD_FIELDS = (
    ("time", "2024-02-30T00:00:00Z"),
    ("time", datetime(2024, 3, 4)),  # noqa: DTZ001
    ("body", [float("nan")]),
    ("outcome", "done"),
    ("labels", {"key": 1}),
    ("workflw", "orders"),
)


def raised(kind, call, *arguments, **keywords):
    try:
        call(*arguments, **keywords)
    except kind as error:
        return error
    raise AssertionError(f"no {kind.__name__} for {arguments} {keywords}")


def send_and_read(via):
    name = f"{RUN}/{via}"
    with Client(via=via) as client:
        client.append(
            {"execution_id": name, "event_type": "step", "time": each, "body": BODY} for each in TIMES
        )
        client.append(execution_id=name, event_type="end", outcome="completed", labels={"run": name})
        *steps, end = client.history(name)
        assert [(step["time"], step["body"]) for step in steps] == [(each, BODY) for each in TIMES.values()]
        assert end["outcome"] == client.execution(name)["status"] == "completed"
        deadline = time.monotonic() + 60
        while not (found := list(client.executions(labels={"run": name}))):
            assert time.monotonic() < deadline
            time.sleep(0.1)
        assert [each["execution_id"] for each in found] == [name]
        assert client.stats(labels={"run": name})["total"]["completed"] == 1
        for field, value in BAD_FIELDS:
            error = raised(InvalidEvent, client.append, execution_id=name, event_type="bad", **{field: value})
            assert error.field == field, error
        raised(NotFound, client.execution, f"{RUN}/never")
    raised(UsageError, client.execution, name)


async def send_concurrently(via):
    name = f"{RUN}/many/{via}"
    async with AsyncClient(via=via) as client:
        await asyncio.gather(*(client.append(execution_id=name, event_type=str(n)) for n in range(300)))
        assert sorted([int(each["event_type"]) async for each in client.history(name)]) == list(range(300))


def meet_failures(via):
    with Client(
        via=via, ingest_url=f"http://{NOBODY}", nats_url=f"nats://{NOBODY}", retry_seconds=0
    ) as client:
        assert NOBODY in str(raised(Unavailable, client.append, execution_id=RUN, event_type="lost"))
    with Client() as client:
        assert raised(Rejected, client.place_hold, execution_id=RUN, reason="no token").code == "forbidden"


def subscribe():
    archived = ebbtide_client.facts.ExecutionArchived
    with Client() as client:
        for fact in client.subscribe(archived, name=RUN):
            if fact.data.execution_id == f"{RUN}/nats":
                break
        assert fact.data.record_count == 4
        assert abs(datetime.now(timezone.utc) - fact.time) < timedelta(minutes=5)
        assert pickle.loads(pickle.dumps(fact.data)) == fact.data
        assert next(client.subscribe(archived, name=RUN)) == fact, "an unhandled fact comes again"
        client.unsubscribe(RUN)
        assert "PartSealed" in {each.data.DESCRIPTOR.name for each in client.subscribe(follow=False)}


def miss_the_extra():
    with Client() as client:
        errors = [raised(UsageError, client.subscribe), raised(UsageError, Client, via="nats")]
    errors.append(raised(ImportError, exec, "from ebbtide_client import facts"))
    assert all("its extra `subscribe`" in str(error) for error in errors)


if __name__ == "__main__":
    assert importlib.util.find_spec("ebbtide") is None
    with_extra = sys.argv[1] == "subscribe"
    for via in ("http", "nats") if with_extra else ("http",):
        send_and_read(via)
        asyncio.run(send_concurrently(via))
        meet_failures(via)
    subscribe() if with_extra else miss_the_extra()
