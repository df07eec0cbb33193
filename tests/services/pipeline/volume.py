"""The hot volume as an outsider reads it, and events that take up room on it."""

import io
import json
from random import Random

import zstandard

from tests.support.rig import as_sent, execution


def bulky(execution_id, steps=2, outcome="completed", *, recent=False):
    """About a kilobyte an event after compression. A recent execution ends when it is received."""
    random, events = Random(execution_id), execution(execution_id, steps, outcome)
    for each in events:
        each["body"] = random.randbytes(1000).hex()
        if recent:
            del each["time"]
    return events


def size_of(paths):
    return sum(path.stat().st_size for path in paths)


def events_in(paths):
    """In the order of the log. A record that two files hold is there twice."""
    records = []
    for path in paths:
        frames = zstandard.ZstdDecompressor().stream_reader(
            io.BytesIO(path.read_bytes()), read_across_frames=True
        )
        records += map(json.loads, frames.read().splitlines())
    return as_sent(sorted(records, key=lambda record: record["global_sequence"]))


async def with_replica(rig, folder, domain="?domain=other", **settings):
    return await rig(folder, replica_urls=f"file://{folder}/replica{domain}", **settings)


def commits(log):
    """Matches the pruner's commits, for `hook` and `fail`."""
    return {"service": "pruner", "method": "append", "containing": log.bus.names.commits("parts", 0)}
