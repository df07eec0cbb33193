from contextlib import nullcontext

import pytest

from ebbtide.deletion.renumbered import delete_renumbered
from ebbtide.domain.records import END_OF_LOG
from ebbtide.domain.times import DAY
from tests.support.scene import START, Scene, record, refused


@pytest.fixture
def log():
    log = Scene()
    for store in (log.hot, log.replica):
        log.files = [(log.hot, store.put_part("f", a=[1, 2]).ref), (log.hot, store.put_part("g", b=[3]).ref)]
    return log


def stand_in(log, name, **histories):
    return log.hot, log.hot.put_part(name, **histories).ref


async def delete(log, stand_ins, archive):
    await delete_renumbered(log.files, stand_ins, archive, [log.hot, log.replica])


async def test_files_go_from_every_store_once_each_event_has_a_new_number(log):
    del log.replica.objects["parts/g"]
    asked = []
    log.replica.backend.on_delete.append(asked.extend)
    one = stand_in(log, "one", a=[record("a", 11, "e1")], b=[record("b", 13, "e3")])
    await delete(log, [one, stand_in(log, "two", a=[record("a", 12, "e2")])], None)
    assert (list(log.hot.data), log.replica.data, asked) == (["parts/one", "parts/two"], {}, ["parts/f"])


async def test_the_archive_stands_in_for_the_rest(log):
    log.archive.put_history("a", [2])
    log.archive.put_history("b", [3])
    await delete(log, [stand_in(log, "one", a=[record("a", 11, "e1")])], log.archive)
    assert (list(log.hot.data), log.replica.data) == (["parts/one"], {})


async def test_a_lost_date_reference_does_not_stop_the_restore_after_which_it_can_be_mended(log):
    log.archive.put_history("a", [1, 2])
    log.archive.put_history("b", [3])
    del log.archive.objects[next(key for key in log.archive.objects if key.startswith("date="))]
    await delete(log, [], log.archive)
    assert (log.hot.data, log.replica.data) == ({}, {})


@pytest.mark.parametrize(("lost", "goes"), [(0, False), (1, False), (2, True)])
async def test_a_lost_segment_stops_it_only_if_it_had_one_of_the_events(log, lost, goes):
    del log.archive.objects[log.archive.put_history("a", [1], [2], [4]).segments[lost].data_key]
    log.archive.put_history("b", [3])
    with nullcontext() if goes else refused("rewind", "events of 'a'"):
        await delete(log, [], log.archive)
    assert list(log.hot.data) == ([] if goes else ["parts/f", "parts/g"])


@pytest.mark.parametrize("segments", [[[1]], [[1, record("a", 2, "other")]]])
async def test_an_archive_that_lacks_an_event_or_has_another_there_stops_it(log, segments):
    log.archive.put_history("a", *segments)
    log.archive.put_history("b", [3])
    with refused("rewind", "events of 'a'"):
        await delete(log, [], log.archive)
    assert list(log.hot.data) == ["parts/f", "parts/g"]


@pytest.mark.parametrize("with_archive", [True, False])
async def test_an_event_received_at_another_time_is_another_and_no_file_stands_in_for_itself(
    log, with_archive
):
    moved = [record("a", 11, "e1"), record("a", 12, "e2")]
    one = stand_in(log, "one", a=moved, b=[record("b", 13, "e3", START + 1)])
    before = log.hot.data, log.replica.data
    with refused("rewind", "events of 'b' are only in f, g"):
        await delete(log, [one, *log.files], log.archive if with_archive else None)
    assert (log.hot.data, log.replica.data) == before


@pytest.mark.parametrize(
    ("through", "received_at", "goes"),
    [(3, START, True), (3, START + DAY, False), (END_OF_LOG, START + DAY, True), (2, START + DAY, True)],
)
async def test_an_expiry_does_not_cover_an_event_that_took_its_sequence_later(
    log, through, received_at, goes
):
    late = record("b", 3, received_at=received_at)
    log.files[1] = log.hot, log.hot.put_part("g", b=[late]).ref
    log.archive.put_history("a", [1, 2])
    log.archive.put_history("b", *[[late]] * (through < 3), removed_through=through)
    with nullcontext() if goes else refused("rewind", "events of 'b'"):
        await delete(log, [], log.archive)
    assert list(log.hot.data) == ([] if goes else ["parts/f", "parts/g"])
