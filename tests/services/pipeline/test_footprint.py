"""What a log stores, as the status says it and as the disk has it."""

from ebbtide.cli.status_text import status_lines
from tests.support.rig import execution


def size_of(paths):
    return sum(path.stat().st_size for path in paths)


async def test_the_status_adds_up_each_place(rig):
    log = await rig(prune_enabled=False)
    await log.seal(execution("a") + execution("b"))
    await log.settle()
    await log.append(execution("unsealed"))
    status = await log.status()
    footprint = status["footprint"]
    streams = [await stream.state() for stream in (log.bus.lifecycle.stream, *log.bus.tails)]
    assert footprint["hot_bytes"] == size_of(log.parts) > 0
    assert footprint["nats_bytes"] == sum(state.size_bytes for state in streams) > streams[0].size_bytes
    assert footprint["views_bytes"] >= size_of(log.files("views.db") + log.files("views.db-wal"))
    assert footprint["archive_bytes"] == size_of(log.files("archive/*/events-*")) > 0
    assert "NATS" in dict(status_lines(status))["Footprint"]


async def test_the_views_in_postgresql_are_weighed_too(rig, postgres_url):
    log = await rig(database_url=postgres_url)
    empty = (await log.status())["footprint"]["views_bytes"]
    await log.seal(execution("a"))
    assert (await log.status())["footprint"]["views_bytes"] > empty > 0
