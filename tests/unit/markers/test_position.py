import pytest

from ebbtide.domain.positions import Position
from ebbtide.markers.position import check_position, note_position, read_position, take_over
from tests.support.scene import OURS, START, Scene, refused


def ours(fact, time=START):
    return Position(OURS.incarnation, OURS.generation, fact, time)


@pytest.fixture
async def log():
    log = Scene()
    await log.publish(), await log.publish()
    return log


@pytest.mark.parametrize("old", [None, ours(1), Position("earlier", 4, 99, 1), "damaged"])
async def test_the_newest_fact_is_noted_in_a_store_that_agrees(log, old):
    if old:
        log.archive.put_note("position", old)
    assert await check_position(log.bus, log.archive) == (None if old == "damaged" else old)
    assert await note_position(log.bus, log.archive) == 2
    assert await read_position(log.archive) == log.archive.position == ours(2)


async def test_a_log_without_facts_notes_none():
    log = Scene()
    assert await note_position(log.bus, log.archive) == 0
    assert log.archive.position == ours(0, 0)


async def test_a_note_that_is_up_to_date_costs_one_read(log):
    log.archive.put_note("position", ours(2))
    log.archive.before("get", (read := []).append)
    assert (await note_position(log.bus, log.archive), len(read)) == (2, 1)


@pytest.mark.parametrize(
    ("noted", "code"),
    [(ours(3), "store_ahead"), (ours(1, START + 1), "store_ahead"), (Position("later", 6), "superseded")],
)
async def test_a_store_with_another_past_is_a_halt_and_keeps_its_note(log, noted, code):
    log.archive.put_note("position", noted)
    with refused(code, "s3://archive"):
        await note_position(log.bus, log.archive)
    assert log.archive.position == noted


@pytest.mark.parametrize("theirs", [ours(3), ours(2, START + 1)])
async def test_a_note_that_another_service_wrote_meanwhile_is_not_lowered(log, theirs):
    log.archive.before("create", lambda *_: log.archive.put_note("position", theirs))
    assert await note_position(log.bus, log.archive) == 2
    assert log.archive.position == theirs


async def test_a_fact_is_not_noted_without_its_time(log):
    del log.facts.messages[2]
    with refused("nats_unavailable", "lifecycle did not give"):
        await note_position(log.bus, log.archive)
    assert log.archive.position is None


async def test_a_restore_takes_over_only_from_earlier_incarnations(log):
    log.archive.put_note("position", Position("earlier", 4, 99, 1))
    await take_over(log.archive, OURS, 77)
    assert log.archive.position == ours(0, 77)
    log.archive.supersede()
    with refused("superseded", "s3://archive"):
        await take_over(log.archive, OURS, 78)
    assert log.archive.position.incarnation == "later"
