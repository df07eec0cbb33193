"""What a log stores, as the status says it and as the disk has it."""

from ebbtide.cli.status_text import status_lines
from ebbtide.views.log import ProgressInfo
from ebbtide_api.footprint import describe_footprint
from tests.services.pipeline.traces import erase, finish
from tests.support.rig import event, execution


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


async def test_the_archive_is_counted_through_late_events_and_erasure_without_listing_it(rig):
    log = await rig(expire_enabled=True)
    await log.seal(execution("a") + execution("b"))
    await log.settle()
    await log.seal([event("a", time="2019-01-01T00:00:00Z")])
    await log.settle()
    await erase(log, "b")
    await finish(log)
    log.calls.clear()
    status = await log.status()
    objects = log.files("archive/execution_id=a/*") + log.files("archive/date=*/*")
    assert status["footprint"]["archive_objects"] == len(objects) == 5
    assert status["footprint"]["archive_bytes"] == size_of(log.files("archive/*/events-*"))
    assert dict(status_lines(status))["Footprint"].endswith(" in 5 objects")
    asked = {
        (call.method, call.key) for call in log.calls if (call.service, call.place) == ("api", "archive")
    }
    assert asked == {("space", ""), ("get", "ebbtide.json"), ("get", "notes/position.json")}


def test_packs_count_once_and_their_number_is_unknown_without_the_expirer():
    def archive(packs):
        progress = ProgressInfo(archived_bytes=150, unpacked_bytes=100, unpacked_objects=3)
        found = describe_footprint(hot_bytes=0, views_bytes=0, nats_bytes=0, progress=progress, packs=packs)
        return found["archive_bytes"], found["archive_objects"]

    assert archive({"objects": 2, "bytes": 60}) == (160, 5)
    assert archive(None) == (150, None)
